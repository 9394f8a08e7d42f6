/* A complex tensor is two real ones, and exists only inside a program. */
#ifndef STEPFUSE_FRONTEND_OPS_MATH_COMPLEX_H
#define STEPFUSE_FRONTEND_OPS_MATH_COMPLEX_H

#include "frontend/ops/formulas.h"

typedef struct {
    Node *real, *imaginary;
} Complex;

Complex complex_input(const TfOp *tf_op, int index);
/* The parts are broadcast to one shape. */
void output_complex(TfOp *tf_op, int index, Complex z);
/* The type of the parts of a complex DataType, or DTYPE_COUNT for any other. */
Dtype part_dtype(int64_t tensorflow_number);

static inline Complex conjugate(Complex z)
{
    return (Complex){z.real, unary(OP_NEGATE, z.imaginary)};
}

static inline Complex finite_parts(Complex z)
{
    return (Complex){required_finite(z.real), required_finite(z.imaginary)};
}

#endif
