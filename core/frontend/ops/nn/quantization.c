/* The fake quantization of quantization-aware training, and its gradient. */
#include "frontend/ops/formulas.h"

/* Where the range comes from. */
enum { FROM_ATTRIBUTES, FROM_SCALARS, FOR_EACH_CHANNEL };

/* Evenly spaced levels from `low` to `high`, shifted so that zero is one of them. */
typedef struct {
    Node *low, *high, *spacing, *density;
    Node *is_absent; /* a range from zero to zero: values become zero, and gradients pass */
} Levels;

static Node *bound_of(const TfOp *tf_op, Node *x, int index, const char *name, double fallback)
{
    if (tf_op->variant == FROM_ATTRIBUTES)
        return like(x, float_attribute(tf_op, name, fallback));
    if (tf_op->variant == FROM_SCALARS) {
        expect_rank(input(tf_op, index), 0);
        return input(tf_op, index);
    }
    if (x->shape.rank == 0)
        decline(tf_op->context, DECLINE_SHAPE, "a scalar has no channels");
    return conform(input(tf_op, index), SHAPE(x->shape.extents[x->shape.rank - 1]));
}

/* The range follows `x`, which is the operand at `index`. */
static Levels levels_for(const TfOp *tf_op, int index)
{
    int64_t bits = int_attribute(tf_op, "num_bits", 8);
    if (bits < 2 || bits > 16)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "num_bits");
    Node *x = input(tf_op, index), *zero = like(x, 0);
    Node *low = bound_of(tf_op, x, index + 1, "min", -6);
    Node *high = bound_of(tf_op, x, index + 2, "max", 6);
    Node *first = like(x, (double)int_attribute(tf_op, "narrow_range", false));
    Node *last = like(x, (double)((1 << bits) - 1)), *width = subtract(high, low);

    Levels levels = {.spacing = divide(width, subtract(last, first)),
                     .density = divide(subtract(last, first), width),
                     .is_absent = both(equal(low, zero), equal(high, zero))};
    Node *is_sound = both(less(like(x, 1e-30), levels.spacing), less(width, like(x, 1e30)));
    require(tf_op->variant == FROM_ATTRIBUTES ? is_sound : either(is_sound, levels.is_absent),
            "a range is empty or extreme");
    Node *origin = round_away(clamp(subtract(first, divide(low, levels.spacing)), first, last));
    levels.low = multiply(subtract(first, origin), levels.spacing);
    levels.high = multiply(subtract(last, origin), levels.spacing);
    return levels;
}

/* One of TensorFlow's kernels divides where the others multiply, which decides ties. */
static Node *in_levels(const TfOp *tf_op, const Levels *levels, Node *x)
{
    return tf_op->variant == FROM_SCALARS ? divide(x, levels->spacing)
                                          : multiply(x, levels->density);
}

static Node *round_up_halves(Node *x)
{
    return unary(OP_FLOOR, add(x, like(x, 0.5)));
}

static void lower_quantize(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Levels levels = levels_for(tf_op, 0);
    require(equal(x, x), "an operand is NaN");
    Node *origin = round_up_halves(in_levels(tf_op, &levels, unary(OP_NEGATE, levels.low)));
    Node *above =
        in_levels(tf_op, &levels, subtract(clamp(x, levels.low, levels.high), levels.low));
    Node *nearest = multiply(round_up_halves(subtract(above, origin)), levels.spacing);
    output(tf_op, 0, choose(levels.is_absent, like(x, 0), nearest));
}

/* The sum of the gradients that `is_beyond` marks, in the shape of the bound. */
static Node *bound_gradient(const Levels *levels, Node *gradient, Node *is_beyond)
{
    Shape shape = levels->low->shape;
    Node *marked = multiply(gradient, cast(is_beyond, gradient->dtype));
    Node *sum = reduce(OP_ADD, marked, (1 << (gradient->shape.rank - shape.rank)) - 1);
    return choose(levels->is_absent, like(gradient, 0), reshape(sum, shape));
}

static void lower_quantize_gradient(TfOp *tf_op)
{
    Node *x = input(tf_op, 1), *gradient = conform(input(tf_op, 0), x->shape);
    Levels levels = levels_for(tf_op, 1);
    Node *is_inside = both(less_equal(levels.low, x), less_equal(x, levels.high));
    output(tf_op, 0, multiply(gradient, cast(either(is_inside, levels.is_absent), x->dtype)));
    if (tf_op->variant != FROM_ATTRIBUTES) {
        output(tf_op, 1, bound_gradient(&levels, gradient, less(x, levels.low)));
        output(tf_op, 2, bound_gradient(&levels, gradient, less(levels.high, x)));
    }
}

const Rule quantization_rules[] = {
    {"FakeQuantWithMinMaxArgs", lower_quantize, FROM_ATTRIBUTES},
    {"FakeQuantWithMinMaxArgsGradient", lower_quantize_gradient, FROM_ATTRIBUTES},
    {"FakeQuantWithMinMaxVars", lower_quantize, FROM_SCALARS},
    {"FakeQuantWithMinMaxVarsGradient", lower_quantize_gradient, FROM_SCALARS},
    {"FakeQuantWithMinMaxVarsPerChannel", lower_quantize, FOR_EACH_CHANNEL},
    {"FakeQuantWithMinMaxVarsPerChannelGradient", lower_quantize_gradient, FOR_EACH_CHANNEL},
    {0},
};
