/* Decides which tensors share memory. Two may if they are never alive at the same time: that test
 * is the one proof behind every update in place. */
#include "plan/plan.h"

static StorageKind first_kind(const Node *tensor)
{
    if (tensor->op == OP_INPUT)
        return STORAGE_INPUT;
    bool is_table = tensor->op == OP_PACK;
    for (int i = 0; is_table && i < tensor->input_count; i++)
        is_table = is_constant(tensor->inputs[i]);
    if (is_table)
        return STORAGE_CONSTANT;
    return static_size(&tensor->shape) < 0 ? STORAGE_BUFFER : STORAGE_SCRATCH;
}

Storage *storage_of(Plan *plan, Node *tensor)
{
    Note *note = note_of(tensor);
    if (!note->storage) {
        note->storage = NEW(plan->context, Storage, 1);
        *note->storage = (Storage){.kind = first_kind(tensor),
                                   .tensor = tensor,
                                   .home = tensor->block->sequence,
                                   .number = tensor->op == OP_INPUT ? tensor->number : 0};
        list_push(plan->context, &plan->storages, note->storage);
    }
    while (note->storage->joined)
        note->storage = note->storage->joined;
    return note->storage;
}

static bool is_external(const Storage *storage)
{
    return storage->kind != STORAGE_SCRATCH && storage->kind != STORAGE_BUFFER;
}

static bool is_same_size(const Storage *a, const Storage *b)
{
    return a->tensor->dtype == b->tensor->dtype && size_of(a->tensor) == size_of(b->tensor);
}

static void join(Plan *plan, Storage *kept, Storage *other)
{
    if (kept == other)
        return;
    if (is_external(other)) {
        join(plan, other, kept);
        return;
    }
    if (!is_external(kept) && (other->kind == STORAGE_BUFFER || !is_same_size(kept, other)))
        kept->kind = STORAGE_BUFFER;
    if (other->home->block->depth < kept->home->block->depth)
        kept->home = other->home;
    list_extend(plan->context, &kept->spans, &other->spans);
    other->joined = kept;
}

void bind_storage(Plan *plan, Node *a, Node *b)
{
    join(plan, storage_of(plan, a), storage_of(plan, b));
}

bool is_writable(const Plan *plan, const Storage *storage)
{
    if (storage->kind == STORAGE_INPUT)
        return ((Input *)plan->program->inputs.items[storage->number])->final_value != NULL;
    return storage->kind != STORAGE_CONSTANT;
}

/* Unlike its size, which one extent of zero makes known. */
static bool has_run_time_extent(const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (!is_constant(shape->extents[axis]))
            return true;
    return false;
}

bool needs_allocation(Plan *plan, Node *tensor)
{
    const Storage *storage = storage_of(plan, tensor);
    return storage->kind == STORAGE_BUFFER ||
           (storage->kind == STORAGE_OUTPUT && has_run_time_extent(&storage->tensor->shape));
}

/* Steps start at odd times and end at even ones. */
static int number_timeline(Sequence *sequence, int time)
{
    sequence->start = time++;
    FOR_EACH (Step, step, sequence->steps) {
        step->start = time++;
        for (int i = 0; step->kind == STEP_CONTROL && i < step->node->bodies.count; i++)
            time = number_timeline(((Block *)step->node->bodies.items[i])->sequence, time);
        step->end = time++;
    }
    sequence->end = time++;
    return time;
}

static void add_span(Plan *plan, Node *tensor, int first, int last)
{
    Span *span = NEW(plan->context, Span, 1);
    *span = (Span){first, last};
    list_push(plan->context, &storage_of(plan, tensor)->spans, span);
}

/* A kernel reads all it needs of one point before it writes any. So a dense load is over at the
 * step's start, a dense store begins at its end, and the two may be of the same memory. */
static int birth(Node *tensor)
{
    const Step *step = note_of(tensor)->step;
    if (!step)
        return tensor->block->sequence->start;
    const Store *store = step->kernel ? store_of(step->kernel, tensor) : NULL;
    bool is_late =
        store && store->combiner == OP_NONE && is_dense(store->address, &step->kernel->domain);
    return is_late || step->kind == STEP_CONTROL ? step->end : step->start;
}

static int time_of(const Read *read)
{
    const Step *step = read->step;
    bool is_early = read->load && is_dense(read->load, &step->kernel->domain);
    return is_early || step->kind == STEP_CONTROL ? step->start : step->end;
}

/* A tensor from outside a loop lives through all of it; in a branch, only until its use. */
static void keep_alive(Plan *plan, Node *tensor, const Sequence *sequence, int until)
{
    for (; sequence != tensor->block->sequence; sequence = sequence->owner->sequence) {
        add_span(plan, tensor, sequence->start,
                 sequence->block->is_loop_body ? sequence->end : until);
        until = sequence->owner->start;
    }
    add_span(plan, tensor, birth(tensor), until);
}

static void find_spans(Plan *plan)
{
    FOR_EACH_STEP (step, plan) {
        FOR_EACH (Node, tensor, step->defines)
            add_span(plan, tensor, birth(tensor), step->end);
        FOR_EACH (Read, read, step->reads)
            if (read->tensor->note->step != step)
                keep_alive(plan, read->tensor, step->sequence, time_of(read));
    }
    FOR_EACH (Sequence, sequence, plan->sequences)
        FOR_EACH (Handover, handover, sequence->handovers) {
            keep_alive(plan, handover->tensor, sequence, sequence->end);
            if (handover->replaced)
                keep_alive(plan, handover->replaced, sequence, sequence->start);
        }
}

static int compare_spans(const void *a, const void *b)
{
    return (*(Span *const *)a)->first - (*(Span *const *)b)->first;
}

static void tidy_spans(List *spans)
{
    int kept = 0;
    list_sort(spans, compare_spans);
    FOR_EACH (Span, span, *spans) {
        Span *previous = kept ? spans->items[kept - 1] : NULL;
        if (!previous || span->first > previous->last + 1)
            spans->items[kept++] = span;
        else if (span->last > previous->last)
            previous->last = span->last;
    }
    spans->count = kept;
}

static bool overlap(const List *a, const List *b)
{
    for (int i = 0, j = 0; i < a->count && j < b->count;) {
        const Span *first = a->items[i], *second = b->items[j];
        if (first->last < second->first)
            i++;
        else if (second->last < first->first)
            j++;
        else
            return true;
    }
    return false;
}

static bool try_share(Plan *plan, Node *source, Node *target)
{
    Storage *a = storage_of(plan, source), *b = storage_of(plan, target);
    if (a == b)
        return true;
    bool are_buffers = a->kind == STORAGE_BUFFER && b->kind == STORAGE_BUFFER;
    bool are_fixed = !needs_allocation(plan, source) && !needs_allocation(plan, target) &&
                     !(is_external(a) && is_external(b)) && is_same_size(a, b);
    if (!(are_buffers || are_fixed) || !is_writable(plan, a) || overlap(&a->spans, &b->spans))
        return false;
    join(plan, a, b);
    tidy_spans(&storage_of(plan, source)->spans);
    return true;
}

/* Writing over an operand that dies here keeps less in the cache. */
static void reuse_operand(Plan *plan, const Step *step, Node *tensor)
{
    FOR_EACH (Read, read, step->reads) {
        const Storage *a = storage_of(plan, read->tensor), *b = storage_of(plan, tensor);
        if (read->load && read->tensor->note->step != step && a != b &&
            a->kind == STORAGE_SCRATCH && b->kind == STORAGE_SCRATCH && a->home == step->sequence &&
            b->home == a->home && try_share(plan, read->tensor, tensor))
            return;
    }
}

void share_storage(Plan *plan)
{
    number_timeline(plan->program->root->sequence, 0);
    find_spans(plan);
    FOR_EACH (Storage, storage, plan->storages)
        if (!storage->joined)
            tidy_spans(&storage->spans);
    /* Moves in the deepest blocks run most often, so they go first; and within one, the last. */
    for (int i = plan->sequences.count - 1; i >= 0; i--) {
        const List *steps = &((Sequence *)plan->sequences.items[i])->steps;
        for (int j = steps->count - 1; j >= 0; j--) {
            Step *step = steps->items[j];
            step->is_gone = step->moved && try_share(plan, step->moved->tensor, step->node);
        }
    }
    FOR_EACH_STEP (step, plan)
        FOR_EACH (Node, tensor, step->defines)
            if (step->kernel)
                reuse_operand(plan, step, tensor);
}
