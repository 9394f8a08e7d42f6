/* An op that we lack becomes a call out to TensorFlow's kernel, from inside the program. */
#ifndef STEPFUSE_FRONTEND_CALL_OUTS_H
#define STEPFUSE_FRONTEND_CALL_OUTS_H

#include "frontend/tf_op.h"

/* Returns false if the host has no kernel that may stand in for the op. */
bool lower_call_out(TfOp *tf_op);

#endif
