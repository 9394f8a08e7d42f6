/* Ops that move elements by a fixed pattern: rolls, mirrors, reversed sequences, blocks, patches.
 */
#include <string.h>

#include "frontend/ops/array/positions.h"
#include "frontend/ops/formulas.h"

static void lower_roll(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Shape shifts = integers_input(tf_op, 1), axes = integers_input(tf_op, 2);
    conform(input(tf_op, 1), input(tf_op, 2)->shape);
    for (int i = 0; i < axes.rank; i++) {
        int axis = normal_axis(tf_op, constant_of(axes.extents[i]), x->shape.rank);
        Node *extent = x->shape.extents[axis], *zero = like(extent, 0);
        Node *shift = binary(OP_REMAINDER, shifts.extents[i], extent);
        shift = maximum(choose(less(shift, zero), add(shift, extent), shift), zero);
        Node *rest = maximum(subtract(extent, shift), zero);
        Node *pieces[] = {slice_axis(x, axis, rest, shift), slice_axis(x, axis, zero, rest)};
        x = conform(concatenate(pieces, 2, axis), x->shape);
    }
    output(tf_op, 0, x);
}

/* The padding of one axis, and the ends of the tensor that it mirrors. */
typedef struct {
    Node *before, *after;
    Node *skipped; /* 1 when the outermost element is not repeated */
} Mirror;

static Mirror mirror_input(const TfOp *tf_op, int64_t axis)
{
    Node *rank = index_constant(tf_op->program, input(tf_op, 0)->shape.rank);
    Node *paddings = conform(input(tf_op, 1), SHAPE(rank, like(rank, 2)));
    return (Mirror){checked_extent(as_index(scalar_at(paddings, 2 * axis))),
                    checked_extent(as_index(scalar_at(paddings, 2 * axis + 1))),
                    like(rank, !strcmp(string_attribute(tf_op, "mode", ""), "REFLECT"))};
}

static bool is_idle(const Mirror *mirror)
{
    return is_filled_with(mirror->before, 0) && is_filled_with(mirror->after, 0);
}

/* The boxes of `x` that the padding before and after it hold, each read backwards. */
static void mirrored_boxes(const Mirror *mirror, const Node *x, int axis, Box *boxes)
{
    Node *room = subtract(x->shape.extents[axis], mirror->skipped), *back = like(room, -1);
    require(less_equal(maximum(mirror->before, mirror->after), room),
            "paddings must be less than the dimension size");
    for (int end = 0; end < 2; end++) {
        boxes[end] = whole_box(x);
        boxes[end].steps[axis] = back;
        boxes[end].starts[axis] = add(end ? room : add(mirror->before, mirror->skipped), back);
        boxes[end].shape.extents[axis] = end ? mirror->after : mirror->before;
    }
}

static void lower_mirror_pad(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        Mirror mirror = mirror_input(tf_op, axis);
        Box boxes[2];
        mirrored_boxes(&mirror, x, axis, boxes);
        if (!is_idle(&mirror))
            x = concatenate(NODES(slice(x, &boxes[0]), x, slice(x, &boxes[1])), axis);
    }
    output(tf_op, 0, x);
}

static void lower_mirror_pad_gradient(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Mirror mirror = mirror_input(tf_op, axis);
        if (is_idle(&mirror))
            continue;
        Node *end = subtract(x->shape.extents[axis], mirror.after);
        Node *inner =
            slice_axis(x, axis, mirror.before, checked_extent(subtract(end, mirror.before)));
        Box boxes[2];
        mirrored_boxes(&mirror, inner, axis, boxes);
        inner =
            update_box(inner, slice_axis(x, axis, like(end, 0), mirror.before), &boxes[0], OP_ADD);
        x = update_box(inner, slice_axis(x, axis, end, mirror.after), &boxes[1], OP_ADD);
    }
    output(tf_op, 0, x);
}

static void lower_reverse_sequence(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *positions[SF_MAX_RANK];
    int64_t time = int_attribute(tf_op, "seq_dim", -1),
            batch = int_attribute(tf_op, "batch_dim", 0);
    int rank = x->shape.rank;
    if (time < 0 || batch < 0 || time >= rank || batch >= rank || time == batch)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "seq_dim and batch_dim");
    Node *lengths = as_index(conform(input(tf_op, 1), SHAPE(x->shape.extents[batch])));
    require_within(lengths, add(x->shape.extents[time], like(lengths, 1)), "seq_lens");
    lengths = with_rank(lengths, rank - (int)batch);
    for (int axis = 0; axis < rank; axis++)
        positions[axis] = iota(x->shape.extents[axis], axis, rank);
    Node *step = positions[time];
    positions[time] =
        choose(less(step, lengths), subtract(subtract(lengths, like(step, 1)), step), step);
    output(tf_op, 0, gather(x, positions, x->shape));
}

static Node *blocks_in(Node *extent, Node *block)
{
    Node *count = divide_extents(extent, block);
    require(equal(multiply_extents(count, block), extent),
            "an extent is not divisible by the block size");
    return count;
}

/* The variant is 1 when depth moves to space. Either way, two of six axes change places. */
static void lower_blocks(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *const *extents = x->shape.extents;
    int64_t side = int_attribute(tf_op, "block_size", 0);
    if (side < 2 || side > INT16_MAX ||
        strcmp(string_attribute(tf_op, "data_format", "NHWC"), "NHWC") != 0)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "block_size or data_format");
    expect_rank(x, 4);
    Node *block = index_constant(tf_op->program, side), *area = like(block, (double)(side * side));
    Node *(*scale)(Node *, Node *) = tf_op->variant ? multiply_extents : blocks_in;
    Node *depth = (tf_op->variant ? blocks_in : multiply_extents)(extents[3], area);
    Shape shape = SHAPE(extents[0], scale(extents[1], block), scale(extents[2], block), depth);
    Shape split = tf_op->variant ? SHAPE(extents[0], extents[1], extents[2], block, block, depth)
                                 : SHAPE(extents[0], shape.extents[1], block, shape.extents[2],
                                         block, extents[3]);
    output(tf_op, 0, reshape(transpose(reshape(x, split), (int[]){0, 1, 3, 2, 4, 5}), shape));
}

static Node *window_attribute(const TfOp *tf_op, const char *name, int axis)
{
    const Attribute *found = attribute(tf_op, name, ATTRIBUTE_INTS);
    if (found->count != 4 || found->numbers[0] != 1 || found->numbers[3] != 1 ||
        found->numbers[axis] < 1 || found->numbers[axis] > INT32_MAX)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "%s", name);
    return index_constant(tf_op->program, found->numbers[axis]);
}

/* A patch is [rows, columns, channels], flattened. What lies outside the image is zero. */
static void lower_patches(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *one = index_constant(tf_op->program, 1), *zero = like(one, 0);
    expect_rank(x, 4);
    bool pads = !strcmp(string_attribute(tf_op, "padding", ""), "SAME");
    Shape split = SHAPE(x->shape.extents[0], one, one, one, one, x->shape.extents[3]);
    Node *positions[] = {iota(split.extents[0], 0, 6), NULL, NULL, iota(split.extents[5], 5, 6)};
    Node *is_inside = integer_constant(tf_op->program, BOOL, true);
    for (int axis = 1; axis <= 2; axis++) {
        Node *extent = x->shape.extents[axis], *last = subtract(extent, one);
        Node *taps = window_attribute(tf_op, "ksizes", axis),
             *rate = window_attribute(tf_op, "rates", axis);
        Node *stride = window_attribute(tf_op, "strides", axis),
             *reach = multiply(subtract(taps, one), rate);
        Node *room = pads ? last : subtract(last, reach);
        require(less_equal(zero, room), "a patch is larger than its image");
        Node *steps = maximum(binary(OP_QUOTIENT, room, stride), zero);
        Node *excess = maximum(subtract(add(multiply(steps, stride), reach), last), zero);
        split.extents[axis] = add(steps, one);
        split.extents[axis + 2] = taps;
        Node *place = add(multiply(iota(split.extents[axis], axis, 6), stride),
                          multiply(iota(taps, axis + 2, 6), rate));
        place = subtract(place, binary(OP_QUOTIENT, excess, like(one, 2)));
        positions[axis] = pads ? clamp(place, zero, last) : place;
        is_inside = pads ? both(is_inside, equal(place, positions[axis])) : is_inside;
    }
    require_countable(&split);
    Shape shape = SHAPE(split.extents[0], split.extents[1], split.extents[2],
                        size_between(tf_op->program, &split, 3, 6));
    output(tf_op, 0, reshape(choose(is_inside, gather(x, positions, split), like(x, 0)), shape));
}

const Rule rearranging_rules[] = {
    {"DepthToSpace", lower_blocks, true},
    {"ExtractImagePatches", lower_patches},
    {"MirrorPad", lower_mirror_pad},
    {"MirrorPadGrad", lower_mirror_pad_gradient},
    {"ReverseSequence", lower_reverse_sequence},
    {"Roll", lower_roll},
    {"SpaceToDepth", lower_blocks, false},
    {0},
};
