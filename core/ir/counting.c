/* Recognizes loops whose trips are known before they start. */
#include "ir/build.h"

enum { MOST_BOUNDS = 8 };

Node *counter_step(const Node *parameter)
{
    if (parameter->op != OP_PARAMETER || parameter->shape.rank ||
        !dtype_in(parameter->dtype, SIGNED))
        return NULL;
    const Node *next = parameter->block->yields.items[1 + parameter->number];
    bool counts =
        next->op == OP_ADD && next->inputs[0] == parameter && is_constant(next->inputs[1]);
    return counts ? next->inputs[1] : NULL;
}

bool differs_each_trip(const Node *node, const Block *body)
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

/* The trips that a condition of the form `counter + 1 < invariant and ...` allows, or NULL. */
static Node *allowed_trips(const Block *body, Node *const *inputs, Node *condition, int depth)
{
    if (condition->op == OP_AND && depth < MOST_BOUNDS) {
        Node *first = allowed_trips(body, inputs, condition->inputs[0], depth + 1);
        Node *second = allowed_trips(body, inputs, condition->inputs[1], depth + 1);
        return first && second ? minimum(first, second) : NULL;
    }
    if (condition->op != OP_LESS || condition->inputs[1]->block == body)
        return NULL;
    const Node *next = condition->inputs[0], *counter = next->op == OP_ADD ? next->inputs[0] : next;
    const Node *step = counter->block == body ? counter_step(counter) : NULL;
    if (!step || step->number != 1 || next != body->yields.items[1 + counter->number])
        return NULL;
    return subtract(as_index(condition->inputs[1]), as_index(inputs[1 + counter->number]));
}

Node *count_trips(const Block *body, Node *const *inputs)
{
    Node *allowed = allowed_trips(body, inputs, body->yields.items[0], 0);
    return allowed ? choose(inputs[0], maximum(allowed, like(allowed, 1)), like(allowed, 0)) : NULL;
}
