/* Shapes each kernel's loops: which axes run as one, and whether the innermost runs in vectors. */
#include "plan/plan.h"

static bool continues_across(const Node *load, const Shape *domain, int axis)
{
    return load_stride(load, axis) ==
           multiply_extents(load_stride(load, axis + 1), domain->extents[axis + 1]);
}

/* Whether every address moves on from the end of `axis + 1` as if that axis were only longer. */
static bool can_join(const Step *step, int axis)
{
    const Kernel *kernel = step->kernel;
    if (step->call && axis + 2 == kernel->domain.rank)
        return false;
    FOR_EACH (Node, node, kernel->nodes)
        if (node->op == OP_INDEX
                ? node->number == axis || node->number == axis + 1
                : node->op == OP_LOAD && !continues_across(node, &kernel->domain, axis))
            return false;
    FOR_EACH (Store, store, kernel->stores)
        if (!continues_across(store->address, &kernel->domain, axis))
            return false;
    return true;
}

static void join_axes(const Step *step)
{
    Kernel *kernel = step->kernel;
    for (int axis = 0; axis < kernel->domain.rank; axis++) {
        if (axis == 0 || !can_join(step, axis - 1))
            kernel->levels[kernel->level_count++].first_axis = axis;
        kernel->levels[kernel->level_count - 1].last_axis = axis;
    }
}

int64_t innermost_size(const Kernel *kernel)
{
    Shape inner = {0};
    shape_extend(&inner, &kernel->domain, kernel->levels[kernel->level_count - 1].first_axis,
                 kernel->domain.rank);
    return static_size(&inner);
}

static bool is_indirect_along(const Node *load, int axis)
{
    return load->inputs[LOAD_VARYING]->index_mask >> axis & 1;
}

static bool can_store_vectors(const Kernel *kernel, int axis)
{
    FOR_EACH (Store, store, kernel->stores) {
        const Node *stride = load_stride(store->address, axis);
        if (is_indirect_along(store->address, axis) ||
            !(is_filled_with(stride, 1) || (store->is_reduction && is_filled_with(stride, 0))))
            return false;
    }
    return true;
}

static void choose_lanes(const Step *step, int vector_bytes)
{
    enum { STRIDED_LOAD_COST = 8, TOTAL_COST = 3 };
    Kernel *kernel = step->kernel;
    int axis = kernel->domain.rank - 1, widest = 4, work = kernel->stores.count, strided = 0;
    if (axis < 0) {
        kernel->lanes = kernel->point_cost = 1;
        return;
    }
    bool is_possible = can_store_vectors(kernel, axis);
    FOR_EACH (Node, node, kernel->nodes) {
        if (!(node->index_mask >> axis & 1))
            continue;
        widest = dtype_info[node->dtype].bytes > widest ? 8 : widest;
        work += op_info[node->op].cost;
        if (!is_memory_load(step, node))
            continue;
        const Node *stride = load_stride(node, axis);
        is_possible &= !is_indirect_along(node, axis);
        bool is_strided = is_constant(stride) && stride->number != 1;
        strided += is_strided;
        work += !is_strided;
    }
    FOR_EACH (Store, store, kernel->stores)
        widest = dtype_info[store->tensor->dtype].bytes > widest ? 8 : widest;
    kernel->lanes =
        is_possible && 2 * work > strided * STRIDED_LOAD_COST / 2 ? vector_bytes / widest : 1;
    kernel->point_cost = work + strided * (kernel->lanes > 1 ? STRIDED_LOAD_COST : 1);
    FOR_EACH (Store, store, kernel->stores)
        kernel->point_cost += store->is_reduction ? TOTAL_COST : 0;
}

/* A processor looks too few instructions ahead to overlap one vector's chain of elementary
 * functions with the next one's. Interleaving several vectors overlaps them, but each is another
 * copy of the chain to compile. */
static int count_interleaved(const Kernel *kernel)
{
    enum { INTERLEAVED = 4, FEWEST_FUNCTIONS = 2, MOST_COST = 160, FEWEST_POINTS = 2048 };
    int functions = 0;
    FOR_EACH (Node, node, kernel->nodes)
        functions +=
            op_info[node->op].vector_text && op_info[node->op].cost >= op_info[OP_EXP].cost;
    int64_t points = static_size(&kernel->domain);
    bool is_profitable = functions >= FEWEST_FUNCTIONS && kernel->point_cost <= MOST_COST &&
                         (points < 0 || points >= FEWEST_POINTS);
    return kernel->lanes > 1 && is_profitable ? INTERLEAVED : 1;
}

void nest_loops(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        if (step->kernel) {
            join_axes(step);
            choose_lanes(step, plan->program->options.vector_bytes);
            step->kernel->interleave_count = count_interleaved(step->kernel);
        }
}

bool is_reduced(const Store *store, const Level *level)
{
    return !(store->address->index_mask >> level->last_axis & 1);
}

/* Float32 sums are carried in float64, so that long ones stay accurate in any order. */
Dtype total_dtype(const Store *store)
{
    Dtype dtype = store->tensor->dtype;
    return dtype == F32 && store->combiner == OP_ADD ? F64 : dtype_info[dtype].lanes;
}

static Node *partials_new(Plan *plan, const Store *store, int copies)
{
    enum { CACHE_LINE_ELEMENTS = 16 };
    Program *program = plan->program;
    Shape shape = SHAPE(index_constant(program, copies));
    int64_t count = static_size(&store->tensor->shape);
    if (count >= 0)
        shape_append(&shape, index_constant(program, (count + CACHE_LINE_ELEMENTS - 1) &
                                                         -CACHE_LINE_ELEMENTS));
    for (int axis = 0; count < 0 && axis < store->tensor->shape.rank; axis++)
        if (!is_filled_with(store->tensor->shape.extents[axis], 1))
            shape_append(&shape, store->tensor->shape.extents[axis]);
    program->current = store->tensor->block;
    return intern(program, (Node){.op = OP_COPY, .dtype = total_dtype(store), .shape = shape},
                  PLACE_UNIQUE);
}

bool has_padded_row(const Kernel *kernel, const Store *store)
{
    int first_axis = kernel->levels[kernel->level_count - 1].first_axis;
    return store->partials && static_size(&store->tensor->shape) >= 0 &&
           !(store->address->index_mask & ((1 << first_axis) - 1));
}

/* Totals in memory make each row wait for the last row's store, which longer rows hide. */
static int count_held(const Step *step, const Store *store)
{
    const Kernel *kernel = step->kernel;
    int64_t count = static_size(&store->tensor->shape);
    if (step->call || kernel->lanes == 1 || !has_padded_row(kernel, store) ||
        is_reduced(store, &kernel->levels[kernel->level_count - 1]) || count < 1 ||
        count >= 2 * kernel->lanes)
        return 0;
    return count > kernel->lanes ? 2 * kernel->lanes : kernel->lanes;
}

static void place_total(Plan *plan, Step *step, Store *store)
{
    const Kernel *kernel = step->kernel;
    int level = kernel->level_count;
    while (level > 0 && is_reduced(store, &kernel->levels[level - 1]))
        level--;
    /* An epilogue's outer levels are one loop over rows, which a total spans whole or not at all.
     */
    store->total_level =
        step->call && level > 0 && level < kernel->level_count ? kernel->level_count - 1 : level;
    bool is_shared = step->call || (kernel->share_count > 1 &&
                                    is_reduced(store, &kernel->levels[kernel->split_level]));
    bool is_resumed = is_shared;
    for (int outer = 0; outer < level; outer++)
        is_resumed |= is_reduced(store, &kernel->levels[outer]);
    if (!is_resumed)
        return;
    store->partials =
        partials_new(plan, store, is_shared ? plan->program->options.thread_count : 1);
    store->held_count = count_held(step, store);
    note_of(store->partials)->step = step;
    list_push(plan->context, &step->defines, store->partials);
}

void place_totals(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        if (step->kernel)
            FOR_EACH (Store, store, step->kernel->stores)
                if (store->is_reduction)
                    place_total(plan, step, store);
}
