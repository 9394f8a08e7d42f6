/* Recognizes counters: the rows that they write, and the iterations that they allow. */
#include "ir/build.h"

enum { MOST_BOUNDS = 8 };

Node *counter_step(const Node *parameter)
{
    if (parameter->op != OP_PARAMETER || parameter->shape.rank ||
        !dtype_in(parameter->dtype, SIGNED))
        return NULL;
    const Node *next = next_value(parameter);
    bool counts =
        next->op == OP_ADD && next->inputs[0] == parameter && is_constant(next->inputs[1]);
    return counts ? next->inputs[1] : NULL;
}

bool differs_each_iteration(const Node *node, const Block *body)
{
    while (node->block == body && node->op != OP_PARAMETER) {
        if (!is_elementwise(node->op))
            return false;
        const Node *last = node->inputs[node->input_count - 1];
        bool is_shift =
            node->op == OP_ADD && (node->inputs[0]->block != body || last->block != body);
        bool is_recast = node->op == OP_CAST && (node->dtype == I32 || node->dtype == I64);
        if (!is_shift && !is_recast)
            return false;
        node = node->inputs[0]->block == body ? node->inputs[0] : last;
    }
    const Node *step = node->block == body ? counter_step(node) : NULL;
    return step && (step->number == 1 || step->number == -1) && dtype_info[node->dtype].bytes >= 4;
}

Node *row_update(const Node *parameter)
{
    Node *next = next_value(parameter);
    bool is_row = next->op == OP_UPDATE && next->inputs[0] == parameter &&
                  is_filled_with(next->inputs[1]->shape.extents[0], 1);
    return is_row && differs_each_iteration(next->inputs[2], parameter->block) ? next : NULL;
}

bool overwrites_carried(const Node *parameter, const Node *iterations)
{
    const Node *update = row_update(parameter);
    if (!update || update->combiner != OP_NONE || iterations != parameter->shape.extents[0])
        return false;
    /* As many different rows as there are, each checked to lie inside, are all of them. */
    for (int axis = 1; axis < update->shape.rank; axis++)
        if (update->inputs[1]->shape.extents[axis] != update->shape.extents[axis])
            return false;
    return true;
}

/* The iterations that a condition of the form `counter + 1 < invariant and ...` allows, or NULL. */
static Node *allowed_iterations(const Block *body, Node *const *inputs, Node *condition, int depth)
{
    if (condition->op == OP_AND && depth < MOST_BOUNDS) {
        Node *first = allowed_iterations(body, inputs, condition->inputs[0], depth + 1);
        Node *second = allowed_iterations(body, inputs, condition->inputs[1], depth + 1);
        return first && second ? minimum(first, second) : NULL;
    }
    if (condition->op != OP_LESS || condition->inputs[1]->block == body)
        return NULL;
    const Node *next = condition->inputs[0], *counter = next->op == OP_ADD ? next->inputs[0] : next;
    const Node *step = counter->block == body ? counter_step(counter) : NULL;
    if (!step || step->number != 1 || next != next_value(counter))
        return NULL;
    return subtract(as_index(condition->inputs[1]), as_index(inputs[1 + counter->number]));
}

Node *count_iterations(const Block *body, Node *const *inputs)
{
    Node *allowed = allowed_iterations(body, inputs, body->yields.items[0], 0);
    return allowed ? choose(inputs[0], maximum(allowed, like(allowed, 1)), like(allowed, 0)) : NULL;
}
