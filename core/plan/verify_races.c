/* Checks each step that runs on several threads for data races. */
#include "plan/verify.h"

static void collect_steps(const Step *control, List *steps)
{
    FOR_EACH (Block, body, control->node->bodies)
        FOR_EACH (Step, step, body->sequence->steps) {
            if (!step->is_gone)
                list_push(context_of(control->node), steps, step);
            if (step->kind == STEP_CONTROL)
                collect_steps(step, steps);
        }
}

const List *steps_within(const Step *control)
{
    List *steps = NEW(context_of(control->node), List, 1);
    collect_steps(control, steps);
    return steps;
}

/* Threads split a kernel's outermost loop. What does not vary along that needs a copy for each. */
static void verify_kernel(const Step *step)
{
    const Kernel *kernel = step->kernel;
    FOR_EACH (Store, store, kernel->stores) {
        bool varies =
            store->address->index_mask >> kernel->levels[kernel->split_level].last_axis & 1;
        bool has_copies =
            store->partials && store->partials->shape.extents[0]->number >= kernel->share_count;
        expect_of_step(step, store->tensor->op != OP_SCATTER && (varies || has_copies),
                       "has threads that write one element");
    }
}

/* The storages that a loop writes, except those of which each thread has its own in its frame. */
static List shared_storages(Plan *plan, const Step *loop)
{
    List shared = {0};
    const List *steps = steps_within(loop);
    FOR_EACH (Step, step, *steps)
        FOR_EACH (Node, tensor, step->defines) {
            Storage *storage = storage_of(plan, tensor);
            if (step->kind == STEP_COMPUTE &&
                storage->home->block->depth <= loop->sequence->block->depth)
                list_push(plan->context, &shared, storage);
        }
    return shared;
}

static bool is_among(Plan *plan, const List *storages, Node *tensor)
{
    return list_find(storages, storage_of(plan, tensor)) >= 0;
}

/* Iterations run in any order, so each may touch shared memory only to update a row of its own. */
static void verify_parallel_loop(Plan *plan, const Step *loop)
{
    const Block *body = loop->node->bodies.items[0];
    List shared = shared_storages(plan, loop);
    const List *steps = steps_within(loop);
    FOR_EACH (Step, step, *steps) {
        FOR_EACH (Node, tensor, step->defines)
            if (is_among(plan, &shared, tensor))
                expect_of_step(step,
                               tensor->op == OP_UPDATE &&
                                   differs_each_iteration(tensor->inputs[2], body),
                               "writes what another iteration may write");
        FOR_EACH (Read, read, step->reads)
            if (is_among(plan, &shared, read->tensor))
                expect_of_step(step, !read->load && step->kernel,
                               "reads what another iteration may write");
    }
}

/* How many elements lie between the starts of two partitions, as this access sees them. */
static int64_t partition_width(const Step *step, const Node *load)
{
    const Kernel *kernel = step->kernel;
    const Level *level = &kernel->levels[0];
    const Node *stride = load_stride(load, level->last_axis);
    int64_t extent = 1;
    for (int axis = level->first_axis; axis <= level->last_axis; axis++)
        extent *= kernel->domain.extents[axis]->number;
    return is_constant(stride) ? stride->number * (extent / step->cut->count) : 0;
}

static void expect_width(Plan *plan, const Step *step, const Node *load, const List *shared,
                         int64_t *widths)
{
    int index = list_find(shared, storage_of(plan, load->inputs[LOAD_TENSOR]));
    if (index < 0)
        return;
    int64_t width = partition_width(step, load);
    expect_of_step(step, width > 0 && (!widths[index] || widths[index] == width),
                   "reaches into another partition");
    widths[index] = width;
}

/* Every step is split among the partitions, and all kernels split a shared storage in the same way.
 */
static void verify_partitioned_loop(Plan *plan, const Step *loop)
{
    List shared = shared_storages(plan, loop);
    int64_t *widths = NEW(plan->context, int64_t, shared.count);
    const List *steps = steps_within(loop);
    FOR_EACH (Step, step, *steps) {
        const Step *split = step;
        while (split != loop && !split->cut)
            split = split->sequence->owner;
        expect_of_step(step,
                       step->kind != STEP_STREAM && (step->kind != STEP_COMPUTE || split != loop),
                       "would run whole in every partition");
        if (!step->kernel || split != step)
            continue;
        FOR_EACH (Node, node, step->kernel->nodes)
            if (is_memory_load(step, node))
                expect_width(plan, step, node, &shared, widths);
        FOR_EACH (Store, store, step->kernel->stores)
            if (store->tensor->note->is_materialized)
                expect_width(plan, step, store->address, &shared, widths);
    }
}

void verify_threads(Plan *plan, const Step *step)
{
    if (step->kernel && step->kernel->share_count > 1)
        verify_kernel(step);
    if (step->is_parallel)
        verify_parallel_loop(plan, step);
    if (step->partitions)
        verify_partitioned_loop(plan, step);
}
