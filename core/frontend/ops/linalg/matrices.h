/* What the ops on matrices share. A matrix is the last two axes of a tensor. */
#ifndef STEPFUSE_FRONTEND_OPS_LINALG_MATRICES_H
#define STEPFUSE_FRONTEND_OPS_LINALG_MATRICES_H

#include "frontend/tf_op.h"

static inline Node *matrices_input(const TfOp *tf_op, int index)
{
    Node *x = input(tf_op, index);
    if (x->shape.rank < 2)
        decline(tf_op->context, DECLINE_SHAPE, "a matrix has fewer than two axes");
    return x;
}

static inline Node *rows_of(const Node *x)
{
    return x->shape.extents[x->shape.rank - 2];
}

static inline Node *columns_of(const Node *x)
{
    return x->shape.extents[x->shape.rank - 1];
}

/* The axes before the matrices. */
static inline Shape batch_of(const Node *x)
{
    Shape batch = x->shape;
    batch.rank -= 2;
    return batch;
}

static inline Shape matrices_shape(Shape batch, Node *rows, Node *columns)
{
    shape_append(&batch, rows);
    shape_append(&batch, columns);
    return batch;
}

static inline Node *transposed_if(const TfOp *tf_op, const char *attribute_name, Node *x)
{
    return int_attribute(tf_op, attribute_name, false) ? transposed(x) : x;
}

/* How far each place of a matrix is above the main diagonal. */
static inline Node *diagonal_numbers(Node *rows, Node *columns)
{
    return subtract(iota(columns, 1, 2), iota(rows, 0, 2));
}

/* The diagonal that is `number` above the main one, which must exist (diagonals.c). */
Node *diagonal_of(Node *x, int64_t number);

#endif
