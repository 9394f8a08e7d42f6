/* Puts each sequence in an order that respects its edges, and otherwise follows the script. */
#include "plan/plan.h"

/* Steps that cost nothing go as early as they can, so that they never hold up an update. */
static int urgency(const Step *step)
{
    bool is_free =
        step->kind == STEP_SCALAR || step->kind == STEP_CHECK || step->kind == STEP_COMMIT;
    return step->is_final ? 2 : !is_free;
}

static bool goes_before(const Step *a, const Step *b)
{
    if (urgency(a) != urgency(b))
        return urgency(a) < urgency(b);
    return a->order != b->order ? a->order < b->order : a->position < b->position;
}

static void heap_push(Context *context, List *heap, Step *step)
{
    int at = heap->count;
    list_push(context, heap, step);
    for (; at > 0 && goes_before(step, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = step;
}

static Step *heap_pop(List *heap)
{
    Step *first = heap->items[0], *last = heap->items[--heap->count];
    int at = 0;
    for (int child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && goes_before(heap->items[child + 1], heap->items[child]);
        if (!goes_before(heap->items[child], last))
            break;
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = last;
    return first;
}

static void schedule(Context *context, Sequence *sequence)
{
    List ready = {0}, ordered = {0};
    int count = 0;
    FOR_EACH (Step, step, sequence->steps) {
        step->position = step_index;
        step->waiting = step->predecessors.count;
        count += !step->is_gone;
        if (!step->is_gone && !step->waiting)
            heap_push(context, &ready, step);
    }
    while (ready.count) {
        Step *step = heap_pop(&ready);
        step->position = ordered.count;
        list_push(context, &ordered, step);
        FOR_EACH (Edge, edge, step->successors)
            if (--edge->to->waiting == 0)
                heap_push(context, &ready, edge->to);
    }
    if (ordered.count != count)
        decline(context, DECLINE_INTERNAL, "steps depend on one another");
    sequence->steps = ordered;
}

void schedule_steps(Plan *plan)
{
    FOR_EACH (Sequence, sequence, plan->sequences)
        schedule(plan->context, sequence);
}
