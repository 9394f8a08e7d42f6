/* Elementwise arithmetic on complex numbers, and the ways into and out of them. */
#include "frontend/ops/math/complex.h"

enum { COMPLEX64 = 8, COMPLEX128 = 18 };

Complex complex_input(const TfOp *tf_op, int index)
{
    void **parts = input_of_kind(tf_op, index, VALUE_COMPLEX)->parts.items;
    return (Complex){((Value *)parts[0])->node, ((Value *)parts[1])->node};
}

void output_complex(TfOp *tf_op, int index, Complex z)
{
    check_same_dtype(z.real, z.imaginary);
    if (!dtype_in(z.real->dtype, FLOATS))
        decline(tf_op->context, DECLINE_DTYPE, "a complex number of integers");
    Shape shape = broadcast_shapes(&z.real->shape, &z.imaginary->shape);
    Value *value = value_new(tf_op->context, (Value){.kind = VALUE_COMPLEX});
    list_push(tf_op->context, &value->parts, tensor_value(broadcast_to(z.real, shape)));
    list_push(tf_op->context, &value->parts, tensor_value(broadcast_to(z.imaginary, shape)));
    output_value(tf_op, index, value);
}

Dtype part_dtype(int64_t tensorflow_number)
{
    return tensorflow_number == COMPLEX64    ? F32
           : tensorflow_number == COMPLEX128 ? F64
                                             : DTYPE_COUNT;
}

#define COMPLEX_FORMULA(name, ...)                                                                 \
    static void name(TfOp *tf_op)                                                                  \
    {                                                                                              \
        Complex z = complex_input(tf_op, 0);                                                       \
        output_complex(tf_op, 0, __VA_ARGS__);                                                     \
    }

static Complex product(Complex a, Complex b)
{
    return (Complex){subtract(multiply(a.real, b.real), multiply(a.imaginary, b.imaginary)),
                     add(multiply(a.real, b.imaginary), multiply(a.imaginary, b.real))};
}

static Complex divided(Complex z, Node *divisor)
{
    return (Complex){divide(z.real, divisor), divide(z.imaginary, divisor)};
}

/* Dividing by this first keeps squares from overflowing or vanishing. */
static Node *larger_part(Complex z)
{
    return maximum(unary(OP_MAGNITUDE, z.real), unary(OP_MAGNITUDE, z.imaginary));
}

static Node *squared_size(Complex z)
{
    return add(square(z.real), square(z.imaginary));
}

static Complex quotient(Complex a, Complex b)
{
    Node *scale = larger_part(b);
    b = divided(b, scale);
    return divided(product(a, conjugate(b)), multiply(squared_size(b), scale));
}

static Complex quotient_or_zero(Complex a, Complex b)
{
    Complex z = quotient(a, b);
    Node *zero = like(z.real, 0), *is_zero = equal(larger_part(b), zero);
    return (Complex){choose(is_zero, zero, z.real), choose(is_zero, zero, z.imaginary)};
}

static Complex exponential(Complex z)
{
    Node *size = unary(OP_EXP, z.real);
    return (Complex){multiply(size, unary(OP_COS, z.imaginary)),
                     multiply(size, unary(OP_SIN, z.imaginary))};
}

static Complex real_like(Complex model, double value)
{
    return (Complex){broadcast_to(like(model.real, value), model.real->shape), like(model.real, 0)};
}

COMPLEX_FORMULA(lower_conjugate, conjugate(z))
COMPLEX_FORMULA(lower_ones, real_like(z, 1))
COMPLEX_FORMULA(lower_multiply, product(z, complex_input(tf_op, 1)))
COMPLEX_FORMULA(lower_square, product(z, z))
COMPLEX_FORMULA(lower_divide, finite_parts(quotient(z, complex_input(tf_op, 1))))
COMPLEX_FORMULA(lower_divide_no_nan, finite_parts(quotient_or_zero(z, complex_input(tf_op, 1))))
COMPLEX_FORMULA(lower_exponential, finite_parts(exponential(z)))

static void lower_size(TfOp *tf_op)
{
    Complex z = finite_parts(complex_input(tf_op, 0));
    Node *scale = larger_part(z), *size = unary(OP_SQRT, squared_size(divided(z, scale)));
    output(tf_op, 0, choose(equal(scale, like(scale, 0)), scale, multiply(size, scale)));
}

static void lower_part(TfOp *tf_op)
{
    Complex z = complex_input(tf_op, 0);
    output(tf_op, 0, tf_op->variant ? z.imaginary : z.real);
}

static void lower_join(TfOp *tf_op)
{
    output_complex(tf_op, 0, (Complex){input(tf_op, 0), input(tf_op, 1)});
}

static void lower_cast(TfOp *tf_op)
{
    Complex z = input_value(tf_op, 0)->kind == VALUE_COMPLEX
                    ? complex_input(tf_op, 0)
                    : (Complex){input(tf_op, 0), like(input(tf_op, 0), 0)};
    Dtype part = part_dtype(int_attribute(tf_op, "DstT", 0));
    Dtype dtype = part == DTYPE_COUNT ? dtype_attribute(tf_op, "DstT", DTYPE_COUNT) : part;
    if (!dtype_in(dtype, FLOATS) || int_attribute(tf_op, "Truncate", false))
        decline(tf_op->context, DECLINE_DTYPE, "a cast that truncates complex numbers");
    if (part == DTYPE_COUNT)
        output(tf_op, 0, cast(z.real, dtype));
    else
        output_complex(tf_op, 0, (Complex){cast(z.real, dtype), cast(z.imaginary, dtype)});
}

static void lower_constant(TfOp *tf_op)
{
    const Attribute *tensor = attribute(tf_op, "value", ATTRIBUTE_TENSOR);
    Dtype dtype = part_dtype(tensor->dtype);
    if (dtype == DTYPE_COUNT)
        decline(tf_op->context, DECLINE_MALFORMED, "a constant is not complex");
    output_complex(tf_op, 0,
                   (Complex){listed_tensor(tf_op, tensor, dtype, 0, 2),
                             listed_tensor(tf_op, tensor, dtype, 1, 2)});
}

const Rule complex_rules[] = {
    {"Complex", lower_join},
    {"ComplexAbs", lower_size},
    {"Imag", lower_part, 1},
    {"Real", lower_part, 0},
    {COMPLEX_FORM "Cast", lower_cast},
    {COMPLEX_FORM "Conj", lower_conjugate},
    {COMPLEX_FORM "Const", lower_constant},
    {COMPLEX_FORM "DivNoNan", lower_divide_no_nan},
    {COMPLEX_FORM "Exp", lower_exponential},
    {COMPLEX_FORM "Mul", lower_multiply},
    {COMPLEX_FORM "OnesLike", lower_ones},
    {COMPLEX_FORM "RealDiv", lower_divide},
    {COMPLEX_FORM "Square", lower_square},
    {0},
};
