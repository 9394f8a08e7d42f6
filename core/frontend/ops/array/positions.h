/* What gathers and scatters share: turning tensors of indices into positions. */
#ifndef STEPFUSE_FRONTEND_OPS_ARRAY_POSITIONS_H
#define STEPFUSE_FRONTEND_OPS_ARRAY_POSITIONS_H

#include "frontend/tf_op.h"

/* Appends axes of extent 1 up to the rank. */
static inline Node *with_rank(Node *x, int rank)
{
    while (x->shape.rank < rank)
        x = expand(x, x->shape.rank);
    return x;
}

/* Fills in the positions that the rows of `indices` address in `tensor`, as in GatherNd, and checks
 * their bounds. Returns the shape of the addressed elements. */
static inline Shape addressed_positions(const Node *tensor, Node *indices, Node **positions)
{
    int last = indices->shape.rank - 1;
    int64_t depth = last < 0 ? -1 : constant_of(indices->shape.extents[last]);
    if (depth < 0 || depth > tensor->shape.rank)
        decline(context_of(tensor), DECLINE_SHAPE, "indices do not fit their tensor");
    Shape shape = {0};
    shape_extend(&shape, &indices->shape, 0, last);
    shape_extend(&shape, &tensor->shape, (int)depth, tensor->shape.rank);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        Node *extent = tensor->shape.extents[axis];
        if (axis >= depth) {
            positions[axis] = iota(extent, last + axis - (int)depth, shape.rank);
            continue;
        }
        Node *column = take(indices, last, like(extent, axis));
        require_within(column, extent, "indices");
        positions[axis] = with_rank(column, shape.rank);
    }
    return shape;
}

#endif
