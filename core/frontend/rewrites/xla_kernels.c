/* Ops that XLA computes otherwise than TensorFlow's kernels do, at NaN, infinities and zero.
 *
 * Where XLA's answer depends on the device, the program fails and XLA replays the call. */
#include "frontend/ops/formulas.h"
#include "frontend/rewrites/xla.h"

static Node *where(Node *condition, Node *gradient)
{
    return choose(condition, conform(gradient, condition->shape), like(gradient, 0));
}

static Node *is_positive(Node *x)
{
    return less(like(x, 0), x);
}

BINARY_FORMULA(lower_relu_gradient, where(is_positive(y), x))
BINARY_FORMULA(lower_relu6_gradient, where(both(is_positive(y), less(y, like(y, 6))), x))
BINARY_FORMULA(lower_sqrt_gradient, divide(multiply(conform(y, x->shape), like(x, 0.5)), x))
BINARY_FORMULA(lower_rsqrt_gradient,
               multiply(multiply(square(x), x), multiply(conform(y, x->shape), like(x, -0.5))))
BINARY_FORMULA(lower_reciprocal_gradient,
               multiply(unary(OP_NEGATE, conform(y, x->shape)), square(x)))

/* The variant has a bit for each operand that must not be NaN. */
static void lower_without_nan(TfOp *tf_op)
{
    for (int mask = tf_op->variant, i = 0; mask; mask >>= 1, i++)
        if (mask & 1)
            required_ordered(input(tf_op, i));
    lower_as_usual(tf_op);
}

static void lower_finite(TfOp *tf_op)
{
    if (dtype_in(input(tf_op, 0)->dtype, FLOATS))
        required_finite(input(tf_op, 0));
    lower_as_usual(tf_op);
}

/* At zero, XLA takes the slope from below. */
static void lower_exponential_unit_gradient(TfOp *tf_op)
{
    Node *result = required_ordered(input(tf_op, 1));
    if (IS_ONE_OF(tf_op->node, "SeluGrad"))
        require(not_equal(result, like(result, 0)), "a SELU's result is zero");
    lower_as_usual(tf_op);
}

/* XLA saturates, and makes zero of NaN. */
static void lower_cast(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Dtype dtype = dtype_attribute(tf_op, "DstT", DTYPE_COUNT);
    if (dtype_in(x->dtype, FLOATS) && dtype_in(dtype, INTEGERS))
        require_castable(x, dtype);
    lower_as_usual(tf_op);
    if (x->dtype == BOOL)
        tf_op->outputs[0]->origin->op = OP_CAST;
}

static void lower_other_formula(TfOp *tf_op)
{
    decline(tf_op->context, DECLINE_OP, "XLA has its own approximation of %s", tf_op->node->op);
}

const Rule xla_kernel_rules[] = {
    {"ArgMax", lower_without_nan, 1},
    {"ArgMin", lower_without_nan, 1},
    {"Cast", lower_cast},
    {"ClipByValue", lower_without_nan, 1},
    {"CumulativeLogsumexp", lower_finite},
    {"EluGrad", lower_exponential_unit_gradient},
    {"Erfinv", lower_other_formula},
    {"Igamma", lower_other_formula},
    {"IgammaGradA", lower_other_formula},
    {"Igammac", lower_other_formula},
    {"InvGrad", lower_reciprocal_gradient},
    {"Max", lower_without_nan, 1},
    {"MaxPool", lower_finite},
    {"MaxPoolV2", lower_finite},
    {"Maximum", lower_without_nan, 3},
    {"Min", lower_without_nan, 1},
    {"Minimum", lower_without_nan, 3},
    {"Ndtri", lower_other_formula},
    {"Polygamma", lower_other_formula},
    {"RandomGammaGrad", lower_other_formula},
    {"ReciprocalGrad", lower_reciprocal_gradient},
    {"Relu6", lower_without_nan, 1},
    {"Relu6Grad", lower_relu6_gradient},
    {"ReluGrad", lower_relu_gradient},
    {"RsqrtGrad", lower_rsqrt_gradient},
    {"SeluGrad", lower_exponential_unit_gradient},
    {"SoftmaxCrossEntropyWithLogits", lower_finite},
    {"SqrtGrad", lower_sqrt_gradient},
    {"UnsortedSegmentMax", lower_finite},
    {"UnsortedSegmentMin", lower_finite},
    {"Zeta", lower_other_formula},
    {0},
};
