/* Builds checks, branches and loops. */
#include "ir/build.h"

void require(Node *condition, const char *message)
{
    Program *program = program_of(condition);
    condition = reduce_all(OP_AND, condition);
    if (is_filled_with(condition, 1))
        return;
    int known_nodes = program->nodes.count;
    Node draft = {.op = OP_CHECK, .input_count = 1, .inputs = &condition, .message = message};
    Node *check = intern(program, draft, PLACE_GUARDED);
    if (check->id >= known_nodes)
        program->current->last_check = check;
}

void require_within(Node *positions, Node *limit, const char *what)
{
    if (static_size(&positions->shape) == 0)
        return;
    Node *lowest, *highest, *is_empty = equal(size_of(positions), like(limit, 0));
    if (positions->op == OP_RANGE) {
        Node *count = positions->shape.extents[0], *first = as_index(positions->inputs[0]);
        Node *span = multiply(subtract(count, like(count, 1)), as_index(positions->inputs[1]));
        lowest = minimum(first, add(first, span));
        highest = maximum(first, add(first, span));
    } else {
        lowest = as_index(reduce_all(OP_MINIMUM, positions));
        highest = as_index(reduce_all(OP_MAXIMUM, positions));
    }
    Node *is_low = less(lowest, like(limit, 0));
    require(either(is_empty, both(logical_not(is_low), less(highest, limit))),
            formatted(context_of(limit), "%s out of range", what));
}

Node *control_new(Op op, Node *const *inputs, int input_count, const List *bodies)
{
    Program *program = program_of(inputs[0]);
    Node *node = intern(
        program,
        (Node){.op = op, .input_count = input_count, .inputs = (Node **)inputs, .bodies = *bodies},
        PLACE_UNIQUE);
    FOR_EACH (Block, body, node->bodies) {
        body->owner = node;
        if (body->last_check)
            program->current->last_check = node;
    }
    return node;
}

/* Scalars that need none of the bodies are chosen without branching. */
static Node *choose_outside(Node *branch, Node *const *choices)
{
    int count = branch->bodies.count;
    for (int i = 0; i < count; i++)
        if (!is_visible(choices[i], branch->block) ||
            (choices[i] != choices[0] && choices[i]->shape.rank))
            return NULL;
    Node *selector = branch->inputs[0], *chosen = choices[count - 1];
    for (int i = count - 2; i >= 0; i--) {
        Node *is_taken =
            selector->dtype == BOOL ? logical_not(selector) : equal(selector, like(selector, i));
        chosen = choices[i] == chosen ? chosen : choose(is_taken, choices[i], chosen);
    }
    return chosen;
}

static Node *yield_choices(Node *branch, Node *const *choices, Shape shape)
{
    FOR_EACH (Block, body, branch->bodies)
        list_push(context_of(branch), &body->yields, choices[body_index]);
    return result_new(branch, choices[0]->dtype, shape);
}

Node *branch_result(Node *branch, Node *const *choices)
{
    Context *context = context_of(branch);
    int count = branch->bodies.count;
    for (int i = 1; i < count; i++)
        if (choices[i]->dtype != choices[0]->dtype ||
            choices[i]->shape.rank != choices[0]->shape.rank)
            decline(context, DECLINE_CHANGING_STRUCTURE,
                    "branches give tensors of different ranks");
    Node *outside = choose_outside(branch, choices);
    if (outside)
        return outside;
    FOR_EACH (Node, result, branch->results) {
        bool is_same = true;
        FOR_EACH (Block, body, branch->bodies)
            is_same &= body->yields.items[result_index] == choices[body_index];
        if (is_same)
            return result;
    }
    Shape shape = choices[0]->shape;
    Node **extents = NEW(context, Node *, count);
    for (int axis = 0; axis < shape.rank; axis++) {
        for (int i = 0; i < count; i++)
            extents[i] = choices[i]->shape.extents[axis];
        shape.extents[axis] = branch_result(branch, extents);
    }
    return yield_choices(branch, choices, shape);
}

Node *add_inside_branch(Node *sum, Node *result)
{
    Program *program = program_of(sum);
    Node *branch = result->op == OP_RESULT ? result->inputs[0] : NULL;
    if (!branch || branch->op != OP_BRANCH || branch->block != program->current ||
        sum->order >= branch->order)
        return NULL;
    bool has_zeros = false;
    FOR_EACH (Block, body, branch->bodies) {
        const Node *term = body->yields.items[result->number];
        if (!same_shape(&term->shape, &sum->shape))
            return NULL;
        has_zeros |= is_filled_with(term, 0);
    }
    if (!has_zeros)
        return NULL;
    int outer_limit = program->order_limit;
    program->order_limit = branch->order;
    Node **choices = NEW(program->context, Node *, branch->bodies.count);
    FOR_EACH (Block, body, branch->bodies) {
        Node *term = body->yields.items[result->number];
        program->current = body;
        choices[body_index] = is_filled_with(term, 0) ? sum : add(sum, term);
    }
    program->current = branch->block;
    program->order_limit = outer_limit;
    return yield_choices(branch, choices, sum->shape);
}

Node *parameter_new(Block *body, Dtype dtype, Shape shape)
{
    Node *parameter = intern(
        body->program,
        (Node){
            .op = OP_PARAMETER, .dtype = dtype, .shape = shape, .number = body->parameters.count},
        PLACE_UNIQUE);
    list_push(body->program->context, &body->parameters, parameter);
    return parameter;
}

Node *next_value(const Node *parameter)
{
    return parameter->block->yields.items[1 + parameter->number];
}

Node *stream_advance(int stream, Node *blocks)
{
    Node *node =
        intern(program_of(blocks),
               (Node){.op = OP_STREAM, .input_count = 1, .inputs = &blocks, .number = stream},
               PLACE_UNIQUE);
    for (int i = 0; i < 3; i++)
        result_new(node, U64, SCALAR_SHAPE);
    return node;
}
