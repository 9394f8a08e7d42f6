/* The rewrites by which Grappler changes results. docs/numerics.md lists them. */
#ifndef STEPFUSE_FRONTEND_REWRITES_GRAPPLER_H
#define STEPFUSE_FRONTEND_REWRITES_GRAPPLER_H

#include "frontend/tf_op.h"

/* `kind` is STEPFUSE_FOLDING or STEPFUSE_FUSING. */
bool makes_rewrites(const Program *program, int kind);

/* The sum, difference, product or quotient of the op's two floating operands. */
Value *regrouped(const TfOp *tf_op, Op op);
/* The op's logarithm or difference as one op, or NULL. */
Node *fused_logarithm(const TfOp *tf_op);
Node *fused_difference(const TfOp *tf_op);

/* For a op that seeks the extremes of its first operand: if that is a monotonic function's result
 * which Grappler would move aside, a op like this one on the function's operand. */
bool skip_monotonic(const TfOp *tf_op, TfOp *skipping);
/* Applies the skipped function to the result of `skipping`. */
void apply_skipped(TfOp *tf_op, const TfOp *skipping);

#endif
