/* What the ops on images share. An image is [batch, height, width, channels]. */
#ifndef STEPFUSE_FRONTEND_OPS_IMAGE_IMAGES_H
#define STEPFUSE_FRONTEND_OPS_IMAGE_IMAGES_H

#include "frontend/ops/array/positions.h"
#include "frontend/ops/formulas.h"

enum { DOWN = 1, ACROSS = 2, CHANNELS = 3, IMAGE_RANK = 4 };

static inline Node *image_input(const TfOp *tf_op, int index)
{
    Node *image = input(tf_op, index);
    expect_rank(image, IMAGE_RANK);
    for (int axis = DOWN; axis < IMAGE_RANK; axis++)
        require(less(index_constant(tf_op->program, 0), image->shape.extents[axis]),
                "input image must be of non-zero size");
    return image;
}

/* The image's shape, with the height and width that an operand gives. */
static inline Shape resized_shape(const TfOp *tf_op, const Node *image, int index)
{
    Shape size = shape_input(tf_op, index), shape = image->shape;
    expect_rank(input(tf_op, index), 1);
    if (size.rank != 2)
        decline(tf_op->context, DECLINE_SHAPE, "a size is not a height and a width");
    for (int axis = DOWN; axis <= ACROSS; axis++) {
        shape.extents[axis] = size.extents[axis - DOWN];
        require(less(index_constant(tf_op->program, 0), shape.extents[axis]),
                "output dimensions must be positive");
    }
    require_countable(&shape);
    return shape;
}

/* 0, 1, 2, ... as float32, through int32, which converts in vectors. */
static inline Node *coordinates(Node *count, int axis, int rank)
{
    return cast(cast(iota(count, axis, rank), I32), F32);
}

/* A whole float32 coordinate as the nearest position inside the extent, even if it is NaN. */
static inline Node *nearest_inside(Node *coordinate, Node *extent)
{
    Node *last = cast(subtract(extent, like(extent, 1)), I32);
    return maximum(minimum(cast(coordinate, I32), last), like(last, 0));
}

static inline Node *interpolate(Node *low, Node *high, Node *share)
{
    return add(low, multiply(subtract(high, low), share));
}

#endif
