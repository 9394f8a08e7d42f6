/* A sparse tensor's indices. Any that lie outside its shape fail the call, and TensorFlow runs it.
 */
#ifndef STEPFUSE_FRONTEND_OPS_SPARSE_SPARSE_H
#define STEPFUSE_FRONTEND_OPS_SPARSE_SPARSE_H

#include "frontend/ops/array/positions.h"
#include "frontend/ops/sparse/runs.h"

typedef struct {
    Node *count;
    Shape shape;
    Node *columns[SF_MAX_RANK];
} Sparse;

Sparse sparse_of(Node *indices, Shape shape);
Sparse sparse_input(const TfOp *tf_op, int indices, int shape);
/* The operand, as one value for each index. */
Node *values_input(const TfOp *tf_op, int index, const Sparse *sparse);
/* The row-major position of each index. */
Node *sparse_places(const Sparse *sparse);
/* The same, if they are in order and none is repeated. */
Node *ordered_places(const Sparse *sparse);

#endif
