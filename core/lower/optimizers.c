/* The fused updates that the TensorFlow 1 and legacy Keras optimizers use. */
#include "lower/formulas.h"
#include "lower/orders.h"

/* The bits of a variant. What is extra is said at each op that has two forms. */
enum { EXTRA = 1, SPARSE = 2 };

static bool has_extra(const Site *site)
{
    return site->variant & EXTRA;
}

static Node *gradient_input(const Site *site, int index)
{
    return conform(input(site, index), read_variable(site, 0)->shape);
}

static void descend(const Site *site, Node *step)
{
    assign_variable(site, 0, subtract(read_variable(site, 0), step));
}

/* Moves a slot the share `1 - decay` of the way to `target`. */
static Node *approach(const Site *site, int slot, Node *target, Node *decay)
{
    Node *old = read_variable(site, slot);
    Node *moved = add(old, multiply(subtract(target, old), subtract(like(decay, 1), decay)));
    assign_variable(site, slot, moved);
    return moved;
}

/* The same as a weighted sum, which differs once a value is infinite. */
static Node *blend(const Site *site, int slot, Node *target, Node *decay)
{
    Node *share = subtract(like(decay, 1), decay);
    Node *moved = add(multiply(read_variable(site, slot), decay), multiply(target, share));
    assign_variable(site, slot, moved);
    return moved;
}

/* As Eigen's maximum, which passes over a NaN on its right. */
static Node *raised(Node *old, Node *candidate)
{
    return choose(less(old, candidate), candidate, old);
}

static void lower_gradient_descent(Site *site)
{
    descend(site, multiply(gradient_input(site, 2), scalar_input(site, 1)));
}

static void lower_momentum(Site *site)
{
    Node *rate = scalar_input(site, 2), *gradient = gradient_input(site, 3);
    Node *momentum = scalar_input(site, 4);
    Node *velocity = add(multiply(read_variable(site, 1), momentum), gradient);
    assign_variable(site, 1, velocity);
    descend(site, int_attribute(site, "use_nesterov", false)
                      ? add(multiply(gradient, rate), multiply(multiply(velocity, momentum), rate))
                      : multiply(velocity, rate));
}

static void lower_keras_momentum(Site *site)
{
    Node *step = multiply(gradient_input(site, 3), scalar_input(site, 2));
    Node *momentum = scalar_input(site, 4);
    Node *velocity = subtract(multiply(read_variable(site, 1), momentum), step);
    assign_variable(site, 1, velocity);
    if (int_attribute(site, "use_nesterov", false))
        velocity = subtract(multiply(velocity, momentum), step);
    assign_variable(site, 0, add(read_variable(site, 0), velocity));
}

/* AMSGrad has an extra slot before the scalars. */
static void lower_adam(Site *site)
{
    int first = 3 + has_extra(site);
    Node *beta1 = scalar_input(site, first + 3), *gradient = gradient_input(site, first + 6);
    Node *one = like(gradient, 1);
    Node *correction = unary(OP_SQRT, subtract(one, scalar_input(site, first + 1)));
    Node *rate = divide(multiply(scalar_input(site, first + 2), correction),
                        subtract(one, scalar_input(site, first)));
    Node *mean = approach(site, 1, gradient, beta1);
    Node *spread = approach(site, 2, multiply(gradient, gradient), scalar_input(site, first + 4));
    if (has_extra(site)) {
        spread = raised(read_variable(site, 3), spread);
        assign_variable(site, 3, spread);
    }
    if (int_attribute(site, "use_nesterov", false))
        mean = add(multiply(gradient, subtract(one, beta1)), multiply(beta1, mean));
    descend(site, divide(multiply(mean, rate),
                         add(unary(OP_SQRT, spread), scalar_input(site, first + 5))));
}

static void lower_adamax(Site *site)
{
    Node *gradient = gradient_input(site, 8),
         *mean = approach(site, 1, gradient, scalar_input(site, 5));
    Node *peak = raised(multiply(scalar_input(site, 6), read_variable(site, 2)),
                        unary(OP_MAGNITUDE, gradient));
    assign_variable(site, 2, peak);
    Node *rate = divide(scalar_input(site, 4), subtract(like(mean, 1), scalar_input(site, 3)));
    descend(site, multiply(rate, divide(mean, add(peak, scalar_input(site, 7)))));
}

/* The extra is an epsilon. */
static void lower_adagrad(Site *site)
{
    Node *gradient = gradient_input(site, 3 + has_extra(site));
    if (int_attribute(site, "update_slots", true))
        assign_variable(site, 1, add(read_variable(site, 1), square(gradient)));
    Node *scale = unary(OP_SQRT, read_variable(site, 1));
    descend(site, divide(multiply(gradient, scalar_input(site, 2)),
                         has_extra(site) ? add(scale, scalar_input(site, 3)) : scale));
}

static void lower_adadelta(Site *site)
{
    Node *decay = scalar_input(site, 4), *epsilon = scalar_input(site, 5),
         *gradient = gradient_input(site, 6);
    Node *spread = unary(OP_SQRT, add(blend(site, 1, square(gradient), decay), epsilon));
    Node *step =
        multiply(divide(unary(OP_SQRT, add(read_variable(site, 2), epsilon)), spread), gradient);
    descend(site, multiply(step, scalar_input(site, 3)));
    blend(site, 2, square(step), decay);
}

/* The centered form has an extra first slot, the mean gradient. */
static void lower_rmsprop(Site *site)
{
    int first = 3 + has_extra(site);
    Node *decay = scalar_input(site, first + 1), *gradient = gradient_input(site, first + 4);
    Node *(*average)(const Site *, int, Node *, Node *) = site->variant & SPARSE ? blend : approach;
    Node *spread = average(site, first - 2, square(gradient), decay);
    if (has_extra(site))
        spread = subtract(spread, square(average(site, 1, gradient, decay)));
    Node *step = divide(multiply(gradient, scalar_input(site, first)),
                        unary(OP_SQRT, add(spread, scalar_input(site, first + 3))));
    step = add(multiply(read_variable(site, first - 1), scalar_input(site, first + 2)), step);
    assign_variable(site, first - 1, step);
    descend(site, step);
}

static Node *ftrl_scale(Node *total, Node *power)
{
    Node *root = unary(OP_SQRT, total), *is_root = equal(power, like(power, -0.5));
    return choose(is_root, root, flushed_binary(OP_POWER, total, unary(OP_NEGATE, power)));
}

/* The extra is a shrinkage. */
static void lower_ftrl(Site *site)
{
    if (int_attribute(site, "multiply_linear_by_lr", false))
        decline(site->context, DECLINE_ATTRIBUTE, "multiply_linear_by_lr");
    Node *weights = read_variable(site, 0), *gradient = gradient_input(site, 3),
         *zero = like(weights, 0);
    Node *rate = scalar_input(site, 4), *l1 = scalar_input(site, 5), *l2 = scalar_input(site, 6);
    Node *shrinkage = has_extra(site) ? scalar_input(site, 7) : zero;
    Node *power = scalar_input(site, 7 + has_extra(site));
    require(both(both(less(zero, rate), less_equal(power, zero)),
                 less_equal(zero, minimum(minimum(l1, l2), shrinkage))),
            "a rate, power or regularization of FTRL has the wrong sign");
    /* A negative denormal is zero to some of TensorFlow's powers, and gives NaN in others. */
    Node *bits = bitcast(read_variable(site, 1), weights->dtype == F32 ? I32 : I64);
    require(less_equal(like(bits, 0), bits), "FTRL's accumulator is negative");
    Node *total = add(read_variable(site, 1), square(gradient)), *scale = ftrl_scale(total, power);
    Node *growth = divide(subtract(scale, ftrl_scale(read_variable(site, 1), power)), rate);
    if (has_extra(site))
        gradient = add(gradient, multiply(add(shrinkage, shrinkage), weights));
    Node *linear = add(read_variable(site, 2), subtract(gradient, multiply(growth, weights)));
    Node *excess = subtract(clamp(linear, unary(OP_NEGATE, l1), l1), linear);
    weights = divide(excess, add(divide(scale, rate), add(l2, l2)));
    if (!(site->variant & SPARSE))
        weights = choose(less(l1, unary(OP_MAGNITUDE, linear)), weights, zero);
    assign_variable(site, 0, weights);
    assign_variable(site, 1, total);
    assign_variable(site, 2, linear);
}

/* A sparse update is the dense one on the rows that its indices name. They follow the gradient
 * among the operands. TensorFlow applies a repeated index twice over, which is left to it. */
static void update_rows(const Site *site, void (*dense)(Site *), int gradient_index)
{
    Node *indices = input(site, gradient_index + 1), **variables = site->lowering->variables;
    expect_rank(indices, 1);
    require(equal(first_equals(indices), iota(size_of(indices), 0, 1)), "an index is repeated");
    Site rows = *site;
    rows.variant |= SPARSE;
    rows.inputs = NEW(site->context, Value *, site->node->input_count);
    for (int i = 0; i < site->node->input_count; i++)
        rows.inputs[i] = site->inputs[i + (i > gradient_index && i + 1 < site->node->input_count)];
    Node **wholes = NEW(site->context, Node *, gradient_index);
    for (int i = 0; i < gradient_index; i++)
        if (site->inputs[i]->kind == VALUE_VARIABLE)
            wholes[i] = conform(read_variable(site, i), read_variable(site, 0)->shape);
    for (int i = 0; i < gradient_index && wholes[i]; i++)
        variables[site->inputs[i]->variable] = gather_axis(wholes[i], indices, 0, 0);
    dense(&rows);
    for (int i = 0; i < gradient_index && wholes[i]; i++)
        wholes[i] = scatter_rows(wholes[i], indices, read_variable(site, i), OP_NONE);
    for (int i = 0; i < gradient_index && wholes[i]; i++)
        variables[site->inputs[i]->variable] = wholes[i];
}

#define SPARSE_FORM(name, gradient_index)                                                          \
    static void lower_sparse_##name(Site *site)                                                    \
    {                                                                                              \
        update_rows(site, lower_##name, gradient_index);                                           \
    }
SPARSE_FORM(momentum, 3)
SPARSE_FORM(keras_momentum, 3)
SPARSE_FORM(adagrad, 3 + has_extra(site))
SPARSE_FORM(adadelta, 6)
SPARSE_FORM(rmsprop, 7 + has_extra(site))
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
