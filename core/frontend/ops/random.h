/* What TensorFlow's random ops share with XLA's forms of them. */
#ifndef STEPFUSE_FRONTEND_OPS_RANDOM_H
#define STEPFUSE_FRONTEND_OPS_RANDOM_H

#include "frontend/tf_op.h"

/* Where an op's stream comes from. The value is the number of operands that say so. */
typedef enum { STATEFUL = 0, SEEDED = 1, KEYED = 3 } StreamSource;

typedef struct {
    Node *key, *low, *high;
} Stream;

/* What an op whose first operand is a shape is asked for. */
typedef struct {
    Shape shape;
    Node *count;
    Stream stream;
} Draws;

Draws take_draws(const TfOp *tf_op, Shape shape);
/* Unsigned words as wide as `dtype`. */
Node *random_words(const Draws *draws, Dtype dtype);
/* The dtype in the attribute `name`, which must be among `dtypes` and 32 bits wide or more. */
Dtype result_dtype(const TfOp *tf_op, const char *name, int dtypes);

#endif
