/* What differs in a function that XLA would compile. docs/numerics.md lists it. */
#ifndef STEPFUSE_FRONTEND_REWRITES_XLA_H
#define STEPFUSE_FRONTEND_REWRITES_XLA_H

#include "frontend/tf_op.h"

/* Rows that take the place of an op's usual one: the rewrites of XLA's algebraic simplifier
 * (xla_algebra.c), the ops whose XLA kernel has other edge cases (xla_kernels.c), and those that
 * make other numbers of the same random bits (xla_random.c). */
extern const Rule xla_algebra_rules[], xla_kernel_rules[], xla_random_rules[];

/* Lowers the op as it would be lowered outside XLA. */
static inline void lower_as_usual(TfOp *tf_op)
{
    tf_op->variant = tf_op->node->rule->variant;
    tf_op->node->rule->lower(tf_op);
}

#endif
