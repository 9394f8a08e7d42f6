#include "opt/loop_sums.h"

enum { MOST_PIECES = 128 };

typedef struct {
    const Block *body;
    int first_id; /* of the body's first parameter */
    int *uses;    /* by id, from that one on */
    const Node *parameter;
    bool has_parameter;
    List pieces; /* of the assembly, once for each way that it reaches them */
    List sums;
} Finder;

static Node *only_matrix(Node *matrices)
{
    return reshape(matrices, SHAPE(matrices->shape.extents[1], matrices->shape.extents[2]));
}

static bool read_sum(Finder *finder, Node *term)
{
    FOR_EACH (Sum, known, finder->sums)
        if (known->term == term)
            return true;
    Sum sum = {term};
    const Node *source = term->input_count ? term->inputs[0] : term;
    if (term->op == OP_REDUCE && term->combiner == OP_ADD && term->number == 1 &&
        term->shape.rank == 2) {
        sum.right = term->inputs[0];
    } else if (term->op == OP_RESULT && source->op == OP_CALL && is_matmul(source) &&
               is_filled_with(source->inputs[0], 1)) {
        sum.left = transposed(only_matrix(source->inputs[4]));
        sum.right = only_matrix(source->inputs[5]);
    }
    if (!sum.right || static_size(&sum.right->shape) < 1)
        return false;
    Sum *kept = NEW(context_of(term), Sum, 1);
    *kept = sum;
    list_push(context_of(term), &finder->sums, kept);
    return true;
}

static void count_use(Finder *finder, const Node *node)
{
    if (node && node->id >= finder->first_id)
        finder->uses[node->id - finder->first_id]++;
}

static void count_block_uses(Finder *finder, const Block *block)
{
    count_use(finder, block->last_check);
    FOR_EACH (Node, yield, block->yields)
        count_use(finder, yield);
}

/* Users come after what they use, so going backwards passes over those that are dead. */
static void count_uses(Finder *finder)
{
    const Program *program = finder->body->program;
    finder->uses = NEW(program->context, int, program->nodes.count - finder->first_id);
    count_block_uses(finder, finder->body);
    for (int id = program->nodes.count - 1; id >= finder->first_id; id--) {
        const Node *node = program->nodes.items[id];
        if (!finder->uses[id - finder->first_id])
            continue;
        count_use(finder, node->after);
        for (int i = 0; i < node->input_count; i++)
            count_use(finder, node->inputs[i]);
        FOR_EACH (Block, inner, node->bodies)
            count_block_uses(finder, inner);
    }
}

static bool is_blank(const Node *node)
{
    return node->op == OP_UNDEFINED || (node->op == OP_BROADCAST && is_filled_with(node, 0));
}

static bool has_fixed_box(const Node *update)
{
    for (int i = 2; i < update->input_count; i++)
        if (!is_constant(update->inputs[i]))
            return false;
    return !update->after;
}

/* Whether the node only lays sums side by side and adds them, so that the same can be done once to
 * their totals. Where it `is_added` whole to the carried value's next value, the carried value's
 * last may be in it.
 */
static bool is_assembly(Finder *finder, Node *node, bool is_added)
{
    Node *const *inputs = node->inputs;
    if (finder->pieces.count == MOST_PIECES || static_size(&node->shape) < 1 || !node->shape.rank)
        return false;
    if (node->block != finder->body)
        return is_blank(node);
    if (is_added && finder->uses[node->id - finder->first_id] != 1)
        return false;
    list_push(context_of(node), &finder->pieces, node);
    if (node == finder->parameter)
        return finder->has_parameter = is_added;
    if (node->op == OP_RESHAPE)
        return is_assembly(finder, inputs[0], false);
    if (node->op == OP_ADD)
        return is_assembly(finder, inputs[0], is_added) && is_assembly(finder, inputs[1], is_added);
    if (node->op == OP_UPDATE)
        return (node->combiner == OP_NONE || node->combiner == OP_ADD) && has_fixed_box(node) &&
               is_assembly(finder, inputs[0], is_added && node->combiner == OP_ADD) &&
               is_assembly(finder, inputs[1], false);
    return read_sum(finder, node);
}

/* A piece that something else needs would be computed twice. */
static bool owns_its_pieces(const Finder *finder)
{
    FOR_EACH (Node, piece, finder->pieces) {
        int uses = finder->uses[piece->id - finder->first_id];
        FOR_EACH (Node, other, finder->pieces)
            uses -= other == piece;
        if (uses > 0)
            return false;
    }
    return true;
}

static bool is_replaced(const OpenLoop *loop, const Node *parameter)
{
    FOR_EACH (Replacement, replacement, loop->replacements)
        if (replacement->parameter == parameter)
            return true;
    return false;
}

/* The carried values that start at zero, gain such sums, and are not looked at before the end. */
LoopSums *find_loop_sums(OpenLoop *loop)
{
    const Block *body = loop->body;
    Context *context = body->program->context;
    LoopSums *found = NEW(context, LoopSums, 1);
    found->loop = loop;
    Finder finder = {body, body->parameters.count ? ((Node *)body->parameters.items[0])->id : 0};
    FOR_EACH (Node, parameter, body->parameters) {
        if (!dtype_in(parameter->dtype, FLOATS) || !parameter->shape.rank ||
            !is_filled_with(loop->inputs->items[1 + parameter_index], 0) ||
            is_replaced(loop, parameter))
            continue;
        if (!finder.uses)
            count_uses(&finder);
        finder = (Finder){body, finder.first_id, finder.uses, parameter};
        if (is_assembly(&finder, next_value(parameter), true) && finder.has_parameter &&
            finder.sums.count && owns_its_pieces(&finder)) {
            list_push(context, &found->parameters, parameter);
            list_extend(context, &found->sums, &finder.sums);
        }
    }
    return found;
}

/* What an assembly adds up to over all iterations. */
static Node *assemble(const LoopSums *found, const List *results, Node *node)
{
    FOR_EACH (Sum, sum, found->sums)
        if (sum->term == node)
            return reshape(found->total(sum, results), node->shape);
    if (node->block != found->loop->body)
        return node;
    if (node->op == OP_PARAMETER)
        return zeros(program_of(node), node->dtype, node->shape);
    Node *first = assemble(found, results, node->inputs[0]);
    if (node->op == OP_RESHAPE)
        return reshape(first, node->shape);
    Node *second = assemble(found, results, node->inputs[1]);
    if (node->op == OP_ADD)
        return add(first, second);
    Box box = {second->shape};
    for (int axis = 0; axis < node->shape.rank; axis++) {
        box.starts[axis] = node->inputs[2 + axis];
        box.steps[axis] = node->inputs[2 + node->shape.rank + axis];
    }
    return update_box(first, second, &box, node->combiner);
}

static Node *last_value(const void *found, const Node *parameter, const List *results)
{
    return assemble(found, results, next_value(parameter));
}

void replace_loop_sums(LoopSums *found, SumTotal total)
{
    found->total = total;
    FOR_EACH (Node, parameter, found->parameters) {
        Replacement *replacement = NEW(context_of(parameter), Replacement, 1);
        *replacement = (Replacement){parameter, last_value, found};
        list_push(context_of(parameter), &found->loop->replacements, replacement);
    }
}
