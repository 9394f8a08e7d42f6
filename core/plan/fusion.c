/* Merges steps that walk the same domain into one kernel, and kernels into the routine that feeds
 * them. A tensor that is then used only where it is made is never stored. */
#include "plan/plan.h"

enum { MOST_STORES = 24, MOST_NODES = 320, NEAREST_SIBLINGS = 4 };

static bool is_mergeable(const Step *step)
{
    if (step->kind != STEP_COMPUTE || step->moved || step->is_final)
        return false;
    if (step->kernel)
        return step->kernel->domain.rank > 0 && step->node->op != OP_SCATTER;
    return routine_flags(step->call) & ROUTINE_EPILOGUE;
}

/* An epilogue's domain is the routine's result, whose leading axes it may split in its own way. */
static bool covers_result(const Shape *domain, Node *call)
{
    Node *result = node_at(&call->results, 0);
    return size_of(result) == size_between(program_of(call), domain, 0, domain->rank) &&
           result->shape.extents[result->shape.rank - 1] == domain->extents[domain->rank - 1];
}

static bool have_clashing_stores(Plan *plan, const Kernel *a, const Kernel *b)
{
    FOR_EACH (Store, first, a->stores)
        FOR_EACH (Store, second, b->stores)
            if (storage_of(plan, first->tensor) == storage_of(plan, second->tensor) &&
                !are_disjoint_updates(first->tensor, second->tensor))
                return true;
    return false;
}

static bool fit_together(Plan *plan, const Step *a, const Step *b)
{
    if (a == b || a->sequence != b->sequence || !is_mergeable(a) || !is_mergeable(b) ||
        (a->call && b->call))
        return false;
    if (!a->kernel || !b->kernel)
        return a->kernel ? covers_result(&a->kernel->domain, b->call)
                         : covers_result(&b->kernel->domain, a->call);
    return same_shape(&a->kernel->domain, &b->kernel->domain) &&
           a->kernel->stores.count + b->kernel->stores.count <= MOST_STORES &&
           a->kernel->nodes.count + b->kernel->nodes.count <= MOST_NODES &&
           !have_clashing_stores(plan, a->kernel, b->kernel);
}

static bool has_ordered_edge(const Step *from, const Step *to)
{
    FOR_EACH (Edge, edge, from->successors)
        if (edge->to == to && !edge->is_pointwise)
            return true;
    return false;
}

static void absorb(Context *context, Step *step, Step *other)
{
    if (other->call) {
        step->call = other->call;
        step->operands = other->operands;
    }
    if (step->kernel && other->kernel) {
        list_extend(context, &step->kernel->stores, &other->kernel->stores);
        list_kernel_nodes(context, step->kernel);
    } else if (other->kernel) {
        step->kernel = other->kernel;
    }
    FOR_EACH (Read, read, other->reads)
        read->step = step;
    FOR_EACH (Node, tensor, other->defines)
        tensor->note->step = step;
    list_extend(context, &step->reads, &other->reads);
    list_extend(context, &step->defines, &other->defines);
    step->order = other->order < step->order ? other->order : step->order;
    other->is_gone = true;
}

static bool try_merge(Plan *plan, Step *step, Step *other)
{
    if (!fit_together(plan, step, other) || has_ordered_edge(step, other) ||
        has_ordered_edge(other, step) || !try_contract(plan, step, other))
        return false;
    absorb(plan->context, step, other);
    return true;
}

typedef enum { PRODUCERS, ROUTINES_TOO, OVERWRITTEN_READERS } Reach;

static void merge_predecessors(Plan *plan, Step *step, Reach reach)
{
    for (int i = 0; i < step->predecessors.count && is_mergeable(step); i++) {
        const Edge *edge = step->predecessors.items[i];
        bool is_in_reach = reach == OVERWRITTEN_READERS ||
                           (edge->carries_data && (reach == ROUTINES_TOO || !edge->from->call));
        /* Merging removes this edge and any duplicates of it, so the list is read anew. */
        if (edge->is_pointwise && is_in_reach && try_merge(plan, step, edge->from))
            i = -1;
    }
}

static bool is_reduction(const Step *step)
{
    return ((Store *)step->kernel->stores.items[0])->is_reduction;
}

/* Sums of neighbouring columns count too: each alone would wait on its own additions. */
static bool walk_together(const Read *a, const Read *b)
{
    return is_reduction(a->step) && is_reduction(b->step) ? same_strides(a->load, b->load)
                                                          : same_address(a->load, b->load);
}

/* Kernels that stream the same tensor do better to read it once. */
static void merge_siblings(Plan *plan, const List *reads)
{
    FOR_EACH (Read, read, *reads) {
        if (!read->load || read->load->index_mask != (1 << read->step->kernel->domain.rank) - 1)
            continue;
        for (int i = read_index - 1; i >= 0 && i >= read_index - NEAREST_SIBLINGS; i--) {
            const Read *earlier = reads->items[i];
            if (earlier->load && walk_together(earlier, read))
                try_merge(plan, earlier->step, read->step);
        }
    }
}

static bool is_used_elsewhere(const Node *tensor, const Step *step)
{
    FOR_EACH (Read, read, tensor->note->reads)
        if (read->step != step)
            return true;
    return tensor->op == OP_COPY || is_in_place(tensor->op) || !tensor->note->reads.count;
}

/* An epilogue sees the routine's result only in passing, and must store it for any other reader. */
static void store_result(Context *context, Step *step, Node *result)
{
    FOR_EACH (Read, read, step->reads)
        if (read->tensor == result) {
            Store *store = NEW(context, Store, 1);
            *store = (Store){.tensor = result, .address = read->load, .expression = read->load};
            list_push(context, &step->kernel->stores, store);
            return;
        }
}

static void drop_private_tensors(Context *context, Step *step)
{
    int kept = 0;
    FOR_EACH (Node, tensor, step->defines) {
        if (!is_used_elsewhere(tensor, step)) {
            tensor->note->is_materialized = false;
            continue;
        }
        step->defines.items[kept++] = tensor;
        if (tensor->op == OP_RESULT)
            store_result(context, step, tensor);
    }
    step->defines.count = kept;
}

void fuse_steps(Plan *plan)
{
    for (int reach = PRODUCERS; reach <= OVERWRITTEN_READERS; reach++)
        FOR_EACH_STEP (step, plan)
            merge_predecessors(plan, step, (Reach)reach);
    FOR_EACH (Node, node, plan->live)
        merge_siblings(plan, &node->note->reads);
    FOR_EACH_STEP (step, plan)
        if (step->kernel)
            drop_private_tensors(plan->context, step);
}
