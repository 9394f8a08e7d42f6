/* Gives each storage its place. A loop or branch has a frame of its own within its parent's, so
 * that its code does not depend on where it is called from. */
#include "passes/plan.h"

enum { PAGE_BYTES = 4096 };

/* Something that needs `size` units from `first` to `last`. */
typedef struct {
    Span span;
    int64_t size, *place;
} Tenant;

static int compare_arrivals(const void *a, const void *b)
{
    const Tenant *first = *(Tenant *const *)a, *second = *(Tenant *const *)b;
    if (first->span.first != second->span.first)
        return first->span.first - second->span.first;
    return first->size != second->size ? (first->size < second->size) * 2 - 1
                                       : first->span.last - second->span.last;
}

/* Places the tenant in the tightest gap between `present`, which stays in order of place. */
static void admit(Context *context, List *present, Tenant *tenant)
{
    int kept = 0, best = -1;
    int64_t end = 0, best_gap = INT64_MAX;
    FOR_EACH (Tenant, other, *present) {
        if (other->span.last < tenant->span.first)
            continue;
        int64_t gap = *other->place - end;
        if (gap >= tenant->size && gap < best_gap) {
            best = kept;
            best_gap = gap;
            *tenant->place = end;
        }
        end = *other->place + other->size;
        present->items[kept++] = other;
    }
    if (best < 0) {
        best = kept;
        *tenant->place = end;
    }
    present->count = kept;
    list_push(context, present, tenant);
    for (int i = kept; i > best; i--)
        present->items[i] = present->items[i - 1];
    present->items[best] = tenant;
}

static int64_t pack_tenants(Context *context, List *tenants)
{
    List present = {0};
    int64_t total = 0;
    list_sort(tenants, compare_arrivals);
    FOR_EACH (Tenant, tenant, *tenants) {
        admit(context, &present, tenant);
        total = *tenant->place + tenant->size > total ? *tenant->place + tenant->size : total;
        if (total > (int64_t)1 << 48)
            decline(context, DECLINE_TOO_LARGE, "the program needs over 2^48 bytes");
    }
    return total;
}

static void add_tenant(Context *context, List *tenants, Tenant tenant)
{
    Tenant *added = NEW(context, Tenant, 1);
    *added = tenant;
    if (tenant.size)
        list_push(context, tenants, added);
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

/* A page at the end keeps a core's prefetching out of the next band's frame. */
static void place_loans(Step *loop)
{
    FOR_EACH (Loan, loan, loop->bands->loans) {
        loan->frame_offset = loop->frame_bytes;
        loop->frame_bytes += padded(loan->bytes);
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
        if (step->bands)
            place_loans(step);
        int copies = step->is_parallel ? plan->program->options.thread_count : 1;
        copies = step->bands ? step->bands->count : copies;
        Span span = {step->start, step->end};
        add_tenant(context, &frames,
                   (Tenant){span, copies * step->frame_bytes, &step->frame_offset});
        add_tenant(context, &buffers,
                   (Tenant){span, copies * step->buffer_count, &step->first_buffer});
    }
    FOR_EACH (Storage, storage, sequence->storages) {
        const List *spans = &storage->spans;
        Span span = {((Span *)spans->items[0])->first,
                     ((Span *)spans->items[spans->count - 1])->last};
        /* What dies as a step starts (an odd time) may be written over only point for point, which
         * is share_storage()'s to arrange. Here it lasts to the step's end. */
        span.last += span.last & 1;
        if (storage->kind == STORAGE_BUFFER)
            add_tenant(context, &buffers, (Tenant){span, 1, &storage->number});
        else
            add_tenant(context, &frames,
                       (Tenant){span, padded_bytes(storage->tensor), &storage->number});
    }
    int64_t own_bytes = pack_tenants(context, &frames),
            own_buffers = pack_tenants(context, &buffers);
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
