#include "lower/loop_histories.h"

typedef struct {
    const Node *before, *after, *both; /* the parameters of the three stacks */
} History;

typedef struct {
    Block *body;
    Node *trips;
    List *inputs;
} Loop;

static Node *first_value(const Loop *loop, const Node *parameter)
{
    return loop->inputs->items[1 + parameter->number];
}

static bool is_trip_number(const Loop *loop, const Node *node)
{
    const Node *counter =
        node->op == OP_CAST && node->inputs[0]->dtype == I32 ? node->inputs[0] : node;
    const Node *step = counter->block == loop->body ? counter_step(counter) : NULL;
    return step && step->number == 1 && is_filled_with(first_value(loop, counter), 0);
}

/* Whether the slot has a row for each trip, which that trip overwrites whole. */
static bool is_stack(const Loop *loop, const Node *parameter)
{
    const Node *update = next_value(parameter);
    int rank = parameter->shape.rank;
    if (rank < 2 || !overwrites_slot(parameter, loop->trips))
        return false;
    for (int axis = 1; axis < rank; axis++)
        if (parameter->shape.extents[axis]->block == loop->body ||
            !is_filled_with(update->inputs[2 + axis], 0))
            return false;
    return is_trip_number(loop, update->inputs[2]);
}

static const Node *stack_of(const List *stacks, const Node *item)
{
    const Node *source = item->op == OP_RESHAPE ? item->inputs[0] : item;
    FOR_EACH (Node, stack, *stacks) {
        const Node *row = next_value(stack)->inputs[1];
        Shape element = {0};
        shape_extend(&element, &row->shape, 1, row->shape.rank);
        if (row->op == OP_RESHAPE && row->inputs[0] == source && same_shape(&element, &item->shape))
            return stack;
    }
    return NULL;
}

static const Node *add_history(const Loop *loop, const Node *state, const Node *stack)
{
    Block *body = loop->body;
    Program *program = body->program;
    Shape shape = stack->shape;
    shape.extents[0] = add(loop->trips, like(loop->trips, 1));
    Node *blank = undefined(program, state->dtype, shape);
    list_push(program->context, loop->inputs,
              write_rows(blank, like(loop->trips, 0), expand(first_value(loop, state), 0)));

    program->current = body;
    Node *history = parameter_new(body, state->dtype, shape), *trip = next_value(stack)->inputs[2];
    list_push(program->context, &body->yields,
              write_rows(history, add(trip, like(trip, 1)), expand(next_value(state), 0)));
    program->current = body->parent;
    return history;
}

List keep_histories(Block *body, Node *trips, List *inputs)
{
    Context *context = body->program->context;
    Loop loop = {body, trips, inputs};
    List stacks = {0}, states = {0}, histories = {0};
    FOR_EACH (Node, parameter, body->parameters)
        list_push(context, is_stack(&loop, parameter) ? &stacks : &states, parameter);
    FOR_EACH (Node, state, states) {
        const Node *before = stack_of(&stacks, state),
                   *after = stack_of(&stacks, next_value(state));
        if (!before || !after)
            continue;
        History *history = NEW(context, History, 1);
        *history = (History){before, after, add_history(&loop, state, before)};
        list_push(context, &histories, history);
    }
    return histories;
}

void view_histories(const Node *loop, const List *histories, Node **replacements)
{
    Node *trips = loop->trips;
    FOR_EACH (History, history, *histories) {
        Node *rows = loop->results.items[history->both->number];
        replacements[history->before->number] = slice_axis(rows, 0, like(trips, 0), trips);
        replacements[history->after->number] = slice_axis(rows, 0, like(trips, 1), trips);
    }
}
