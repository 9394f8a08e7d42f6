/* Finds the nodes that outputs, variables and checks depend on. A carried value or a branch's
 * result that nothing uses dies with all that feeds it. */
#include "plan/plan.h"

static void mark(Context *context, List *pending, Node *node)
{
    if (!node || note_of(node)->is_live)
        return;
    node->note->is_live = true;
    list_push(context, pending, node);
}

static void mark_through_bodies(Context *context, List *pending, Node *node)
{
    if (node->op == OP_PARAMETER) {
        mark(context, pending, node->block->owner->inputs[1 + node->number]);
        mark(context, pending, next_value(node));
    }
    if (node->op == OP_RESULT)
        FOR_EACH (Block, body, node->inputs[0]->bodies)
            mark(context, pending,
                 node_at(body->is_loop_body ? &body->parameters : &body->yields, node->number));
    FOR_EACH (Block, body, node->bodies) {
        mark(context, pending, body->last_check);
        mark(context, pending, body->is_loop_body ? node_at(&body->yields, 0) : NULL);
    }
    /* A routine writes all its results, wanted or not. */
    if (node->op == OP_CALL)
        FOR_EACH (Node, result, node->results)
            mark(context, pending, result);
}

void mark_live(Plan *plan)
{
    Context *context = plan->context;
    Program *program = plan->program;
    List pending = {0};
    FOR_EACH (Node, node, plan->live)
        node->note->is_live = false;
    plan->live.count = 0;
    mark(context, &pending, program->root->last_check);
    FOR_EACH (Node, output, program->root->yields)
        mark(context, &pending, output);
    FOR_EACH (Input, input, program->inputs)
        mark(context, &pending, input->final_value);
    FOR_EACH (Node, node, pending) {
        for (int i = 0; i < (node->op == OP_LOOP ? 1 : node->input_count); i++)
            mark(context, &pending, node->inputs[i]);
        for (int axis = 0; axis < node->shape.rank; axis++)
            mark(context, &pending, node->shape.extents[axis]);
        mark(context, &pending, node->after);
        mark(context, &pending, node->iterations);
        mark_through_bodies(context, &pending, node);
    }
    FOR_EACH (Node, node, program->nodes)
        if (node->note && node->note->is_live)
            list_push(context, &plan->live, node);
}
