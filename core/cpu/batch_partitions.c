/* Batch partitioning: finds loops in which the rows of a batch never meet, such as a recurrent
 * layer's. Each worker then runs every iteration on its own rows, and waits for the others once
 * rather than at each step.
 *
 * The proof is about addresses: whatever the loop writes is cut into stretches that go to the
 * partitions in turn, and none touches another's. So all partitions compute the same scalars. */
#include "cpu/footprint.h"

enum {
    /* In cycles. Partitions side by side pass the cache lines at their borders back and forth. */
    LEAST_ITERATION_WORK = 600,
    LEAST_WORK = 12000,
    /* A partition's team splits only its matmuls. With a larger team and more work than these, the
     * other steps would keep too many cores waiting. */
    LARGEST_TEAM = 8,
    MOST_IDLING_ITERATION_WORK = 30000,
    /* Every partition reads the whole of a matmul's right operand. That is no loss if the operand
     * stays in cache, or if the partition has rows enough to hide the reading. */
    FEWEST_ROWS = 2,
    MANY_ROWS = 48,
    /* State that is worth a copy to the partition's frame, and one back. */
    FEWEST_PRIVATIZED_ITERATIONS = 8,
    MOST_PRIVATE_BYTES = 256 << 10,
};

enum { FIRST_OPERAND = 4 }; /* among a matmul's inputs, after its four sizes */

typedef struct {
    Plan *plan;
    int count;
    List cut_steps;
    List written;           /* of Storage */
    const Step *inner_loop; /* whose iterations are cut, while its steps are looked at */
} Search;

int cut_axis(const Node *call)
{
    return is_filled_with(call->inputs[0], 1);
}

static bool writes(const Store *store)
{
    return store->is_reduction || store->tensor->note->is_materialized;
}

static void mark_written(Search *search, const Sequence *sequence)
{
    FOR_EACH (Step, step, sequence->steps) {
        if (step->is_gone)
            continue;
        if (step->kind == STEP_CONTROL)
            FOR_EACH (Block, body, step->node->bodies)
                mark_written(search, body->sequence);
        if (step->kind == STEP_COMPUTE)
            FOR_EACH (Node, tensor, step->defines) {
                Storage *storage = storage_of(search->plan, tensor);
                if (storage->writer != search)
                    list_push(search->plan->context, &search->written, storage);
                storage->writer = search;
                storage->partition_length = 0;
            }
    }
}

/* Whether partitions could disturb one another through the tensor, or miss what another wrote
 * there. */
static bool is_contested(const Search *search, Node *tensor)
{
    const Storage *storage = storage_of(search->plan, tensor);
    const Step *inner = search->inner_loop;
    return storage->writer == search &&
           !(inner && storage->home->block->depth > inner->sequence->block->depth);
}

static const Node *first_counter(const Node *loop)
{
    FOR_EACH (Node, parameter, ((Block *)loop->bodies.items[0])->parameters)
        if (parameter->dtype == I64 && counter_step(parameter) &&
            counter_step(parameter)->number == 1 &&
            is_filled_with(loop->inputs[1 + parameter_index], 0))
            return parameter;
    return NULL;
}

static bool stays_in_partition(const Search *search, Node *tensor, Footprint footprint)
{
    if (!is_contested(search, tensor))
        return true;
    if (search->inner_loop) {
        footprint.counter = first_counter(search->inner_loop->node);
        footprint.iterations = search->inner_loop->node->iterations->number;
    }
    Storage *storage = storage_of(search->plan, tensor);
    int64_t length = partition_length(&footprint, search->count);
    storage->partition_length = storage->partition_length ? storage->partition_length : length;
    return length && length == storage->partition_length;
}

static Node *level_extent(const Search *search, const Kernel *kernel, int level)
{
    return size_between(search->plan->program, &kernel->domain, kernel->levels[level].first_axis,
                        kernel->levels[level].last_axis + 1);
}

static bool access_fits(const Search *search, const Kernel *kernel, const Node *load)
{
    Footprint footprint = {.load = load, .sweep_count = kernel->level_count};
    for (int level = 0; level < kernel->level_count; level++)
        footprint.sweeps[level] = (Sweep){load_stride(load, kernel->levels[level].last_axis),
                                          level_extent(search, kernel, level)};
    return stays_in_partition(search, load->inputs[LOAD_TENSOR], footprint);
}

static bool can_cut(const Search *search, const Node *extent)
{
    return is_constant(extent) && extent->number > 0 && extent->number % search->count == 0;
}

static bool kernel_fits(const Search *search, const Step *step)
{
    const Kernel *kernel = step->kernel;
    if (!search->inner_loop &&
        (!kernel->level_count || !can_cut(search, level_extent(search, kernel, 0))))
        return false;
    FOR_EACH (Node, node, kernel->nodes)
        if (is_memory_load(step, node) && !access_fits(search, kernel, node))
            return false;
    FOR_EACH (Store, store, kernel->stores)
        if ((store->partials && is_contested(search, store->partials)) ||
            (writes(store) && !access_fits(search, kernel, store->address)))
            return false;
    return true;
}

static bool operand_fits(const Search *search, const Step *step, int side)
{
    const Operand *operand = step->operands.items[FIRST_OPERAND + side];
    const Shape *shape = &step->call->inputs[FIRST_OPERAND + side]->shape;
    Node *tensor = operand->load->inputs[LOAD_TENSOR];
    int first = cut_axis(step->call);
    if (side && first && !search->inner_loop)
        return !is_contested(search, tensor);
    Footprint footprint = {.load = operand->load};
    for (int axis = first; axis < operand->rank; axis++)
        footprint.sweeps[footprint.sweep_count++] =
            (Sweep){operand->strides[axis], shape->extents[axis]};
    return stays_in_partition(search, tensor, footprint);
}

static bool is_cutting_profitable(const Search *search, const Node *call)
{
    const Node *operand = call->inputs[FIRST_OPERAND + 1];
    int64_t rows = call->inputs[1]->number / search->count;
    int64_t bytes = static_size(&operand->shape) * dtype_info[operand->dtype].bytes;
    bool is_cached = bytes <= cached_bytes(search->plan->program);
    return !cut_axis(call) || rows >= (is_cached ? FEWEST_ROWS : MANY_ROWS);
}

static bool matmul_fits(const Search *search, const Step *step)
{
    Node *call = step->call, *result = node_at(&call->results, 0);
    for (int size = 0; size < FIRST_OPERAND; size++)
        if (!is_constant(call->inputs[size]))
            return false;
    if (!search->inner_loop &&
        !(can_cut(search, call->inputs[cut_axis(call)]) && is_cutting_profitable(search, call)))
        return false;
    Footprint whole = {.sweeps = {{like(call->inputs[0], 1), size_of(result)}}, .sweep_count = 1};
    return operand_fits(search, step, 0) && operand_fits(search, step, 1) &&
           (step->kernel || stays_in_partition(search, result, whole));
}

static bool sequence_fits(Search *search, const Sequence *sequence);

/* Such as the loop that gives each worker a sum of its own. */
static bool inner_loop_fits(Search *search, Step *step)
{
    Node *loop = step->node;
    const Block *body = loop->bodies.items[0];
    if (!loop->iterations || !can_cut(search, loop->iterations) || !first_counter(loop))
        return false;
    FOR_EACH (Node, parameter, body->parameters)
        if (note_of(parameter)->is_live && !parameter->shape.rank && !counter_step(parameter))
            return false;
    FOR_EACH (Node, result, loop->results)
        if (note_of(result)->is_live && !result->shape.rank)
            return false;
    search->inner_loop = step;
    bool fits = sequence_fits(search, body->sequence);
    search->inner_loop = NULL;
    return fits;
}

static bool branch_fits(Search *search, const Step *step)
{
    FOR_EACH (Block, body, step->node->bodies)
        if (!sequence_fits(search, body->sequence))
            return false;
    return true;
}

static bool allocates(const Search *search, const Step *step)
{
    FOR_EACH (Node, tensor, step->defines)
        if (step->kind != STEP_CONTROL && tensor->op != OP_UPDATE &&
            needs_allocation(search->plan, tensor))
            return true;
    return false;
}

static bool step_fits(Search *search, Step *step)
{
    Node *node = step->node;
    bool is_loop = step->kind == STEP_CONTROL && node->op == OP_LOOP;
    if (step->kind == STEP_STREAM || allocates(search, step))
        return false;
    if (!search->inner_loop && (is_loop || step->kind == STEP_COMPUTE))
        list_push(search->plan->context, &search->cut_steps, step);
    if (step->kind == STEP_CONTROL)
        return is_loop ? !search->inner_loop && inner_loop_fits(search, step)
                       : branch_fits(search, step);
    if (step->kind == STEP_SCALAR && node->op == OP_LOAD)
        return !is_contested(search, node->inputs[LOAD_TENSOR]);
    return (!step->call || (is_matmul(step->call) && matmul_fits(search, step))) &&
           (!step->kernel || kernel_fits(search, step));
}

static bool sequence_fits(Search *search, const Sequence *sequence)
{
    FOR_EACH (Step, step, sequence->steps)
        if (!step->is_gone && !step_fits(search, step))
            return false;
    return true;
}

static bool is_partitioning_profitable(const Step *loop, const Sequence *body, int count)
{
    double work = body->cost / count;
    bool leaves_cores_idle = LARGEST_TEAM * count < body->block->program->options.thread_count;
    return work >= LEAST_ITERATION_WORK && work * estimate_iterations(loop->node) >= LEAST_WORK &&
           !(leaves_cores_idle && work > MOST_IDLING_ITERATION_WORK);
}

/* Privatization: gives each partition a copy of its state. Where partitions lie side by side, each
 * core prefetches lines that the next one is writing. */
static void privatize_state(const Search *search, Step *loop)
{
    if (estimate_iterations(loop->node) < FEWEST_PRIVATIZED_ITERATIONS)
        return;
    FOR_EACH (Storage, storage, search->written) {
        int64_t bytes = storage->partition_length * dtype_info[storage->tensor->dtype].bytes;
        if (storage->kind == STORAGE_BUFFER ||
            storage->home->block->depth > loop->sequence->block->depth || !bytes ||
            bytes > MOST_PRIVATE_BYTES ||
            static_size(&storage->tensor->shape) != storage->partition_length * search->count)
            continue;
        PrivateCopy *copy = NEW(search->plan->context, PrivateCopy, 1);
        *copy = (PrivateCopy){storage, bytes};
        list_push(search->plan->context, &loop->partitions->private_copies, copy);
    }
}

static void try_partitions(Plan *plan, Step *loop, int count)
{
    const Sequence *body = ((Block *)loop->node->bodies.items[0])->sequence;
    if (!is_partitioning_profitable(loop, body, count))
        return;
    Search *search = NEW(plan->context, Search, 1);
    *search = (Search){.plan = plan, .count = count};
    mark_written(search, body);
    if (!sequence_fits(search, body) || !search->cut_steps.count)
        return;
    plan->program->current = body->block;
    loop->partitions = NEW(plan->context, Partitions, 1);
    *loop->partitions = (Partitions){
        count, intern(plan->program, (Node){.op = OP_PARAMETER, .dtype = I64}, PLACE_UNIQUE)};
    privatize_state(search, loop);
    FOR_EACH (Step, step, search->cut_steps) {
        step->cut = loop->partitions;
        step->is_parallel = false;
        if (step->kernel)
            step->kernel->share_count = 1;
    }
}

void partition_batches(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        if (step->kind == STEP_CONTROL && step->node->op == OP_LOOP)
            for (int count = plan->program->options.thread_count;
                 count > 1 && !is_in_shared_loop(step); count--)
                try_partitions(plan, step, count);
}
