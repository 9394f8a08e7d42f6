/* Finds the epilogues that only add a matrix product to a dense tensor, in place. The product's own
 * tiles can do that. */
#include "plan/plan.h"

static bool is_load_of_result(const Step *step, const Node *node)
{
    return node->op == OP_LOAD && node->inputs[LOAD_TENSOR] == node_at(&step->call->results, 0);
}

static bool is_load_of_place(Plan *plan, const Store *store, const Node *node)
{
    return node->op == OP_LOAD && same_address(node, store->address) &&
           storage_of(plan, node->inputs[LOAD_TENSOR]) == storage_of(plan, store->tensor);
}

static bool only_adds(Plan *plan, const Step *step)
{
    const Store *store = step->kernel->stores.items[0];
    if (!is_matmul(step->call) || step->kernel->stores.count > 1 || store->is_reduction ||
        !is_contiguous(store->address, &step->kernel->domain))
        return false;
    const Node *value = store->expression;
    if (store->combiner != OP_NONE)
        return store->combiner == OP_ADD && is_load_of_result(step, value);
    if (value->op != OP_ADD)
        return false;
    int side = is_load_of_result(step, value->inputs[1]);
    return is_load_of_result(step, value->inputs[side]) &&
           is_load_of_place(plan, store, value->inputs[!side]);
}

void mark_additions(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        step->only_adds = step->call && step->kernel && only_adds(plan, step);
}
