/* Special functions, as formulas over the primitives. They work in float64. */
#include <math.h>

#include "lower/formulas.h"

/* The series below are accurate once their argument has been moved up this far. */
enum { SHIFT = 10 };

static Node *digamma(Node *x)
{
    Node *zero = like(x, 0), *is_reflected = less_equal(x, zero);
    Node *positive = choose(is_reflected, subtract(like(x, 1), x), x), *sum = zero;
    for (int i = 0; i < SHIFT; i++)
        sum = add(sum, reciprocal(add(positive, like(x, i))));
    Node *large = add(positive, like(x, SHIFT)), *small = reciprocal(large);
    Node *series =
        polynomial(square(small), NUMBERS_OF(1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                             1.0 / 252, -1.0 / 120, 1.0 / 12, 0));
    sum = add(sum, add(series, multiply(small, like(x, 0.5))));
    Node *fraction = subtract(x, unary(OP_RINT, x)), *angle = multiply(fraction, like(x, M_PI));
    Node *reflection = divide(multiply(unary(OP_COS, angle), like(x, M_PI)), unary(OP_SIN, angle));
    reflection = choose(equal(fraction, zero), like(x, NAN), reflection);
    return subtract(subtract(unary(OP_LOG, large), sum), choose(is_reflected, reflection, zero));
}

static Node *inverse_power(Node *base, Node *exponent)
{
    if (is_filled_with(exponent, 2))
        return reciprocal(square(base));
    return unary(OP_EXP, unary(OP_NEGATE, multiply(exponent, unary(OP_LOG, base))));
}

/* The sum over i of (q + i) ** -s, by the Euler-Maclaurin formula. */
static Node *hurwitz_zeta(Node *s, Node *q)
{
    static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                       5.0 / 66, -691.0 / 2730, 7.0 / 6};
    require(both(both(less(like(s, 1), s), less(like(q, 0), q)), is_finite(add(s, q))),
            "zeta is outside its usual domain");
    Node *sum = like(q, 0), *large = add(q, like(q, SHIFT));
    for (int i = 0; i < SHIFT; i++)
        sum = add(sum, inverse_power(add(q, like(q, i)), s));
    Node *tail = add(divide(large, subtract(s, like(s, 1))), like(s, 0.5));
    Node *term = divide(multiply(s, like(s, 0.5)), large);
    for (int i = 0, order = 2; i < (int)(sizeof bernoulli / sizeof *bernoulli); i++, order += 2) {
        tail = add(tail, multiply(term, like(s, bernoulli[i])));
        Node *rise = multiply(add(s, like(s, order - 1)), add(s, like(s, order)));
        term =
            multiply(term, divide(divide(rise, like(s, (order + 1) * (order + 2))), square(large)));
    }
    return add(sum, multiply(tail, inverse_power(large, s)));
}

static Node *polygamma(Node *order, Node *x)
{
    Node *half = multiply(order, like(x, 0.5)), *next = add(order, like(x, 1));
    require(equal(order, unary(OP_FLOOR, order)), "polygamma's order is not whole");
    Node *size = multiply(unary(OP_EXP, unary(OP_LGAMMA, next)), hurwitz_zeta(next, x));
    return choose(equal(half, unary(OP_FLOOR, half)), unary(OP_NEGATE, size), size);
}

/* A rational estimate, good to three places, then two steps of Halley's method. */
static Node *normal_quantile(Node *p)
{
    Node *half = like(p, 0.5), *tail = minimum(p, subtract(like(p, 1), p));
    Node *t = unary(OP_SQRT, multiply(unary(OP_LOG, tail), like(p, -2)));
    Node *x = subtract(t, divide(polynomial(t, NUMBERS_OF(0.010328, 0.802853, 2.515517)),
                                 polynomial(t, NUMBERS_OF(0.001308, 0.189269, 1.432788, 1))));
    for (int i = 0; i < 2; i++) {
        Node *excess =
            subtract(multiply(unary(OP_ERFC, multiply(x, like(p, M_SQRT1_2))), half), tail);
        Node *step = multiply(multiply(excess, like(p, sqrt(2 * M_PI))),
                              unary(OP_EXP, multiply(square(x), half)));
        x = add(x, divide(step, subtract(like(p, 1), multiply(multiply(x, step), half))));
    }
    x = choose(equal(tail, like(p, 0)), infinity_like(p), x);
    return multiply(x, sign(subtract(p, half)));
}

static Node *wide(Node *x)
{
    if (!dtype_in(x->dtype, FLOATS))
        decline(context_of(x), DECLINE_DTYPE, "a special function of integers");
    return cast(x, F64);
}

static Node *inverse_erf(Node *x)
{
    Node *p = wide(add(multiply(x, like(x, 0.5)), like(x, 0.5)));
    return multiply(normal_quantile(p), like(p, M_SQRT1_2));
}

UNARY_FORMULA(lower_digamma, cast(digamma(wide(x)), x->dtype))
UNARY_FORMULA(lower_normal_quantile, cast(normal_quantile(wide(x)), x->dtype))
UNARY_FORMULA(lower_inverse_erf, cast(inverse_erf(x), x->dtype))
BINARY_FORMULA(lower_polygamma, cast(polygamma(wide(x), wide(y)), x->dtype))
BINARY_FORMULA(lower_zeta, cast(hurwitz_zeta(wide(x), wide(y)), x->dtype))

const Rule special_rules[] = {
    {"Digamma", lower_digamma},     {"Erfinv", lower_inverse_erf}, {"Ndtri", lower_normal_quantile},
    {"Polygamma", lower_polygamma}, {"Zeta", lower_zeta},          {0},
};
