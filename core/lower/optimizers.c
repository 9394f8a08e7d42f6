/* The fused updates that the TensorFlow 1 and legacy Keras optimizers use. */
#include "lower/site.h"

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

/* The variant is 1 for AMSGrad, which has one more slot before the scalars. */
static void lower_adam(Site *site)
{
    int first = 3 + site->variant;
    Node *beta1 = scalar_input(site, first + 3), *gradient = gradient_input(site, first + 6);
    Node *one = like(gradient, 1);
    Node *correction = unary(OP_SQRT, subtract(one, scalar_input(site, first + 1)));
    Node *rate = divide(multiply(scalar_input(site, first + 2), correction),
                        subtract(one, scalar_input(site, first)));
    Node *mean = approach(site, 1, gradient, beta1);
    Node *spread = approach(site, 2, multiply(gradient, gradient), scalar_input(site, first + 4));
    if (site->variant) {
        spread = maximum(read_variable(site, 3), spread);
        assign_variable(site, 3, spread);
    }
    if (int_attribute(site, "use_nesterov", false))
        mean = add(multiply(gradient, subtract(one, beta1)), multiply(beta1, mean));
    descend(site, divide(multiply(mean, rate),
                         add(unary(OP_SQRT, spread), scalar_input(site, first + 5))));
}

const Rule optimizer_rules[] = {
    {"ResourceApplyGradientDescent", lower_gradient_descent},
    {"ResourceApplyMomentum", lower_momentum},
    {"ResourceApplyKerasMomentum", lower_keras_momentum},
    {"ResourceApplyAdam", lower_adam, 0},
    {"ResourceApplyAdamWithAmsgrad", lower_adam, 1},
    {0},
};
