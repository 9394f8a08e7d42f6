/* Runs of elements that lie end to end, as the rows of a ragged tensor do. All are i64. */
#ifndef STEPFUSE_FRONTEND_OPS_SPARSE_RUNS_H
#define STEPFUSE_FRONTEND_OPS_SPARSE_RUNS_H

#include "frontend/ops/array/orders.h"

typedef struct {
    Node *splits;  /* where each run starts, and then where the last ends */
    Node *owners;  /* each element's run */
    Node *offsets; /* its place in that run */
} Runs;

static inline Node *all_but_last(Node *vector)
{
    Node *zero = like(size_of(vector), 0);
    return slice_axis(vector, 0, zero, maximum(subtract(size_of(vector), like(zero, 1)), zero));
}

static inline Node *all_but_first(Node *vector)
{
    return slice_axis(vector, 0, like(size_of(vector), 1), size_of(all_but_last(vector)));
}

/* `op` is OP_LESS or OP_LESS_EQUAL. */
static inline void require_rising(Node *vector, Op op, const char *message)
{
    require(binary(op, all_but_last(vector), all_but_first(vector)), message);
}

/* How many of `sorted` come before each of `wanted`. */
static inline Node *search_vector(Node *sorted, Node *wanted, bool passes_equals)
{
    return flatten(search_rows(expand(sorted, 0), expand(wanted, 0), passes_equals));
}

/* The caller knows that no length is negative, and that their sum does not overflow. */
static inline Runs runs_of(Node *lengths)
{
    Node *zero = like(lengths, 0), *ends = accumulate(OP_ADD, lengths, 0);
    Node *elements = iota(maximum(reduce_all(OP_ADD, lengths), zero), 0, 1);
    Node *splits = concatenate(NODES(expand(zero, 0), ends), 0);
    Node *owners = search_vector(ends, elements, true);
    return (Runs){splits, owners, subtract(elements, elements_at(splits, owners))};
}

#endif
