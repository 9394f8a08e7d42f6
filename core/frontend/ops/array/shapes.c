/* Ops that read shapes, change them, or make a tensor from one. */
#include "frontend/tf_op.h"

/* An extent that goes through int32 and back is still that extent. */
static Node *as_reported(const TfOp *tf_op, Node *extent)
{
    Dtype dtype = dtype_attribute(tf_op, "out_type", I32);
    if (dtype == I32 && is_constant(extent) && extent->number > INT32_MAX)
        decline(tf_op->context, DECLINE_SHAPE, "an extent does not fit int32");
    extent->is_extent = !is_constant(extent);
    return cast(extent, dtype);
}

static void lower_shape(TfOp *tf_op)
{
    for (int i = 0; i < tf_op->node->input_count; i++) {
        Shape shape = input(tf_op, i)->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.extents[axis] = as_reported(tf_op, shape.extents[axis]);
        output(tf_op, i,
               shape_tensor(tf_op->program, &shape, dtype_attribute(tf_op, "out_type", I32)));
    }
}

UNARY_FORMULA(lower_size, as_reported(tf_op, size_of(x)))
UNARY_FORMULA(lower_rank, integer_constant(tf_op->program, I32, x->shape.rank))
UNARY_FORMULA(lower_expand, expand(x, axis_input(tf_op, 1, x->shape.rank + 1)))

static void lower_ones_like(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    if (x->dtype == U32 || x->dtype == U64)
        decline(tf_op->context, DECLINE_DTYPE, "Grappler may fold these ones into zeros");
    output(tf_op, 0, broadcast_to(like(x, 1), x->shape));
}

static void lower_zeros_like(TfOp *tf_op)
{
    Value *value = input_value(tf_op, 0);
    if (value->kind == VALUE_LIST || value->kind == VALUE_OPTIONAL)
        output_value(tf_op, 0, zeros_of_variant(tf_op->program, value));
    else
        output(tf_op, 0, zeros(tf_op->program, input(tf_op, 0)->dtype, value->node->shape));
}

static void lower_fill(TfOp *tf_op)
{
    Shape shape = shape_input(tf_op, 0);
    output(tf_op, 0, broadcast_to(scalar_input(tf_op, 1), shape));
}

static void lower_empty(TfOp *tf_op)
{
    Dtype dtype = dtype_attribute(tf_op, "dtype", DTYPE_COUNT);
    output(tf_op, 0, zeros(tf_op->program, dtype, shape_input(tf_op, 0)));
}

static void lower_reshape(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *size = size_of(x), *zero = like(size, 0), *one = like(size, 1);
    Shape asked = integers_input(tf_op, 1), shape = asked;
    Node *is_inferred[SF_MAX_RANK], *inferred_count = zero;
    for (int axis = 0; axis < shape.rank; axis++) {
        is_inferred[axis] = equal(asked.extents[axis], like(size, -1));
        inferred_count = add(inferred_count, cast(is_inferred[axis], I64));
        shape.extents[axis] = checked_extent(choose(is_inferred[axis], one, asked.extents[axis]));
    }
    require(less_equal(inferred_count, one), "Only one input size may be -1");
    require_countable(&shape);
    Node *known = size_between(tf_op->program, &shape, 0, shape.rank);
    /* TensorFlow infers an extent beside a zero from the other extents. We leave that to it. */
    if (!is_filled_with(inferred_count, 0))
        require(either(equal(inferred_count, zero), not_equal(known, zero)),
                "Reshape cannot infer the missing input size for an empty tensor");
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] =
            choose(is_inferred[axis], divide_extents(size, known), shape.extents[axis]);
    Node *new_size = size_between(tf_op->program, &shape, 0, shape.rank);
    require(equal(size, new_size), "a reshape changes the size");
    output(tf_op, 0, reshape(x, shape));
}

static void lower_squeeze(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *one = index_constant(tf_op->program, 1);
    const Attribute *axes = find_attribute(tf_op->node, "squeeze_dims", ATTRIBUTE_INTS);
    int named = 0;
    for (int i = 0; axes && i < axes->count; i++)
        named |= 1 << normal_axis(tf_op, axes->numbers[i], x->shape.rank);
    Shape required = x->shape, shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Node *extent = x->shape.extents[axis];
        if (!named && !is_constant(extent))
            decline(tf_op->context, DECLINE_NOT_CONSTANT,
                    "a squeeze's rank is known only at run time");
        if (named ? named >> axis & 1 : extent == one)
            required.extents[axis] = one;
        else
            shape_append(&shape, extent);
    }
    output(tf_op, 0, reshape(conform(x, required), shape));
}

static void permutation_input(const TfOp *tf_op, int index, int rank, int *permutation)
{
    Shape axes = integers_input(tf_op, index);
    int seen = 0;
    for (int i = 0; i < axes.rank; i++) {
        permutation[i] = normal_axis(tf_op, constant_of(axes.extents[i]), rank);
        seen |= 1 << permutation[i];
    }
    if (axes.rank != rank || seen != (1 << rank) - 1)
        decline(tf_op->context, DECLINE_SHAPE, "the axes are not a permutation");
}

static void lower_transpose(TfOp *tf_op)
{
    int permutation[SF_MAX_RANK];
    permutation_input(tf_op, 1, input(tf_op, 0)->shape.rank, permutation);
    output(tf_op, 0, transpose(input(tf_op, 0), permutation));
}

static void lower_invert_permutation(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    expect_rank(x, 1);
    int64_t count = static_size(&x->shape);
    if (count >= 0 && count <= SF_MAX_RANK && is_listed(x)) {
        int permutation[SF_MAX_RANK];
        Shape inverse = {.rank = (int)count};
        permutation_input(tf_op, 0, inverse.rank, permutation);
        for (int i = 0; i < inverse.rank; i++)
            inverse.extents[permutation[i]] = index_constant(tf_op->program, i);
        output(tf_op, 0, shape_tensor(tf_op->program, &inverse, x->dtype));
        return;
    }
    Node *positions = cast(iota(x->shape.extents[0], 0, 1), x->dtype);
    Node *inverse = scatter_rows(broadcast_to(like(x, -1), x->shape), x, positions, OP_NONE);
    require(less_equal(like(x, 0), inverse), "an index is duplicated in the permutation");
    output(tf_op, 0, inverse);
}

static void lower_broadcast_to(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Shape shape = shape_input(tf_op, 1);
    for (int axis = 0, skipped = shape.rank - x->shape.rank; axis < x->shape.rank && skipped >= 0;
         axis++) {
        Node *from = x->shape.extents[axis], *to = shape.extents[skipped + axis];
        Node *fits = either(equal(from, to), equal(from, like(from, 1)));
        if (is_filled_with(fits, 0))
            decline(tf_op->context, DECLINE_SHAPE, "a tensor does not broadcast to the shape");
        require(fits, "an extent cannot be broadcast");
    }
    output(tf_op, 0, broadcast_to(x, shape));
}

static void lower_broadcast_shapes(TfOp *tf_op)
{
    Shape a = shape_input(tf_op, 0), b = shape_input(tf_op, 1), shape = broadcast_shapes(&a, &b);
    output(tf_op, 0, shape_tensor(tf_op->program, &shape, input(tf_op, 0)->dtype));
}

/* The axes along which `shape` is stretched to `full`, with those that are 1 in both. */
static Value *stretched_axes(TfOp *tf_op, const Shape *shape, const Shape *full)
{
    Shape axes = {0};
    for (int axis = 0, skipped = full->rank - shape->rank; axis < full->rank; axis++) {
        if (axis < skipped || is_filled_with(shape->extents[axis - skipped], 1))
            shape_append(&axes, index_constant(tf_op->program, axis));
        else if (shape->extents[axis - skipped] != full->extents[axis])
            return value_new(
                tf_op->context,
                (Value){.kind = VALUE_AXES, .node = undefined(tf_op->program, I32, *shape)});
    }
    return tensor_value(shape_tensor(tf_op->program, &axes, input(tf_op, 0)->dtype));
}

static void lower_broadcast_gradient_axes(TfOp *tf_op)
{
    Shape a = shape_input(tf_op, 0), b = shape_input(tf_op, 1), full = broadcast_shapes(&a, &b);
    if (same_shape(&a, &b))
        a = b = full = SCALAR_SHAPE;
    output_value(tf_op, 0, stretched_axes(tf_op, &a, &full));
    output_value(tf_op, 1, stretched_axes(tf_op, &b, &full));
}

static void lower_tile(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Shape repeats = shape_input(tf_op, 1), shape = x->shape;
    expect_rank(x, repeats.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        Node *extent = shape.extents[axis];
        shape.extents[axis] = multiply_extents(extent, repeats.extents[axis]);
        if (is_filled_with(extent, 1) || is_filled_with(repeats.extents[axis], 1)) {
            x = broadcast_to(x, shape);
            continue;
        }
        x = expand(x, axis);
        Shape repeated = x->shape;
        repeated.extents[axis] = repeats.extents[axis];
        require_countable(&repeated);
        x = reshape(broadcast_to(x, repeated), shape);
    }
    output(tf_op, 0, x);
}

static Node *range_count(Node *start, Node *limit, Node *step)
{
    if (dtype_in(step->dtype, FLOATS)) {
        Node *count = unary(OP_CEIL, unary(OP_MAGNITUDE, divide(subtract(limit, start), step)));
        require(less(count, like(count, 0x1p62)),
                "Requires ((limit - start) / delta) to be finite");
        return cast(count, I64);
    }
    Node *span = subtract(as_index(limit), as_index(start)), *stride = as_index(step);
    Node *is_down = less(stride, like(stride, 0));
    span = choose(is_down, unary(OP_NEGATE, span), span);
    stride = choose(is_down, unary(OP_NEGATE, stride), stride);
    return binary(OP_QUOTIENT, add(span, subtract(stride, like(stride, 1))), stride);
}

static void lower_range(TfOp *tf_op)
{
    Node *start = scalar_input(tf_op, 0), *limit = scalar_input(tf_op, 1),
         *step = scalar_input(tf_op, 2);
    Node *zero = like(step, 0);
    require(not_equal(step, zero), "Requires delta != 0");
    require(choose(less(zero, step), less_equal(start, limit), less_equal(limit, start)),
            "Requires start <= limit when delta > 0, and start >= limit when delta < 0");
    Node *count = range_count(start, limit, step);
    output(tf_op, 0, range(start, step, maximum(count, like(count, 0))));
}

static Dtype unsigned_of(int bytes)
{
    return bytes == 8 ? U64 : bytes == 4 ? U32 : bytes == 2 ? U16 : U8;
}

/* A wide element is a last axis of narrow ones, the low one first. */
static void lower_bitcast(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Dtype dtype = dtype_attribute(tf_op, "type", DTYPE_COUNT);
    int from = dtype_info[x->dtype].bytes, to = dtype_info[dtype].bytes;
    int narrow = from < to ? from : to, wide = from + to - narrow, last = x->shape.rank - 1;
    Node *count = index_constant(tf_op->program, wide / narrow);
    Node *shifts = cast(range(like(count, 0), like(count, 8 * narrow), count), unsigned_of(wide));
    if (from != to)
        x = cast(bitcast(x, unsigned_of(from)), shifts->dtype);
    if (from > to)
        x = cast(binary(OP_SHIFT_RIGHT, expand(x, last + 1), shifts), unsigned_of(to));
    if (from < to) {
        Shape shape = x->shape;
        shape.extents[normal_axis(tf_op, -1, shape.rank)] = count;
        x = reduce(OP_ADD, binary(OP_SHIFT_LEFT, conform(x, shape), shifts), 1 << last);
        x = take(x, last, like(count, 0));
    }
    output(tf_op, 0, bitcast(x, dtype));
}

const Rule shape_rules[] = {
    {"Bitcast", lower_bitcast},
    {"BroadcastArgs", lower_broadcast_shapes},
    {"BroadcastGradientArgs", lower_broadcast_gradient_axes},
    {"BroadcastTo", lower_broadcast_to},
    {"ConjugateTranspose", lower_transpose},
    {"Empty", lower_empty},
    {"ExpandDims", lower_expand},
    {"Fill", lower_fill},
    {"InvertPermutation", lower_invert_permutation},
    {"OnesLike", lower_ones_like},
    {"Range", lower_range},
    {"Rank", lower_rank},
    {"Reshape", lower_reshape},
    {"Shape", lower_shape},
    {"ShapeN", lower_shape},
    {"Size", lower_size},
    {"Squeeze", lower_squeeze},
    {"Tile", lower_tile},
    {"Transpose", lower_transpose},
    {"ZerosLike", lower_zeros_like},
    {0},
};
