/* Recognizes loops whose trips are known before they start. */
#include "passes/plan.h"

enum { GUESSED_EXTENT = 32, GUESSED_TRIPS = 16 };

Node *counter_step(const Node *parameter)
{
    if (parameter->op != OP_PARAMETER || parameter->shape.rank ||
        !dtype_in(parameter->dtype, SIGNED))
        return NULL;
    const Node *next = node_at(&parameter->block->yields, 1 + parameter->number);
    bool counts =
        next->op == OP_ADD && next->inputs[0] == parameter && is_constant(next->inputs[1]);
    return counts ? next->inputs[1] : NULL;
}

static bool collect_bounds(Counting *counting, const Block *body, Node *condition, int depth)
{
    if (condition->op == OP_AND && depth < SF_MAX_RANK)
        return collect_bounds(counting, body, condition->inputs[0], depth + 1) &&
               collect_bounds(counting, body, condition->inputs[1], depth + 1);
    if (condition->op != OP_LESS || condition->inputs[1]->block == body)
        return false;
    const Node *next = condition->inputs[0], *counter = next->op == OP_ADD ? next->inputs[0] : next;
    const Node *step = counter->block == body ? counter_step(counter) : NULL;
    list_push(context_of(condition), &counting->bounds, condition);
    return step && step->number == 1 && next == node_at(&body->yields, 1 + counter->number);
}

Counting *find_counting(Node *loop)
{
    const Block *body = loop->bodies.items[0];
    Counting *counting = NEW(context_of(loop), Counting, 1);
    FOR_EACH (Node, parameter, body->parameters)
        if (note_of(parameter)->is_live && counter_step(parameter))
            list_push(context_of(loop), &counting->counters, parameter);
    return collect_bounds(counting, body, node_at(&body->yields, 0), 0) ? counting : NULL;
}

double estimate_trips(Node *loop)
{
    const Counting *counting = find_counting(loop);
    double trips = 0;
    bool is_known = counting != NULL;
    for (int i = 0; is_known && i < counting->bounds.count; i++) {
        const Node *bound = node_at(&counting->bounds, i), *limit = bound->inputs[1];
        const Node *first = loop->inputs[1 + bound->inputs[0]->inputs[0]->number];
        is_known = is_constant(limit) && is_constant(first);
        double allowed = is_known ? real_value(limit) - real_value(first) : 0;
        trips = i == 0 || allowed < trips ? allowed : trips;
    }
    return is_known && trips > 0 ? trips : GUESSED_TRIPS;
}

double estimate_size(const Shape *shape)
{
    double size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        size *=
            is_constant(shape->extents[axis]) ? real_value(shape->extents[axis]) : GUESSED_EXTENT;
    return size;
}
