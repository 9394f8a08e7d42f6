/* Sorting, searching and selecting, for the families that build on them. */
#ifndef STEPFUSE_FRONTEND_OPS_ARRAY_ORDERS_H
#define STEPFUSE_FRONTEND_OPS_ARRAY_ORDERS_H

#include "frontend/tf_op.h"

/* For each element of a vector, the position of the first that equals it (orders.c). */
Node *first_equals(Node *vector);
/* How many of each row of `sorted` come before each of that row of `wanted` (orders.c). */
Node *search_rows(Node *sorted, Node *wanted, bool passes_equals);
/* The positions along the last axis of the first `count` in order. Ties keep theirs (orders.c). */
Node *leading_positions(Node *x, Node *count, bool is_descending);
/* The different elements of a vector, in order (selections.c). */
Node *sorted_uniques(Node *vector);
/* For each row-major position in a shape, a row with its index (selections.c). */
Node *indices_of_places(Node *places, const Shape *shape);
/* The row-major positions at which a mask holds, in order (selections.c). */
Node *true_positions(Node *mask);
/* The running total along an axis, by OP_ADD or OP_MULTIPLY, or OP_LOG for the logarithm of a sum
 * of exponentials (scans.c). */
Node *accumulate(Op combiner, Node *x, int axis);

/* vector[positions], which the caller knows to lie inside it. */
static inline Node *elements_at(Node *vector, Node *positions)
{
    return gather(vector, &positions, positions->shape);
}

/* Where TensorFlow's result for a NaN depends on how it loops, the call is left to it. */
static inline void require_numbers(Node *x)
{
    if (dtype_in(x->dtype, FLOATS))
        require(equal(x, x), "NaN has no place in an order");
}

#endif
