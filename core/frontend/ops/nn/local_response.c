/* Local response normalization and its gradient. */
#include "frontend/ops/formulas.h"

/* The sum of the channels that lie within `depth_radius` of each. */
static Node *sum_nearby(const TfOp *tf_op, Node *x)
{
    enum { MOST_RADIUS = 32 };
    int64_t radius = int_attribute(tf_op, "depth_radius", 5);
    if (radius < 0 || radius > MOST_RADIUS)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "depth_radius");
    Node *channels = x->shape.extents[3], *sum = like(x, 0);
    Box box = whole_box(x);
    Shape wide = x->shape;
    box.starts[3] = index_constant(tf_op->program, radius);
    wide.extents[3] = add(channels, index_constant(tf_op->program, 2 * radius));
    Node *padded = update_box(zeros(tf_op->program, x->dtype, wide), x, &box, OP_NONE);
    for (int64_t first = 0; first <= 2 * radius; first++)
        sum = add(sum, slice_axis(padded, 3, index_constant(tf_op->program, first), channels));
    return sum;
}

/* TensorFlow sums the squares by a product with a band of ones, which spreads NaN to all
 * channels.
 */
static Node *local_norm(const TfOp *tf_op, Node *x)
{
    expect_rank(x, 4);
    Node *squares = sum_nearby(tf_op, required_finite(square(x)));
    Node *norm = add(multiply(squares, like(x, float_attribute(tf_op, "alpha", 1))),
                     like(x, float_attribute(tf_op, "bias", 1)));
    require(less(like(x, 0), norm), "a local norm is not positive");
    return norm;
}

static Node *local_scale(const TfOp *tf_op, Node *norm)
{
    return unary(OP_EXP,
                 multiply(unary(OP_LOG, norm), like(norm, -float_attribute(tf_op, "beta", 0.5))));
}

UNARY_FORMULA(lower_local_response, multiply(x, local_scale(tf_op, local_norm(tf_op, x))))

static void lower_local_response_gradient(TfOp *tf_op)
{
    Node *x = input(tf_op, 1), *norm = local_norm(tf_op, x);
    Node *gradient = conform(input(tf_op, 0), x->shape), *y = conform(input(tf_op, 2), x->shape);
    double rate = -2 * float_attribute(tf_op, "alpha", 1) * float_attribute(tf_op, "beta", 0.5);
    Node *shares = sum_nearby(tf_op, required_finite(divide(multiply(gradient, y), norm)));
    output(tf_op, 0,
           add(multiply(gradient, local_scale(tf_op, norm)),
               multiply(multiply(x, like(x, rate)), shares)));
}

const Rule local_response_rules[] = {
    {"LRN", lower_local_response},
    {"LRNGrad", lower_local_response_gradient},
    {0},
};
