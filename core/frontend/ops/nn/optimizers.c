/* The fused updates that the TensorFlow 1 and legacy Keras optimizers use. */
#include "frontend/ops/array/orders.h"
#include "frontend/ops/formulas.h"

/* The bits of a variant. What is extra is said at each op that has two forms. */
enum { EXTRA = 1, SPARSE = 2 };

static bool has_extra(const TfOp *tf_op)
{
    return tf_op->variant & EXTRA;
}

static Node *gradient_input(const TfOp *tf_op, int index)
{
    return conform(input(tf_op, index), read_variable(tf_op, 0)->shape);
}

static void descend(const TfOp *tf_op, Node *step)
{
    assign_variable(tf_op, 0, subtract(read_variable(tf_op, 0), step));
}

/* Moves a carried value the share `1 - decay` of the way to `target`. */
static Node *approach(const TfOp *tf_op, int slot, Node *target, Node *decay)
{
    Node *old = read_variable(tf_op, slot);
    Node *moved = add(old, multiply(subtract(target, old), subtract(like(decay, 1), decay)));
    assign_variable(tf_op, slot, moved);
    return moved;
}

/* The same as a weighted sum, which differs once a value is infinite. */
static Node *blend(const TfOp *tf_op, int slot, Node *target, Node *decay)
{
    Node *share = subtract(like(decay, 1), decay);
    Node *moved = add(multiply(read_variable(tf_op, slot), decay), multiply(target, share));
    assign_variable(tf_op, slot, moved);
    return moved;
}

/* As Eigen's maximum, which passes over a NaN on its right. */
static Node *raised(Node *old, Node *candidate)
{
    return choose(less(old, candidate), candidate, old);
}

static void lower_gradient_descent(TfOp *tf_op)
{
    descend(tf_op, multiply(gradient_input(tf_op, 2), scalar_input(tf_op, 1)));
}

static void lower_momentum(TfOp *tf_op)
{
    Node *rate = scalar_input(tf_op, 2), *gradient = gradient_input(tf_op, 3);
    Node *momentum = scalar_input(tf_op, 4);
    Node *velocity = add(multiply(read_variable(tf_op, 1), momentum), gradient);
    assign_variable(tf_op, 1, velocity);
    descend(tf_op, int_attribute(tf_op, "use_nesterov", false)
                       ? add(multiply(gradient, rate), multiply(multiply(velocity, momentum), rate))
                       : multiply(velocity, rate));
}

static void lower_keras_momentum(TfOp *tf_op)
{
    Node *step = multiply(gradient_input(tf_op, 3), scalar_input(tf_op, 2));
    Node *momentum = scalar_input(tf_op, 4);
    Node *velocity = subtract(multiply(read_variable(tf_op, 1), momentum), step);
    assign_variable(tf_op, 1, velocity);
    if (int_attribute(tf_op, "use_nesterov", false))
        velocity = subtract(multiply(velocity, momentum), step);
    assign_variable(tf_op, 0, add(read_variable(tf_op, 0), velocity));
}

/* AMSGrad has an extra carried value before the scalars. */
static void lower_adam(TfOp *tf_op)
{
    int first = 3 + has_extra(tf_op);
    Node *beta1 = scalar_input(tf_op, first + 3), *gradient = gradient_input(tf_op, first + 6);
    Node *one = like(gradient, 1);
    Node *correction = unary(OP_SQRT, subtract(one, scalar_input(tf_op, first + 1)));
    Node *rate = divide(multiply(scalar_input(tf_op, first + 2), correction),
                        subtract(one, scalar_input(tf_op, first)));
    Node *mean = approach(tf_op, 1, gradient, beta1);
    Node *spread = approach(tf_op, 2, multiply(gradient, gradient), scalar_input(tf_op, first + 4));
    if (has_extra(tf_op)) {
        spread = raised(read_variable(tf_op, 3), spread);
        assign_variable(tf_op, 3, spread);
    }
    if (int_attribute(tf_op, "use_nesterov", false))
        mean = add(multiply(gradient, subtract(one, beta1)), multiply(beta1, mean));
    descend(tf_op, divide(multiply(mean, rate),
                          add(unary(OP_SQRT, spread), scalar_input(tf_op, first + 5))));
}

static void lower_adamax(TfOp *tf_op)
{
    Node *gradient = gradient_input(tf_op, 8),
         *mean = approach(tf_op, 1, gradient, scalar_input(tf_op, 5));
    Node *peak = raised(multiply(scalar_input(tf_op, 6), read_variable(tf_op, 2)),
                        unary(OP_MAGNITUDE, gradient));
    assign_variable(tf_op, 2, peak);
    Node *rate = divide(scalar_input(tf_op, 4), subtract(like(mean, 1), scalar_input(tf_op, 3)));
    descend(tf_op, multiply(rate, divide(mean, add(peak, scalar_input(tf_op, 7)))));
}

/* The V2 op has one extra input, an epsilon. */
static void lower_adagrad(TfOp *tf_op)
{
    Node *gradient = gradient_input(tf_op, 3 + has_extra(tf_op));
    if (int_attribute(tf_op, "update_slots", true))
        assign_variable(tf_op, 1, add(read_variable(tf_op, 1), square(gradient)));
    Node *scale = unary(OP_SQRT, read_variable(tf_op, 1));
    descend(tf_op, divide(multiply(gradient, scalar_input(tf_op, 2)),
                          has_extra(tf_op) ? add(scale, scalar_input(tf_op, 3)) : scale));
}

static void lower_adadelta(TfOp *tf_op)
{
    Node *decay = scalar_input(tf_op, 4), *epsilon = scalar_input(tf_op, 5),
         *gradient = gradient_input(tf_op, 6);
    Node *spread = unary(OP_SQRT, add(blend(tf_op, 1, square(gradient), decay), epsilon));
    Node *step =
        multiply(divide(unary(OP_SQRT, add(read_variable(tf_op, 2), epsilon)), spread), gradient);
    descend(tf_op, multiply(step, scalar_input(tf_op, 3)));
    blend(tf_op, 2, square(step), decay);
}

/* The centered form has an extra first carried value, the mean gradient. */
static void lower_rmsprop(TfOp *tf_op)
{
    int first = 3 + has_extra(tf_op);
    Node *decay = scalar_input(tf_op, first + 1), *gradient = gradient_input(tf_op, first + 4);
    Node *(*average)(const TfOp *, int, Node *, Node *) =
        tf_op->variant & SPARSE ? blend : approach;
    Node *spread = average(tf_op, first - 2, square(gradient), decay);
    if (has_extra(tf_op))
        spread = subtract(spread, square(average(tf_op, 1, gradient, decay)));
    Node *step = divide(multiply(gradient, scalar_input(tf_op, first)),
                        unary(OP_SQRT, add(spread, scalar_input(tf_op, first + 3))));
    step = add(multiply(read_variable(tf_op, first - 1), scalar_input(tf_op, first + 2)), step);
    assign_variable(tf_op, first - 1, step);
    descend(tf_op, step);
}

static Node *ftrl_scale(Node *total, Node *power)
{
    Node *root = unary(OP_SQRT, total), *is_root = equal(power, like(power, -0.5));
    return choose(is_root, root, flushed_binary(OP_POWER, total, unary(OP_NEGATE, power)));
}

/* The V2 op has one extra input, a shrinkage. */
static void lower_ftrl(TfOp *tf_op)
{
    if (int_attribute(tf_op, "multiply_linear_by_lr", false))
        decline(tf_op->context, DECLINE_ATTRIBUTE, "multiply_linear_by_lr");
    Node *weights = read_variable(tf_op, 0), *gradient = gradient_input(tf_op, 3),
         *zero = like(weights, 0);
    Node *rate = scalar_input(tf_op, 4), *l1 = scalar_input(tf_op, 5), *l2 = scalar_input(tf_op, 6);
    Node *shrinkage = has_extra(tf_op) ? scalar_input(tf_op, 7) : zero;
    Node *power = scalar_input(tf_op, 7 + has_extra(tf_op));
    require(both(both(less(zero, rate), less_equal(power, zero)),
                 less_equal(zero, minimum(minimum(l1, l2), shrinkage))),
            "a rate, power or regularization of FTRL has the wrong sign");
    /* A negative denormal is zero to some of TensorFlow's powers, and gives NaN in others. */
    Node *bits = bitcast(read_variable(tf_op, 1), weights->dtype == F32 ? I32 : I64);
    require(less_equal(like(bits, 0), bits), "FTRL's accumulator is negative");
    Node *total = add(read_variable(tf_op, 1), square(gradient)), *scale = ftrl_scale(total, power);
    Node *growth = divide(subtract(scale, ftrl_scale(read_variable(tf_op, 1), power)), rate);
    if (has_extra(tf_op))
        gradient = add(gradient, multiply(add(shrinkage, shrinkage), weights));
    Node *linear = add(read_variable(tf_op, 2), subtract(gradient, multiply(growth, weights)));
    Node *excess = subtract(clamp(linear, unary(OP_NEGATE, l1), l1), linear);
    weights = divide(excess, add(divide(scale, rate), add(l2, l2)));
    if (!(tf_op->variant & SPARSE))
        weights = choose(less(l1, unary(OP_MAGNITUDE, linear)), weights, zero);
    assign_variable(tf_op, 0, weights);
    assign_variable(tf_op, 1, total);
    assign_variable(tf_op, 2, linear);
}

/* A sparse update is the dense one on the rows that its indices name. They follow the gradient
 * among the operands. TensorFlow applies a repeated index twice over, which is left to it. */
static void update_rows(const TfOp *tf_op, void (*dense)(TfOp *), int gradient_index)
{
    Node *indices = input(tf_op, gradient_index + 1), **variables = tf_op->lowering->variables;
    expect_rank(indices, 1);
    require(equal(first_equals(indices), iota(size_of(indices), 0, 1)), "an index is repeated");
    TfOp rows = *tf_op;
    rows.variant |= SPARSE;
    rows.inputs = NEW(tf_op->context, Value *, tf_op->node->input_count);
    for (int i = 0; i < tf_op->node->input_count; i++)
        rows.inputs[i] =
            tf_op->inputs[i + (i > gradient_index && i + 1 < tf_op->node->input_count)];
    Node **wholes = NEW(tf_op->context, Node *, gradient_index);
    for (int i = 0; i < gradient_index; i++)
        if (tf_op->inputs[i]->kind == VALUE_VARIABLE)
            wholes[i] = conform(read_variable(tf_op, i), read_variable(tf_op, 0)->shape);
    for (int i = 0; i < gradient_index && wholes[i]; i++)
        variables[tf_op->inputs[i]->variable] = gather_axis(wholes[i], indices, 0, 0);
    dense(&rows);
    for (int i = 0; i < gradient_index && wholes[i]; i++)
        wholes[i] = scatter_rows(wholes[i], indices, read_variable(tf_op, i), OP_NONE);
    for (int i = 0; i < gradient_index && wholes[i]; i++)
        variables[tf_op->inputs[i]->variable] = wholes[i];
}

#define SPARSE_FORM(name, gradient_index)                                                          \
    static void lower_sparse_##name(TfOp *tf_op)                                                   \
    {                                                                                              \
        update_rows(tf_op, lower_##name, gradient_index);                                          \
    }
SPARSE_FORM(momentum, 3)
SPARSE_FORM(keras_momentum, 3)
SPARSE_FORM(adagrad, 3 + has_extra(tf_op))
SPARSE_FORM(adadelta, 6)
SPARSE_FORM(rmsprop, 7 + has_extra(tf_op))
SPARSE_FORM(ftrl, 3)

const Rule optimizer_rules[] = {
    {"ResourceApplyAdaMax", lower_adamax},
    {"ResourceApplyAdadelta", lower_adadelta},
    {"ResourceApplyAdagrad", lower_adagrad},
    {"ResourceApplyAdagradV2", lower_adagrad, EXTRA},
    {"ResourceApplyAdam", lower_adam},
    {"ResourceApplyAdamWithAmsgrad", lower_adam, EXTRA},
    {"ResourceApplyCenteredRMSProp", lower_rmsprop, EXTRA},
    {"ResourceApplyFtrl", lower_ftrl},
    {"ResourceApplyFtrlV2", lower_ftrl, EXTRA},
    {"ResourceApplyGradientDescent", lower_gradient_descent},
    {"ResourceApplyKerasMomentum", lower_keras_momentum},
    {"ResourceApplyMomentum", lower_momentum},
    {"ResourceApplyRMSProp", lower_rmsprop},
    {"ResourceSparseApplyAdadelta", lower_sparse_adadelta},
    {"ResourceSparseApplyAdagrad", lower_sparse_adagrad},
    {"ResourceSparseApplyAdagradV2", lower_sparse_adagrad, EXTRA},
    {"ResourceSparseApplyCenteredRMSProp", lower_sparse_rmsprop, EXTRA},
    {"ResourceSparseApplyFtrl", lower_sparse_ftrl},
    {"ResourceSparseApplyFtrlV2", lower_sparse_ftrl, EXTRA},
    {"ResourceSparseApplyKerasMomentum", lower_sparse_keras_momentum},
    {"ResourceSparseApplyMomentum", lower_sparse_momentum},
    {"ResourceSparseApplyRMSProp", lower_sparse_rmsprop},
    {0},
};
