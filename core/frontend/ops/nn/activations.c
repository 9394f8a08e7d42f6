/* Activations, biases, softmax and the cross-entropies, with their gradients. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "frontend/tf_op.h"

static const double SELU_SCALE = 1.0507009873554804934193349852946;
static const double SELU_SCALE_ALPHA = 1.7580993408473768599402175208123;

static Node *is_positive(Node *x)
{
    return less(like(x, 0), x);
}

static Node *is_negative(Node *x)
{
    return less(x, like(x, 0));
}

/* A product and not a choice, so that a NaN gradient stays one. */
static Node *masked(Node *gradient, Node *mask)
{
    return multiply(conform(gradient, mask->shape), cast(mask, gradient->dtype));
}

static Node *leaky(const TfOp *tf_op, Node *tested, Node *value)
{
    Node *slope = like(value, float_attribute(tf_op, "alpha", 0.2F));
    return choose(is_positive(tested), value, multiply(value, slope));
}

static Node *exp_minus_one(Node *x)
{
    return subtract(unary(OP_EXP, x), like(x, 1));
}

static Node *softplus(Node *x)
{
    double threshold = log(x->dtype == F32 ? FLT_EPSILON : DBL_EPSILON) + 2;
    Node *power = unary(OP_EXP, x);
    return choose(less(like(x, -threshold), x), x,
                  choose(less(x, like(x, threshold)), power, unary(OP_LOG1P, power)));
}

static Node *softsign_divisor(Node *x)
{
    return add(unary(OP_MAGNITUDE, x), like(x, 1));
}

UNARY_FORMULA(lower_squashing, unary((Op)tf_op->variant, x))
UNARY_FORMULA(lower_relu, maximum(x, like(x, 0)))
UNARY_FORMULA(lower_relu6, minimum(maximum(x, like(x, 0)), like(x, 6)))
UNARY_FORMULA(lower_leaky_relu, leaky(tf_op, x, x))
UNARY_FORMULA(lower_elu, choose(is_negative(x), exp_minus_one(x), x))
UNARY_FORMULA(lower_selu,
              choose(is_negative(x), multiply(like(x, SELU_SCALE_ALPHA), exp_minus_one(x)),
                     multiply(like(x, SELU_SCALE), x)))
UNARY_FORMULA(lower_softplus, softplus(x))
UNARY_FORMULA(lower_softsign, divide(x, softsign_divisor(x)))
BINARY_FORMULA(lower_relu_gradient, masked(x, is_positive(y)))
BINARY_FORMULA(lower_relu6_gradient, masked(x, both(is_positive(y), less(y, like(y, 6)))))
BINARY_FORMULA(lower_leaky_relu_gradient, leaky(tf_op, y, conform(x, y->shape)))
BINARY_FORMULA(lower_elu_gradient,
               choose(is_negative(y), multiply(add(y, like(y, 1)), x), conform(x, y->shape)))
BINARY_FORMULA(lower_selu_gradient,
               multiply(conform(x, y->shape),
                        choose(is_negative(y), add(y, like(y, SELU_SCALE_ALPHA)),
                               like(y, SELU_SCALE))))
BINARY_FORMULA(lower_softplus_gradient,
               divide(conform(x, y->shape), add(unary(OP_EXP, unary(OP_NEGATE, y)), like(y, 1))))
BINARY_FORMULA(lower_softsign_gradient,
               divide(conform(x, y->shape), multiply(softsign_divisor(y), softsign_divisor(y))))
BINARY_FORMULA(lower_sigmoid_gradient,
               multiply(conform(y, x->shape), multiply(x, subtract(like(x, 1), x))))
BINARY_FORMULA(lower_tanh_gradient,
               multiply(conform(y, x->shape), subtract(like(x, 1), multiply(x, x))))

static void lower_sigmoid(TfOp *tf_op)
{
    if (!tf_op->program->rounding) {
        lower_squashing(tf_op);
        return;
    }
    Node *x = input(tf_op, 0), *power = unary(OP_EXP, x), *one = like(x, 1);
    output(tf_op, 0, choose(equal(power, like(x, INFINITY)), one, divide(power, add(one, power))));
}

static int channel_axis(const TfOp *tf_op, const Node *x)
{
    bool is_first = !strcmp(string_attribute(tf_op, "data_format", "NHWC"), "NCHW");
    if (x->shape.rank < 2)
        decline(tf_op->context, DECLINE_SHAPE, "a bias is added to fewer than two axes");
    return is_first ? 1 : x->shape.rank - 1;
}

static void lower_bias(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    int axis = channel_axis(tf_op, x);
    Node *bias = conform(input(tf_op, 1), SHAPE(x->shape.extents[axis]));
    while (bias->shape.rank < x->shape.rank - axis)
        bias = expand(bias, 1);
    output(tf_op, 0, add(x, bias));
}

static void lower_bias_gradient(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    int axis = channel_axis(tf_op, x);
    output(tf_op, 0, reshape(reduce(OP_ADD, x, ~(1 << axis)), SHAPE(x->shape.extents[axis])));
}

static Node *along_last_axis(Op combiner, Node *x)
{
    if (!x->shape.rank)
        decline(context_of(x), DECLINE_SHAPE, "logits are a scalar");
    return reduce(combiner, x, 1 << (x->shape.rank - 1));
}

static Node *shifted(Node *logits)
{
    return subtract(logits, along_last_axis(OP_MAXIMUM, logits));
}

static Node *softmax(Node *logits)
{
    Node *powers = unary(OP_EXP, shifted(logits));
    return divide(powers, along_last_axis(OP_ADD, powers));
}

Node *log_softmax(Node *logits)
{
    Node *total = along_last_axis(OP_ADD, unary(OP_EXP, shifted(logits)));
    return subtract(shifted(logits), unary(OP_LOG, total));
}

UNARY_FORMULA(lower_softmax, softmax(x))
UNARY_FORMULA(lower_log_softmax, log_softmax(x))

static void output_cross_entropy(TfOp *tf_op, Node *terms, Node *logits, Node *labels)
{
    output(tf_op, 0, reshape(along_last_axis(OP_ADD, terms), SHAPE(terms->shape.extents[0])));
    output(tf_op, 1, subtract(softmax(logits), labels));
}

static void lower_cross_entropy(TfOp *tf_op)
{
    Node *labels = input(tf_op, 1);
    Node *logits =
        broadcast_to(input(tf_op, 0), broadcast_shapes(&input(tf_op, 0)->shape, &labels->shape));
    expect_rank(logits, 2);
    output_cross_entropy(tf_op, multiply(labels, unary(OP_NEGATE, log_softmax(logits))), logits,
                         labels);
}

static void lower_sparse_cross_entropy(TfOp *tf_op)
{
    Node *logits = input(tf_op, 0);
    expect_rank(logits, 2);
    Node *labels = conform(input(tf_op, 1), SHAPE(logits->shape.extents[0]));
    Node *classes = logits->shape.extents[1];
    require(is_positive(classes), "Must have at least one class");
    require_within(labels, classes, "label value");
    Node *is_label = equal(cast(iota(classes, 0, 1), I32), expand(cast(labels, I32), 1));
    Node *terms = choose(is_label, unary(OP_NEGATE, log_softmax(logits)), like(logits, 0));
    output_cross_entropy(tf_op, terms, logits, cast(is_label, logits->dtype));
}

const Rule activation_rules[] = {
    {"BiasAdd", lower_bias},
    {"BiasAddGrad", lower_bias_gradient},
    {"BiasAddV1", lower_bias},
    {"Elu", lower_elu},
    {"EluGrad", lower_elu_gradient},
    {"LeakyRelu", lower_leaky_relu},
    {"LeakyReluGrad", lower_leaky_relu_gradient},
    {"LogSoftmax", lower_log_softmax},
    {"Relu", lower_relu},
    {"Relu6", lower_relu6},
    {"Relu6Grad", lower_relu6_gradient},
    {"ReluGrad", lower_relu_gradient},
    {"Selu", lower_selu},
    {"SeluGrad", lower_selu_gradient},
    {"Sigmoid", lower_sigmoid, OP_SIGMOID},
    {"SigmoidGrad", lower_sigmoid_gradient},
    {"Softmax", lower_softmax},
    {"SoftmaxCrossEntropyWithLogits", lower_cross_entropy},
    {"Softplus", lower_softplus},
    {"SoftplusGrad", lower_softplus_gradient},
    {"Softsign", lower_softsign},
    {"SoftsignGrad", lower_softsign_gradient},
    {"SparseSoftmaxCrossEntropyWithLogits", lower_sparse_cross_entropy},
    {"Tanh", lower_squashing, OP_TANH},
    {"TanhGrad", lower_tanh_gradient},
    {0},
};
