/* The edges between one sequence's steps. Positions stay a topological order as edges are added and
 * steps merged (Pearce and Kelly's method), so each search is confined to the steps between two. */
#include <stdlib.h>

#include "plan/plan.h"

Step *enclosing_step(Step *step, const Sequence *sequence)
{
    while (step && step->sequence != sequence)
        step = step->sequence->owner;
    return step;
}

void add_edge(Context *context, Edge edge)
{
    Edge *added = NEW(context, Edge, 1);
    *added = edge;
    list_push(context, &edge.from->successors, added);
    list_push(context, &edge.to->predecessors, added);
}

static int compare_positions(const void *a, const void *b)
{
    return (*(Step *const *)a)->position - (*(Step *const *)b)->position;
}

static int compare_integers(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Lists `start` and what it reaches short of `bound`, forward or backward. Returns false if a path
 * reaches `bound` itself; an edge straight there counts only if `counts_direct`. */
static bool search(Plan *plan, Step *start, const Step *bound, bool counts_direct, List *found)
{
    bool is_forward = start->position < bound->position;
    found->count = 0;
    start->visit = ++plan->visit;
    list_push(plan->context, found, start);
    FOR_EACH (Step, step, *found)
        FOR_EACH (Edge, edge, is_forward ? step->successors : step->predecessors) {
            Step *next = is_forward ? edge->to : edge->from;
            if (next == bound && (step != start || counts_direct))
                return false;
            if (next != bound && next->visit != plan->visit &&
                (next->position < bound->position) == is_forward) {
                next->visit = plan->visit;
                list_push(plan->context, found, next);
            }
        }
    return true;
}

/* Puts `late` and its ancestors before `early` and its descendants, in the positions they held. */
static bool reorder(Plan *plan, Step *early, Step *late, bool counts_direct)
{
    List *after = &plan->searched[0], *before = &plan->searched[1];
    if (!search(plan, late, early, counts_direct, before) ||
        !search(plan, early, late, counts_direct, after))
        return false;
    list_sort(before, compare_positions);
    list_sort(after, compare_positions);
    list_extend(plan->context, before, after);
    if (before->count > plan->position_capacity) {
        plan->position_capacity = 2 * before->count;
        plan->positions = NEW(plan->context, int, plan->position_capacity);
    }
    FOR_EACH (Step, step, *before)
        plan->positions[step_index] = step->position;
    qsort(plan->positions, (size_t)before->count, sizeof(int), compare_integers);
    FOR_EACH (Step, step, *before)
        step->position = plan->positions[step_index];
    return true;
}

bool try_edge(Plan *plan, Edge edge)
{
    if (edge.from->position > edge.to->position && !reorder(plan, edge.to, edge.from, true))
        return false;
    add_edge(plan->context, edge);
    return true;
}

/* Leaves in `edges` those of both lists that join the merged step to a third. */
static void merge_edges(Context *context, List *edges, const List *more)
{
    list_extend(context, edges, more);
    int kept = 0;
    FOR_EACH (Edge, edge, *edges)
        if (edge->from != edge->to)
            edges->items[kept++] = edge;
    edges->count = kept;
}

bool try_contract(Plan *plan, Step *first, Step *second)
{
    bool is_in_order = first->position < second->position;
    if (!reorder(plan, is_in_order ? first : second, is_in_order ? second : first, false))
        return false;
    FOR_EACH (Edge, edge, second->predecessors)
        edge->to = first;
    FOR_EACH (Edge, edge, second->successors)
        edge->from = first;
    merge_edges(plan->context, &first->predecessors, &second->predecessors);
    merge_edges(plan->context, &first->successors, &second->successors);
    return true;
}
