/* XLA's stateless random ops. On a CPU and on a GPU they take the same Philox words as TensorFlow's
 * kernels do, but make other numbers of them. */
#include <float.h>

#include "frontend/ops/formulas.h"
#include "frontend/ops/random.h"
#include "frontend/rewrites/xla.h"

enum { NEWEST_RELEASE = 222 }; /* whose numbers the tests have been held against */

/* Where a size depends on data, XLA draws for its upper bound and keeps a corner of that. Only
 * along the first axis are those the same numbers. */
static Shape drawn_shape(const TfOp *tf_op)
{
    if (tf_op->program->options.tensorflow_release > NEWEST_RELEASE)
        decline(tf_op->context, DECLINE_XLA_RANDOM, "this release of XLA is not known");
    Shape shape = shape_input(tf_op, 0);
    for (int axis = 1; axis < shape.rank; axis++)
        constant_of(shape.extents[axis]);
    return shape;
}

/* Each word's high bits, as a fraction. */
static Node *uniform(const TfOp *tf_op, Shape shape)
{
    Dtype dtype = result_dtype(tf_op, "dtype", FLOATS);
    Draws draws = take_draws(tf_op, shape);
    Node *words = random_words(&draws, dtype);
    int kept = (dtype == F32 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1;
    Node *bits = binary(OP_SHIFT_RIGHT, words, like(words, 8 * dtype_info[dtype].bytes - kept));
    Node *fraction = cast(bitcast(bits, dtype == F32 ? I32 : I64), dtype);
    return multiply(fraction, like(fraction, ldexp(1, -kept)));
}

static void lower_uniform(TfOp *tf_op)
{
    output(tf_op, 0, uniform(tf_op, drawn_shape(tf_op)));
}

static void lower_integers(TfOp *tf_op)
{
    drawn_shape(tf_op);
    lower_as_usual(tf_op);
}

/* The first axis of even extent, or else the first of the longest. */
static int paired_axis(const Shape *shape)
{
    int longest = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (constant_of(shape->extents[axis]) % 2 == 0)
            return axis;
        if (constant_of(shape->extents[axis]) > constant_of(shape->extents[longest]))
            longest = axis;
    }
    return longest;
}

/* The Box-Muller transform, of pairs that are neighbours along one axis. */
static void lower_normal(TfOp *tf_op)
{
    Program *program = tf_op->program;
    Shape wanted = drawn_shape(tf_op);
    Shape shape = wanted.rank ? wanted : SHAPE(index_constant(program, 1));
    int axis = paired_axis(&shape);
    Node *length = shape.extents[axis], *zero = like(length, 0), *one = like(length, 1);
    int64_t pair_count = (constant_of(length) + 1) / 2;
    Node *outer = size_between(program, &shape, 0, axis),
         *inner = size_between(program, &shape, axis + 1, shape.rank);
    Node *pairs =
        uniform(tf_op, SHAPE(outer, index_constant(program, pair_count), like(one, 2), inner));
    Node *first = maximum(slice_axis(pairs, 2, zero, one), like(pairs, 1e-7f));
    Node *radius = unary(OP_SQRT, multiply(unary(OP_LOG, first), like(pairs, -2)));
    Node *angle = multiply(slice_axis(pairs, 2, one, one), like(pairs, 2 * M_PI));
    Node *halves[] = {multiply(unary(OP_SIN, angle), radius),
                      multiply(unary(OP_COS, angle), radius)};
    Node *padded = reshape(concatenate(halves, 2, 2),
                           SHAPE(outer, index_constant(program, 2 * pair_count), inner));
    output(tf_op, 0, reshape(slice_axis(padded, 1, zero, length), wanted));
}

/* The quantile of a uniform draw, between the probabilities of two deviations either way. */
static void lower_truncated_normal(TfOp *tf_op)
{
    Node *drawn = uniform(tf_op, drawn_shape(tf_op)), *share = cast(drawn, F64);
    double tail = erfc(M_SQRT2) / 2;
    Node *p = add(multiply(share, like(share, 1 - 2 * tail)), like(share, tail));
    Node *x = cast(normal_quantile(p), drawn->dtype);
    output(tf_op, 0, clamp(x, like(x, -2), like(x, 2)));
}

static void lower_other_algorithm(TfOp *tf_op)
{
    decline(tf_op->context, DECLINE_XLA_RANDOM, "%s", tf_op->node->op);
}

const Rule xla_random_rules[] = {
    {"StatelessRandomGammaV3", lower_other_algorithm},
    {"StatelessRandomNormalV2", lower_normal, KEYED},
    {"StatelessRandomUniformFullIntV2", lower_integers},
    {"StatelessRandomUniformIntV2", lower_integers},
    {"StatelessRandomUniformV2", lower_uniform, KEYED},
    {"StatelessShuffle", lower_other_algorithm},
    {"StatelessTruncatedNormalV2", lower_truncated_normal, KEYED},
    {0},
};
