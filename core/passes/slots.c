/* Spares work on loop slots that are written a row at a time, as the lists of a map, a scan or a
 * recurrent layer and their gradients are. */
#include "passes/plan.h"

Node *row_update(const Node *parameter)
{
    Node *next = node_at(&parameter->block->yields, 1 + parameter->number);
    bool is_row = next->op == OP_UPDATE && next->inputs[0] == parameter &&
                  is_filled_with(next->inputs[1]->shape.extents[0], 1);
    return is_row && differs_each_trip(next->inputs[2], parameter->block) ? next : NULL;
}

static Node **first_value(const Node *parameter)
{
    return &parameter->block->owner->inputs[1 + parameter->number];
}

/* No earlier trip wrote this trip's row, so it is still the first value's. If that was all that
 * the slot was for, it dies. */
static void read_first_value(Node *node)
{
    const Node *parameter = node->inputs[0], *update = row_update(parameter);
    Node *result = node_at(&parameter->block->owner->results, parameter->number);
    if (update && !note_of(result)->is_live && node->inputs[1] == update->inputs[2] &&
        is_filled_with(node->shape.extents[0], 1))
        node->inputs[0] = *first_value(parameter);
}

static bool writes_every_element(const Node *parameter)
{
    const Node *update = row_update(parameter), *loop = parameter->block->owner;
    if (!update || update->combiner != OP_NONE || loop->trips != parameter->shape.extents[0])
        return false;
    /* As many different rows as there are, each checked to lie inside, are all of them. */
    for (int axis = 1; axis < update->shape.rank; axis++)
        if (update->inputs[1]->shape.extents[axis] != update->shape.extents[axis])
            return false;
    return true;
}

void simplify_slots(Plan *plan)
{
    int *use_counts = NEW(plan->context, int, plan->program->nodes.count);
    FOR_EACH (Node, node, plan->live) {
        if (node->op == OP_SLICE && node->inputs[0]->op == OP_PARAMETER)
            read_first_value(node);
        for (int i = 0; i < node->input_count; i++)
            use_counts[node->inputs[i]->id]++;
        FOR_EACH (Block, body, node->bodies)
            FOR_EACH (Node, yield, body->yields)
                use_counts[yield->id]++;
    }
    FOR_EACH (Node, node, plan->live) {
        bool is_overwritten = node->op == OP_PARAMETER && writes_every_element(node) &&
                              use_counts[node->id] == 1 && use_counts[row_update(node)->id] == 1;
        if (is_overwritten && note_of(node_at(&node->block->owner->results, node->number))->is_live)
            *first_value(node) = undefined(plan->program, node->dtype, node->shape);
    }
}
