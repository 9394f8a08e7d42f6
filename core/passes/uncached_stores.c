/* Finds the stacks that a loop fills and no cache can keep, such as those of a recurrent layer's
 * gates. Stores that go past the caches spare fetching each line only to overwrite it. */
#include "passes/plan.h"

enum {
    LINE_BYTES = 64,
    LEAST_STACK_BYTES = 32 << 20, /* of all the loop's stacks: a last-level cache's worth */
    LEAST_ROW_BYTES = 8 << 10,    /* to repay the kernel's wait for its stores */
};

/* A line that is stored in pieces at different times costs far more than an ordinary one. */
static bool stores_whole_lines(const Plan *plan, const Kernel *kernel, const Store *store)
{
    int bytes = dtype_info[store->tensor->dtype].bytes;
    if (!dtype_in(store->tensor->dtype, FLOATS) ||
        kernel->lanes * bytes != plan->program->options.vector_bytes ||
        static_size(&kernel->domain) < LEAST_ROW_BYTES / bytes)
        return false;
    return innermost_size(kernel) % (LINE_BYTES / bytes) == 0;
}

static bool can_skip_caches(Plan *plan, const Step *step, const Store *store)
{
    Node *tensor = store->tensor;
    if (step->call || tensor->op != OP_UPDATE || store->combiner != OP_NONE)
        return false;
    Node *stack = tensor->inputs[0];
    return stack->op == OP_PARAMETER && row_update(stack) == tensor &&
           writes_own_row(plan, stack) && static_size(&stack->shape) > 0 &&
           stores_whole_lines(plan, step->kernel, store);
}

static double stack_bytes(Plan *plan, const Sequence *body)
{
    double bytes = 0;
    FOR_EACH (Step, step, body->steps)
        if (step->kernel && !step->is_gone)
            FOR_EACH (Store, store, step->kernel->stores)
                if (can_skip_caches(plan, step, store))
                    bytes += (double)static_size(&store->tensor->shape) *
                             dtype_info[store->tensor->dtype].bytes;
    return bytes;
}

static void mark_stores(Plan *plan, const Step *step)
{
    Kernel *kernel = step->kernel;
    int line_vectors = LINE_BYTES / plan->program->options.vector_bytes;
    FOR_EACH (Store, store, kernel->stores) {
        store->is_uncached = can_skip_caches(plan, step, store);
        if (store->is_uncached && kernel->strand_count < line_vectors)
            kernel->strand_count = line_vectors;
    }
}

void mark_uncached(Plan *plan)
{
    /* Only x86, with its wider vectors, has such stores. */
    if (plan->program->options.vector_bytes < 32)
        return;
    FOR_EACH (Sequence, body, plan->sequences)
        if (body->block->is_loop_body && stack_bytes(plan, body) >= LEAST_STACK_BYTES)
            FOR_EACH (Step, step, body->steps)
                if (step->kernel && !step->is_gone)
                    mark_stores(plan, step);
}
