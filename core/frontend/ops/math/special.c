/* Special functions, as formulas over the primitives. They work in float64. */
#include <float.h>
#include <math.h>

#include "frontend/ops/formulas.h"

/* The series below are accurate once their argument has been moved up this far. */
enum { SHIFT = 10 };

static Node *positive_digamma(Node *x)
{
    Node *sum = like(x, 0);
    for (int i = 0; i < SHIFT; i++)
        sum = add(sum, reciprocal(add(x, like(x, i))));
    Node *large = add(x, like(x, SHIFT)), *small = reciprocal(large);
    Node *series =
        polynomial(square(small), NUMBERS_OF(1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                             1.0 / 252, -1.0 / 120, 1.0 / 12, 0));
    return subtract(unary(OP_LOG, large), add(sum, add(series, multiply(small, like(x, 0.5)))));
}

static Node *digamma(Node *x)
{
    Node *zero = like(x, 0), *is_reflected = less_equal(x, zero);
    Node *positive = positive_digamma(choose(is_reflected, subtract(like(x, 1), x), x));
    Node *fraction = subtract(x, unary(OP_RINT, x)), *angle = multiply(fraction, like(x, M_PI));
    Node *reflection = divide(multiply(unary(OP_COS, angle), like(x, M_PI)), unary(OP_SIN, angle));
    reflection = choose(equal(fraction, zero), like(x, NAN), reflection);
    return subtract(positive, choose(is_reflected, reflection, zero));
}

/* At zero it is NaN, and from TensorFlow 2.22 on, minus infinity. */
static Node *digamma_of_release(Node *x)
{
    if (program_of(x)->options.tensorflow_release < 222)
        return digamma(x);
    return choose(equal(x, like(x, 0)), like(x, -INFINITY), digamma(x));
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
Node *normal_quantile(Node *p)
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

/* Stirling's series runs in vectors, where the C library's function does not. */
static Node *positive_log_gamma(Node *x)
{
    Node *large = add(x, like(x, SHIFT)), *small = reciprocal(large), *ratio = like(x, 1);
    for (int i = 0; i < SHIFT; i++)
        ratio = multiply(ratio, multiply(add(x, like(x, i)), small));
    Node *series =
        polynomial(square(small), NUMBERS_OF(1.0 / 156, -691.0 / 360360, 1.0 / 1188, -1.0 / 1680,
                                             1.0 / 1260, -1.0 / 360, 1.0 / 12));
    Node *leading = subtract(multiply(subtract(x, like(x, 0.5)), unary(OP_LOG, large)), large);
    return subtract(add(add(leading, like(x, log(2 * M_PI) / 2)), multiply(series, small)),
                    unary(OP_LOG, ratio));
}

enum { LOWER_SHARE, UPPER_SHARE, SHARE_SLOPE, SAMPLE_SLOPE };

typedef struct {
    Node *sum, *slope;
} Expansion;

/* TensorFlow cuts its series short for a slope, which shows where the shape is in the thousands. */
static Expansion expand_gamma(const TfOp *tf_op, Node *a, Node *x)
{
    bool is_single = input(tf_op, 0)->dtype == F32;
    Node *count = size_of(a);
    Node *most = like(count, tf_op->variant < SHARE_SLOPE ? 2000 : is_single ? 200 : 500);
    ResultType types[] = {{F64, SHAPE(count)}, {F64, SHAPE(count)}};
    Node *call =
        call_results(ROUTINE_EXPAND_GAMMA,
                     NODES(count, most, like(count, is_single), flatten(a), flatten(x)), types, 2);
    return (Expansion){reshape(call->results.items[0], a->shape),
                       reshape(call->results.items[1], a->shape)};
}

/* The share of a gamma distribution on one side of x, or a derivative by its shape a. A series
 * gives the share below and a continued fraction the one above, each over x times the density. */
static Node *incomplete_gamma(const TfOp *tf_op, Node *a, Node *x)
{
    Shape shape = broadcast_shapes(&a->shape, &x->shape);
    Node *zero = like(x, 0), *one = like(x, 1);
    require(both(both(less(zero, a), less_equal(zero, x)), is_finite(add(a, x))),
            "the incomplete gamma function is outside its domain");
    Expansion expansion = expand_gamma(tf_op, broadcast_to(a, shape), broadcast_to(x, shape));
    Node *is_upper = less(maximum(a, one), x), *logarithm = unary(OP_LOG, x);
    Node *weight = choose(is_upper, like(x, -1), reciprocal(a));
    Node *log_gamma = positive_log_gamma(a);
    Node *scale = unary(OP_EXP, subtract(subtract(multiply(a, logarithm), x), log_gamma));
    if (tf_op->variant < SHARE_SLOPE) {
        Node *share = multiply(multiply(expansion.sum, weight), scale);
        return tf_op->variant == LOWER_SHARE ? add(choose(is_upper, one, zero), share)
                                             : subtract(choose(is_upper, zero, one), share);
    }
    Node *rate = subtract(logarithm, positive_digamma(choose(is_upper, a, add(a, one))));
    Node *slope = multiply(add(multiply(expansion.sum, rate), expansion.slope), weight);
    slope = multiply(slope, tf_op->variant == SHARE_SLOPE ? scale : unary(OP_NEGATE, x));
    /* TensorFlow gives zero for a slope too where the scale is too small for its type. */
    Node *least = like(x, input(tf_op, 0)->dtype == F32 ? FLT_MIN : 0);
    return choose(less(least, scale), slope, zero);
}

BINARY_FORMULA(lower_incomplete_gamma, cast(incomplete_gamma(tf_op, wide(x), wide(y)), x->dtype))
UNARY_FORMULA(lower_digamma, cast(digamma_of_release(wide(x)), x->dtype))
UNARY_FORMULA(lower_normal_quantile, cast(normal_quantile(wide(x)), x->dtype))
UNARY_FORMULA(lower_inverse_erf, cast(inverse_erf(x), x->dtype))
BINARY_FORMULA(lower_polygamma, cast(polygamma(wide(x), wide(y)), x->dtype))
BINARY_FORMULA(lower_zeta, cast(hurwitz_zeta(wide(x), wide(y)), x->dtype))

const Rule special_rules[] = {
    {"Digamma", lower_digamma},
    {"Erfinv", lower_inverse_erf},
    {"Igamma", lower_incomplete_gamma, LOWER_SHARE},
    {"IgammaGradA", lower_incomplete_gamma, SHARE_SLOPE},
    {"Igammac", lower_incomplete_gamma, UPPER_SHARE},
    {"Ndtri", lower_normal_quantile},
    {"Polygamma", lower_polygamma},
    {"RandomGammaGrad", lower_incomplete_gamma, SAMPLE_SLOPE},
    {"Zeta", lower_zeta},
    {0},
};
