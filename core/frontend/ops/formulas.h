/* Small formulas that several families use. */
#ifndef STEPFUSE_FRONTEND_OPS_FORMULAS_H
#define STEPFUSE_FRONTEND_OPS_FORMULAS_H

#include <math.h>

#include "frontend/tf_op.h"

static inline Node *square(Node *x)
{
    return multiply(x, x);
}

static inline Node *reciprocal(Node *x)
{
    return divide(like(x, 1), x);
}

static inline Node *clamp(Node *x, Node *lowest, Node *highest)
{
    return minimum(maximum(x, lowest), highest);
}

static inline Node *magnitude(Node *x)
{
    return dtype_in(x->dtype, FLOATS) ? unary(OP_MAGNITUDE, x) : maximum(x, unary(OP_NEGATE, x));
}

static inline Node *sign(Node *x)
{
    Node *zero = like(x, 0);
    Node *otherwise = dtype_in(x->dtype, FLOATS) ? choose(equal(x, x), zero, x) : zero;
    return choose(less(zero, x), like(x, 1), choose(less(x, zero), like(x, -1), otherwise));
}

/* Halves go away from zero. */
static inline Node *round_away(Node *x)
{
    Node *size = unary(OP_MAGNITUDE, x), *whole = unary(OP_FLOOR, size);
    whole = add(whole, cast(less_equal(like(x, 0.5), subtract(size, whole)), x->dtype));
    return choose(less(x, like(x, 0)), unary(OP_NEGATE, whole), whole);
}

static inline Node *infinity_like(const Node *x)
{
    return identity_of(program_of(x), OP_MINIMUM, x->dtype);
}

static inline Node *is_finite(Node *x)
{
    return less(unary(OP_MAGNITUDE, x), infinity_like(x));
}

/* For ops whose TensorFlow kernel makes of NaN and infinities what no formula does. The replay
 * then gives its answer. */
static inline Node *required_finite(Node *x)
{
    require(is_finite(x), "an operand is NaN or infinite");
    return x;
}

static inline Node *required_ordered(Node *x)
{
    if (dtype_in(x->dtype, FLOATS))
        require(equal(x, x), "an operand is NaN");
    return x;
}

/* What a cast makes of a float that the integer type cannot hold depends on who compiled it. */
static inline void require_castable(Node *x, Dtype dtype)
{
    int bits = 8 * dtype_info[dtype].bytes - dtype_in(dtype, SIGNED);
    Node *end = like(x, ldexp(1, bits));
    Node *is_above =
        dtype_in(dtype, SIGNED) ? less_equal(unary(OP_NEGATE, end), x) : less(like(x, -1), x);
    require(both(is_above, less(x, end)), "a float is outside the range of its cast");
}

/* The C library reads the bits of a denormal, which comparisons and products take for zero. A
 * newer Clang would drop a test for equality with zero, as changing nothing. */
static inline Node *flushed(Node *x)
{
    Node *least = like(x, x->dtype == F64 ? 0x1p-1022 : 0x1p-126);
    return choose(less(unary(OP_MAGNITUDE, x), least), multiply(x, like(x, 0)), x);
}

static inline Node *flushed_binary(Op op, Node *x, Node *y)
{
    return binary(op, flushed(x), flushed(y));
}

static inline Node *reverse_axis(Node *x, int axis)
{
    Box box = whole_box(x);
    box.steps[axis] = index_constant(program_of(x), -1);
    box.starts[axis] = add(box.shape.extents[axis], box.steps[axis]);
    return slice(x, &box);
}

/* Of a pair of routines, the one for the dtype of `model`. */
static inline Routine real_routine(Routine for_float32, const Node *model)
{
    if (!dtype_in(model->dtype, FLOATS))
        decline(context_of(model), DECLINE_DTYPE, "no %s form", dtype_info[model->dtype].name);
    return (Routine)(for_float32 + (model->dtype == F64));
}

/* NUMBERS_OF(1, 2, 3) stands for an array of doubles and its length. */
#define NUMBERS_OF(...)                                                                            \
    (const double[]){__VA_ARGS__}, (int)(sizeof((double[]){__VA_ARGS__}) / sizeof(double))

/* The highest power's coefficient comes first. */
static inline Node *polynomial(Node *x, const double *coefficients, int count)
{
    Node *sum = like(x, coefficients[0]);
    for (int i = 1; i < count; i++)
        sum = add(multiply(sum, x), like(x, coefficients[i]));
    return sum;
}

#endif
