/* Ops that cut boxes out of tensors, or join them: slices, splits, stacks and padding. */
#include "frontend/ops/formulas.h"

/* A strided slice: a box of its source, and the shape that its elements are given. */
typedef struct {
    Box box;
    Shape shape;
} Selection;

static Node *from_either_end(Node *position, Node *extent)
{
    return choose(less(position, like(extent, 0)), add(position, extent), position);
}

/* Python's rule for `begin:end:step`, where a NULL bound is left out. */
static void select_span(Box *box, int axis, Node *begin, Node *end, Node *step)
{
    Node *extent = box->shape.extents[axis], *zero = like(extent, 0), *one = like(extent, 1);
    require(not_equal(step, zero), "strides must be non-zero");
    if (!begin && !end && step == one)
        return;
    Node *is_up = less(zero, step);
    Node *lowest = choose(is_up, zero, like(extent, -1));
    Node *highest = choose(is_up, extent, subtract(extent, one));
    begin = begin ? clamp(from_either_end(begin, extent), lowest, highest)
                  : choose(is_up, lowest, highest);
    end =
        end ? clamp(from_either_end(end, extent), lowest, highest) : choose(is_up, highest, lowest);
    Node *span = choose(is_up, subtract(end, begin), subtract(begin, end));
    Node *stride = minimum(choose(is_up, step, unary(OP_NEGATE, step)), like(step, 0x1p62));
    box->starts[axis] = begin;
    box->steps[axis] = step;
    box->shape.extents[axis] =
        maximum(binary(OP_QUOTIENT, add(span, subtract(stride, one)), stride), zero);
}

static void select_position(Box *box, int axis, Node *position, Node *step)
{
    Node *extent = box->shape.extents[axis];
    require(less(like(step, 0), step), "only stride 1 allowed on non-range indexing");
    box->starts[axis] = from_either_end(position, extent);
    require_within(box->starts[axis], extent, "slice index");
    box->shape.extents[axis] = like(extent, 1);
}

static bool has_bit(const TfOp *tf_op, const char *mask, int bit)
{
    return int_attribute(tf_op, mask, 0) >> bit & 1;
}

/* Reads the operands begin, end and strides, from `first` on. */
static Selection select_box(const TfOp *tf_op, const Node *source, int first)
{
    Shape begins = integers_input(tf_op, first), ends = integers_input(tf_op, first + 1);
    Shape steps = integers_input(tf_op, first + 2);
    int named_axes = 0, ellipses = 0, rank = source->shape.rank, axis = 0;
    for (int i = 0; i < begins.rank; i++) {
        ellipses += has_bit(tf_op, "ellipsis_mask", i);
        named_axes += !has_bit(tf_op, "ellipsis_mask", i) && !has_bit(tf_op, "new_axis_mask", i);
    }
    if (ends.rank != begins.rank || steps.rank != begins.rank || named_axes > rank || ellipses > 1)
        decline(tf_op->context, DECLINE_SHAPE, "a slice does not fit its tensor");
    Selection selection = {.box = whole_box(source)};
    for (int i = 0; i < begins.rank; i++) {
        if (has_bit(tf_op, "ellipsis_mask", i)) {
            shape_extend(&selection.shape, &source->shape, axis, axis + rank - named_axes);
            axis += rank - named_axes;
        } else if (has_bit(tf_op, "new_axis_mask", i)) {
            shape_append(&selection.shape, index_constant(tf_op->program, 1));
        } else if (has_bit(tf_op, "shrink_axis_mask", i)) {
            select_position(&selection.box, axis++, begins.extents[i], steps.extents[i]);
        } else {
            select_span(&selection.box, axis,
                        has_bit(tf_op, "begin_mask", i) ? NULL : begins.extents[i],
                        has_bit(tf_op, "end_mask", i) ? NULL : ends.extents[i], steps.extents[i]);
            shape_append(&selection.shape, selection.box.shape.extents[axis++]);
        }
    }
    shape_extend(&selection.shape, &source->shape, axis, rank);
    return selection;
}

static void lower_strided_slice(TfOp *tf_op)
{
    Selection selection = select_box(tf_op, input(tf_op, 0), 1);
    output(tf_op, 0, reshape(slice(input(tf_op, 0), &selection.box), selection.shape));
}

static Node *write_selection(const TfOp *tf_op, Node *base, bool broadcasts)
{
    Selection selection = select_box(tf_op, base, 1);
    Node *value = input(tf_op, 4);
    if (broadcasts)
        value = broadcast_to(value, broadcast_shapes(&value->shape, &selection.shape));
    value = reshape(conform(value, selection.shape), selection.box.shape);
    return update_box(base, value, &selection.box, OP_NONE);
}

static void lower_strided_slice_gradient(TfOp *tf_op)
{
    Node *base = zeros(tf_op->program, input(tf_op, 4)->dtype, shape_input(tf_op, 0));
    output(tf_op, 0, write_selection(tf_op, base, false));
}

UNARY_FORMULA(lower_strided_update, write_selection(tf_op, x, true))

static void lower_strided_assign(TfOp *tf_op)
{
    assign_variable(tf_op, 0, write_selection(tf_op, read_variable(tf_op, 0), true));
}

static void lower_slice(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Shape begins = integers_input(tf_op, 1), sizes = integers_input(tf_op, 2);
    expect_rank(x, begins.rank);
    expect_rank(x, sizes.rank);
    Box box = whole_box(x);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Node *begin = begins.extents[axis], *size = sizes.extents[axis], *zero = like(size, 0);
        Node *rest = subtract(x->shape.extents[axis], begin);
        size = choose(equal(size, like(size, -1)), rest, size);
        require(both(both(less_equal(zero, begin), less_equal(zero, size)), less_equal(size, rest)),
                "a slice is out of range");
        box.starts[axis] = begin;
        box.shape.extents[axis] = maximum(size, zero);
    }
    output(tf_op, 0, slice(x, &box));
}

static Node **inputs_from(const TfOp *tf_op, int first, int count)
{
    Node **nodes = NEW(tf_op->context, Node *, count > 0 ? count : 1);
    nodes[0] = input(tf_op, first);
    for (int i = 1; i < count; i++)
        nodes[i] = input(tf_op, first + i);
    return nodes;
}

/* The variant is 1 when the axis comes first. */
static void lower_concatenate(TfOp *tf_op)
{
    int count = tf_op->node->input_count - 1;
    Node **pieces = inputs_from(tf_op, tf_op->variant, count);
    int axis = axis_input(tf_op, tf_op->variant ? 0 : count, pieces[0]->shape.rank);
    output(tf_op, 0, concatenate(pieces, count > 0 ? count : 1, axis));
}

static void lower_concatenation_offsets(TfOp *tf_op)
{
    Node *offset = index_constant(tf_op->program, 0), *zero = offset;
    for (int i = 1; i < tf_op->node->input_count; i++) {
        Shape shape = integers_input(tf_op, i), offsets = shape;
        int joined = axis_input(tf_op, 0, shape.rank);
        for (int axis = 0; axis < shape.rank; axis++)
            offsets.extents[axis] = axis == joined ? offset : zero;
        output(tf_op, i - 1, shape_tensor(tf_op->program, &offsets, input(tf_op, i)->dtype));
        offset = add(offset, shape.extents[joined]);
    }
}

static void lower_stack(TfOp *tf_op)
{
    int count = tf_op->node->input_count;
    Node **pieces = inputs_from(tf_op, 0, count);
    Shape shape = pieces[0]->shape;
    int axis = normal_axis(tf_op, int_attribute(tf_op, "axis", 0), shape.rank + 1);
    if (!shape.rank) {
        output(tf_op, 0,
               pack(tf_op->program, pieces[0]->dtype, SHAPE(index_constant(tf_op->program, count)),
                    pieces));
        return;
    }
    for (int i = 0; i < count; i++)
        pieces[i] = expand(conform(pieces[i], shape), axis);
    output(tf_op, 0, concatenate(pieces, count, axis));
}

static void lower_unstack(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    int axis = normal_axis(tf_op, int_attribute(tf_op, "axis", 0), x->shape.rank);
    Shape shape = x->shape;
    shape.extents[axis] = index_constant(tf_op->program, tf_op->node->output_count);
    x = conform(x, shape);
    for (int i = 0; i < tf_op->node->output_count; i++)
        output(tf_op, i, take(x, axis, index_constant(tf_op->program, i)));
}

static void lower_split(TfOp *tf_op)
{
    Node *x = input(tf_op, 1), *count = index_constant(tf_op->program, tf_op->node->output_count);
    int axis = axis_input(tf_op, 0, x->shape.rank);
    Node *size = divide_extents(x->shape.extents[axis], count);
    require(equal(multiply_extents(size, count), x->shape.extents[axis]),
            "Number of ways to split should evenly divide the split dimension");
    for (int i = 0; i < tf_op->node->output_count; i++)
        output(tf_op, i, slice_axis(x, axis, multiply(size, like(size, i)), size));
}

static void lower_split_by_sizes(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *count = index_constant(tf_op->program, tf_op->node->output_count);
    Node *sizes = conform(input(tf_op, 1), SHAPE(count)), *zero = like(count, 0);
    int axis = axis_input(tf_op, 2, x->shape.rank);
    Node *rest = x->shape.extents[axis], *start = zero, *inferred_count = zero;
    for (int i = 0; i < tf_op->node->output_count; i++)
        rest = subtract(rest, maximum(as_index(scalar_at(sizes, i)), zero));
    Node **extents = NEW(tf_op->context, Node *, tf_op->node->output_count);
    for (int i = 0; i < tf_op->node->output_count; i++) {
        Node *size = as_index(scalar_at(sizes, i)), *is_inferred = equal(size, like(size, -1));
        inferred_count = add(inferred_count, cast(is_inferred, I64));
        extents[i] = checked_extent(choose(is_inferred, rest, size));
    }
    require(choose(equal(inferred_count, zero), equal(rest, zero),
                   equal(inferred_count, like(zero, 1))),
            "The sizes of a split must add up to the split dimension");
    for (int i = 0; i < tf_op->node->output_count; start = add(start, extents[i++]))
        output(tf_op, i, slice_axis(x, axis, start, extents[i]));
}

static void lower_reverse(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Shape axes = integers_input(tf_op, 1);
    for (int i = 0, seen = 0; i < axes.rank; i++) {
        int axis = normal_axis(tf_op, constant_of(axes.extents[i]), x->shape.rank);
        if (seen >> axis & 1)
            decline(tf_op->context, DECLINE_SHAPE, "an axis is reversed twice");
        seen |= 1 << axis;
        x = reverse_axis(x, axis);
    }
    output(tf_op, 0, x);
}

/* A tensor that is `filler` outside the box. A thin border is written alone. */
static Node *border_of(Node *filler, Shape shape, const Box *inside)
{
    enum { LEAST_SIZE = 1 << 14 };
    int64_t size = static_size(&shape), covered = static_size(&inside->shape);
    bool is_known = size >= LEAST_SIZE && covered > size / 4 * 3;
    for (int axis = 0; axis < shape.rank; axis++)
        is_known &= is_constant(inside->starts[axis]);
    if (!is_known)
        return broadcast_to(filler, shape);
    Node *border = undefined(program_of(filler), filler->dtype, shape);
    Box rest = whole_box(border);
    for (int axis = 0; axis < shape.rank; axis++) {
        Node *start = inside->starts[axis], *count = inside->shape.extents[axis];
        Box before = rest, after = rest;
        before.shape.extents[axis] = start;
        after.starts[axis] = add(start, count);
        after.shape.extents[axis] = subtract(shape.extents[axis], after.starts[axis]);
        border = update_box(update_box(border, filler, &before, OP_NONE), filler, &after, OP_NONE);
        rest.starts[axis] = start;
        rest.shape.extents[axis] = count;
    }
    return border;
}

static void lower_pad(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *filler = tf_op->variant ? scalar_input(tf_op, 2) : like(x, 0);
    Node *paddings = conform(input(tf_op, 1), SHAPE(index_constant(tf_op->program, x->shape.rank),
                                                    index_constant(tf_op->program, 2)));
    Box box = whole_box(x);
    Shape shape = x->shape;
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        box.starts[axis] = checked_extent(as_index(scalar_at(paddings, 2 * axis)));
        Node *after = checked_extent(as_index(scalar_at(paddings, 2 * axis + 1)));
        Node *padded = add(shape.extents[axis], add(box.starts[axis], after));
        shape.extents[axis] = padded == shape.extents[axis] ? padded : checked_extent(padded);
    }
    require_countable(&shape);
    output(tf_op, 0, update_box(border_of(filler, shape, &box), x, &box, OP_NONE));
}

const Rule slice_rules[] = {
    {"Concat", lower_concatenate, 1},
    {"ConcatOffset", lower_concatenation_offsets},
    {"ConcatV2", lower_concatenate, 0},
    {"Pack", lower_stack},
    {"Pad", lower_pad, false},
    {"PadV2", lower_pad, true},
    {"ResourceStridedSliceAssign", lower_strided_assign},
    {"ReverseV2", lower_reverse},
    {"Slice", lower_slice},
    {"Split", lower_split},
    {"SplitV", lower_split_by_sizes},
    {"StridedSlice", lower_strided_slice},
    {"StridedSliceGrad", lower_strided_slice_gradient},
    {"TensorStridedSliceUpdate", lower_strided_update},
    {"Unpack", lower_unstack},
    {0},
};
