/* The types that the IR lacks, and holds in its own.
 *
 * A float16 or a bfloat16 is a float32 that has been rounded. A string or a table is an i64
 * address, as runtime/abi.h says, which only TensorFlow's kernels look behind. */
#ifndef STEPFUSE_FRONTEND_ENCODINGS_H
#define STEPFUSE_FRONTEND_ENCODINGS_H

#include "frontend/tf_op.h"

/* TensorFlow's DataType numbers. */
enum { STRING_DTYPE = 7, BFLOAT16_DTYPE = 14, FLOAT16_DTYPE = 19, RESOURCE_DTYPE = 20 };

/* The primitive that rounds to that type, or OP_NONE. */
Op rounding_of(int64_t tensorflow_dtype);
/* The bits after the point, in one of the two 16-bit types. */
static inline int fraction_places(int64_t tensorflow_dtype)
{
    return tensorflow_dtype == FLOAT16_DTYPE ? 10 : 7;
}
/* The dtype of its elements in memory, outside a program. */
Dtype stored_dtype(Context *context, int64_t tensorflow_dtype);
/* From the elements as they are stored to the values that stand for them, and back. */
Node *decoded(Node *stored, int64_t tensorflow_dtype);
Node *encoded(Node *value, int64_t tensorflow_dtype);
/* One stored 16-bit float. */
double decoded_number(uint16_t bits, int64_t tensorflow_dtype);

/* Lowers an op that takes or gives such types, by a rule that knows nothing of them. Declines one
 * whose rule would not give TensorFlow's result. */
void lower_encoded(TfOp *tf_op, const Rule *rule);

#endif
