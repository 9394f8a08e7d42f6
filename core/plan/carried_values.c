/* Spares work on loop carried values that are written a row at a time, as the lists of a map, a
 * scan or a recurrent layer and their gradients are. */
#include "plan/plan.h"

static Node **first_value(const Node *parameter)
{
    return &parameter->block->owner->inputs[1 + parameter->number];
}

/* No earlier iteration wrote this iteration's row, so it is still the first value's. If that was
 * all that the carried value was for, it dies. */
static void read_first_value(Node *node)
{
    const Node *parameter = node->inputs[0], *update = row_update(parameter);
    Node *result = node_at(&parameter->block->owner->results, parameter->number);
    if (update && !note_of(result)->is_live && node->inputs[1] == update->inputs[2] &&
        is_filled_with(node->shape.extents[0], 1))
        node->inputs[0] = *first_value(parameter);
}

void simplify_carried(Plan *plan)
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
        bool is_overwritten = node->op == OP_PARAMETER &&
                              overwrites_carried(node, node->block->owner->iterations) &&
                              use_counts[node->id] == 1 && use_counts[row_update(node)->id] == 1;
        if (is_overwritten && note_of(node_at(&node->block->owner->results, node->number))->is_live)
            *first_value(node) = undefined(plan->program, node->dtype, node->shape);
    }
}
