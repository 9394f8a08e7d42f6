/* Reductions along axes. */
#include <float.h>

#include "frontend/rewrites/grappler.h"

static int axes_input(const TfOp *tf_op, int index, int rank)
{
    Shape axes = integers_input(tf_op, index);
    int mask = 0;
    for (int i = 0; i < axes.rank; i++) {
        int bit = 1 << normal_axis(tf_op, constant_of(axes.extents[i]), rank);
        if (mask & bit)
            decline(tf_op->context, DECLINE_SHAPE, "an axis is reduced twice");
        mask |= bit;
    }
    return mask;
}

static Shape shape_of_axes(const Shape *shape, int axes)
{
    Shape selected = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            shape_append(&selected, shape->extents[axis]);
    return selected;
}

static void output_reduced(TfOp *tf_op, Node *reduced, int axes)
{
    bool keeps_axes = int_attribute(tf_op, "keep_dims", false);
    output(tf_op, 0,
           keeps_axes ? reduced : reshape(reduced, shape_of_axes(&reduced->shape, ~axes)));
}

/* Undoes a broadcast from `shape`, where only run time knows which axes it stretched: each axis in
 * doubt is split into its own extent and its repeats, one of which is 1. */
static Node *sum_to_shape(Node *x, const Shape *shape)
{
    for (int axis = 0, skipped = x->shape.rank - shape->rank; axis < x->shape.rank; axis++) {
        Node *extent = x->shape.extents[axis], *one = like(extent, 1);
        Node *kept = axis < skipped ? one : shape->extents[axis - skipped];
        if (kept == one)
            x = reduce(OP_ADD, x, 1 << axis);
        if (kept == one || kept == extent)
            continue;
        require(either(equal(kept, extent), equal(kept, one)), "Incompatible shapes");
        Shape split = {0}, joined = x->shape;
        shape_extend(&split, &x->shape, 0, axis);
        shape_append(&split, choose(equal(kept, one), extent, one));
        shape_append(&split, kept);
        shape_extend(&split, &x->shape, axis + 1, x->shape.rank);
        joined.extents[axis] = kept;
        x = reshape(reduce(OP_ADD, reshape(x, split), 1 << axis), joined);
    }
    return x;
}

static void lower_reduction(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    const Value *axes = input_value(tf_op, 1);
    /* Gradients reshape this sum at once, so whether it keeps its axes cannot be seen. */
    if (axes->kind == VALUE_AXES && tf_op->variant == OP_ADD &&
        axes->node->shape.rank <= x->shape.rank) {
        output(tf_op, 0, sum_to_shape(x, &axes->node->shape));
        return;
    }
    int mask = axes_input(tf_op, 1, x->shape.rank);
    output_reduced(tf_op, reduce((Op)tf_op->variant, x, mask), mask);
}

static void lower_extreme(TfOp *tf_op)
{
    TfOp skipping;
    if (skip_monotonic(tf_op, &skipping)) {
        lower_extreme(&skipping);
        apply_skipped(tf_op, &skipping);
    } else {
        lower_reduction(tf_op);
    }
}

static void lower_mean(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    int axes = axes_input(tf_op, 1, x->shape.rank);
    Shape reduced = shape_of_axes(&x->shape, axes);
    Node *count = size_between(tf_op->program, &reduced, 0, reduced.rank), *mean;
    if (dtype_in(x->dtype, FLOATS)) {
        mean = divide(reduce(OP_ADD, x, axes), cast(count, x->dtype));
    } else {
        Dtype wide = dtype_in(x->dtype, UNSIGNED) ? U64 : I64;
        Node *sum = reduce(OP_ADD, cast(x, wide), axes);
        mean = cast(binary(OP_QUOTIENT, sum, cast(count, wide)), x->dtype);
    }
    output_reduced(tf_op, mean, axes);
}

static void lower_euclidean_norm(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    int axes = axes_input(tf_op, 1, x->shape.rank);
    output_reduced(tf_op, unary(OP_SQRT, reduce(OP_ADD, multiply(x, x), axes)), axes);
}

UNARY_FORMULA(lower_l2_loss, reduce_all(OP_ADD, multiply(multiply(x, x), like(x, 0.5))))

/* The first position that beats the type's most extreme finite value and all others, or else 0. */
static void lower_extreme_position(TfOp *tf_op)
{
    TfOp skipping;
    if (skip_monotonic(tf_op, &skipping)) {
        lower_extreme_position(&skipping);
        return;
    }
    Node *x = input(tf_op, 0);
    x = x->dtype == BOOL ? cast(x, I32) : x;
    int axis = axis_input(tf_op, 1, x->shape.rank), axes = 1 << axis;
    Op combiner = (Op)tf_op->variant;
    Node *count = x->shape.extents[axis], *worst = identity_of(tf_op->program, combiner, x->dtype);
    require(less(like(count, 0), count), "Reduction axis is empty");
    if (dtype_in(x->dtype, FLOATS))
        worst = like(x, (combiner == OP_MAXIMUM ? -1 : 1) * (x->dtype == F32 ? FLT_MAX : DBL_MAX));
    Node *counts = combiner == OP_MAXIMUM ? less(worst, x) : less(x, worst);
    Node *best = reduce(combiner, choose(counts, x, worst), axes);
    Dtype dtype = is_constant(count) && count->number <= INT32_MAX ? I32 : I64;
    Node *none = cast(count, dtype), *positions = cast(iota(count, 0, 1), dtype);
    while (positions->shape.rank < x->shape.rank - axis)
        positions = expand(positions, 1);
    Node *first = reduce(OP_MINIMUM, choose(both(counts, equal(x, best)), positions, none), axes);
    first = choose(equal(first, none), like(first, 0), first);
    output_reduced(tf_op, cast(first, dtype_attribute(tf_op, "output_type", I64)), axes);
}

const Rule reduction_rules[] = {
    {"All", lower_reduction, OP_AND},
    {"Any", lower_reduction, OP_OR},
    {"ArgMax", lower_extreme_position, OP_MAXIMUM},
    {"ArgMin", lower_extreme_position, OP_MINIMUM},
    {"EuclideanNorm", lower_euclidean_norm},
    {"L2Loss", lower_l2_loss},
    {"Max", lower_extreme, OP_MAXIMUM},
    {"Mean", lower_mean},
    {"Min", lower_extreme, OP_MINIMUM},
    {"Prod", lower_reduction, OP_MULTIPLY},
    {"Sum", lower_reduction, OP_ADD},
    {0},
};
