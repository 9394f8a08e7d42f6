/* Gives each storage its place. A loop or branch has a frame of its own within its parent's, so
 * that its code does not depend on where it is called from. */
#include "plan/plan.h"

enum { PAGE_BYTES = 4096 };

/* Something that needs `size` units from `first` to `last`. */
typedef struct {
    Span span;
    int64_t size, *place;
} Allocation;

static int compare_arrivals(const void *a, const void *b)
{
    const Allocation *first = *(Allocation *const *)a, *second = *(Allocation *const *)b;
    if (first->span.first != second->span.first)
        return first->span.first - second->span.first;
    return first->size != second->size ? (first->size < second->size) * 2 - 1
                                       : first->span.last - second->span.last;
}

/* Places the tenant in the tightest gap between `present`, which stays in order of place. */
static void admit(Context *context, List *present, Allocation *allocation)
{
    int kept = 0, best = -1;
    int64_t end = 0, best_gap = INT64_MAX;
    FOR_EACH (Allocation, other, *present) {
        if (other->span.last < allocation->span.first)
            continue;
        int64_t gap = *other->place - end;
        if (gap >= allocation->size && gap < best_gap) {
            best = kept;
            best_gap = gap;
            *allocation->place = end;
        }
        end = *other->place + other->size;
        present->items[kept++] = other;
    }
    if (best < 0) {
        best = kept;
        *allocation->place = end;
    }
    present->count = kept;
    list_push(context, present, allocation);
    for (int i = kept; i > best; i--)
        present->items[i] = present->items[i - 1];
    present->items[best] = allocation;
}

static int64_t pack_allocations(Context *context, List *allocations)
{
    List present = {0};
    int64_t total = 0;
    list_sort(allocations, compare_arrivals);
    FOR_EACH (Allocation, allocation, *allocations) {
        admit(context, &present, allocation);
        total = *allocation->place + allocation->size > total
                    ? *allocation->place + allocation->size
                    : total;
        if (total > (int64_t)1 << 48)
            decline(context, DECLINE_TOO_LARGE, "the program needs over 2^48 bytes");
    }
    return total;
}

static void add_allocation(Context *context, List *allocations, Allocation allocation)
{
    Allocation *added = NEW(context, Allocation, 1);
    *added = allocation;
    if (allocation.size)
        list_push(context, allocations, added);
}

/* Large tensors are often multiples of a page: a few more lines spread them over the cache's sets.
 */
static int64_t padded(int64_t bytes)
{
    return ((bytes + SF_ALIGNMENT - 1) & -SF_ALIGNMENT) +
           (bytes >= PAGE_BYTES ? 5 * SF_ALIGNMENT : 0);
}

static int64_t padded_bytes(const Node *tensor)
{
    return padded(static_size(&tensor->shape) * dtype_info[tensor->dtype].bytes);
}

/* A page at the end keeps a core's prefetching out of the next partition's frame. */
static void place_private_copies(Step *loop)
{
    FOR_EACH (PrivateCopy, copy, loop->partitions->private_copies) {
        copy->frame_offset = loop->frame_bytes;
        loop->frame_bytes += padded(copy->bytes);
    }
    loop->frame_bytes += PAGE_BYTES;
}

static void pack_sequence(Plan *plan, const Sequence *sequence, int64_t *bytes,
                          int64_t *buffer_count)
{
    Context *context = plan->context;
    List frames = {0}, buffers = {0};
    FOR_EACH (Step, step, sequence->steps) {
        if (step->kind != STEP_CONTROL)
            continue;
        FOR_EACH (Block, body, step->node->bodies)
            pack_sequence(plan, body->sequence, &step->frame_bytes, &step->buffer_count);
        if (step->partitions)
            place_private_copies(step);
        int copies = step->is_parallel ? step->share_count : 1;
        copies = step->partitions ? step->partitions->count : copies;
        Span span = {step->start, step->end};
        add_allocation(context, &frames,
                       (Allocation){span, copies * step->frame_bytes, &step->frame_offset});
        add_allocation(context, &buffers,
                       (Allocation){span, copies * step->buffer_count, &step->first_buffer});
    }
    FOR_EACH (Storage, storage, sequence->storages) {
        const List *spans = &storage->spans;
        Span span = {((Span *)spans->items[0])->first,
                     ((Span *)spans->items[spans->count - 1])->last};
        /* What dies as a step starts (an odd time) may be written over only point for point, which
         * is share_storage()'s to arrange. Here it lasts to the step's end. */
        span.last += span.last & 1;
        if (storage->kind == STORAGE_BUFFER)
            add_allocation(context, &buffers, (Allocation){span, 1, &storage->number});
        else
            add_allocation(context, &frames,
                           (Allocation){span, padded_bytes(storage->tensor), &storage->number});
    }
    int64_t own_bytes = pack_allocations(context, &frames),
            own_buffers = pack_allocations(context, &buffers);
    *bytes = own_bytes > *bytes ? own_bytes : *bytes;
    *buffer_count = own_buffers > *buffer_count ? own_buffers : *buffer_count;
}

void pack_memory(Plan *plan)
{
    FOR_EACH (Storage, storage, plan->storages)
        if (!storage->joined && storage->spans.count &&
            (storage->kind == STORAGE_SCRATCH || storage->kind == STORAGE_BUFFER))
            list_push(plan->context, &storage->home->storages, storage);
    pack_sequence(plan, plan->program->root->sequence, &plan->frame_bytes, &plan->buffer_count);
}
