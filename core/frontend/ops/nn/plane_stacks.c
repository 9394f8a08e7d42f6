#include "frontend/ops/nn/plane_stacks.h"

enum { MOST_DEPTH_TAPS = 32 };

Stack stack_of(const TfOp *tf_op, Shape volumes, const Shape *filter)
{
    Node *taps = filter->extents[0], *channels = volumes.extents[4], *one = like(taps, 1);
    if (constant_of(taps) < 1 || constant_of(taps) > MOST_DEPTH_TAPS)
        decline(tf_op->context, DECLINE_SHAPE, "a filter has no planes, or too many");
    require(both(equal(channels, filter->extents[3]),
                 less_equal(one, minimum(channels, filter->extents[4]))),
            "input and filter must have the same channels");
    Stack stack = {slide_through_depth(tf_op, volumes, taps), .taps = (int)constant_of(taps)};
    Node *const *depth = stack.depth.fields + WINDOW_DOWN;
    Node *reach = add(multiply(subtract(depth[AXIS_OUTPUT], one), depth[AXIS_STRIDE]), taps);
    stack.padded = stack.depth.input;
    stack.padded.extents[1] =
        checked_extent(maximum(reach, add(depth[AXIS_INPUT], depth[AXIS_PADDING])));
    volumes.extents[1] = depth[AXIS_OUTPUT];
    volumes.extents[4] = multiply_extents(taps, channels);
    stack.planes = slide_over_planes(tf_op, volumes, &SHAPE(filter->extents[1], filter->extents[2]),
                                     filter->extents[4], one);
    return stack;
}

static Box unpadded_box(const Stack *stack, const Node *padded)
{
    Box box = whole_box(padded);
    box.shape = stack->depth.input;
    box.starts[1] = stack->depth.fields[WINDOW_DOWN + AXIS_PADDING];
    return box;
}

static Box box_of_tap(const Stack *stack, const Node *padded, int tap)
{
    Box box = whole_box(padded);
    box.shape = stack->depth.output;
    box.starts[1] = like(box.starts[1], tap);
    box.steps[1] = stack->depth.fields[WINDOW_DOWN + AXIS_STRIDE];
    return box;
}

Node *stack_planes(const TfOp *tf_op, const Stack *stack, Node *volumes)
{
    Node *padded = zeros(tf_op->program, volumes->dtype, stack->padded), *pieces[MOST_DEPTH_TAPS];
    Box inside = unpadded_box(stack, padded);
    padded = update_box(padded, reshape(volumes, inside.shape), &inside, OP_NONE);
    for (int tap = 0; tap < stack->taps; tap++) {
        Box box = box_of_tap(stack, padded, tap);
        pieces[tap] = slice(padded, &box);
    }
    return reshape(concatenate(pieces, stack->taps, CHANNEL_AXIS), stack->planes.input);
}

Node *unstack_planes(const TfOp *tf_op, const Stack *stack, Node *planes)
{
    Node *padded = zeros(tf_op->program, planes->dtype, stack->padded);
    Shape stacked = stack->depth.output;
    Node *channels = stacked.extents[CHANNEL_AXIS];
    stacked.extents[CHANNEL_AXIS] = planes->shape.extents[CHANNEL_AXIS];
    for (int tap = 0; tap < stack->taps; tap++) {
        Box box = box_of_tap(stack, padded, tap);
        Node *first = multiply(channels, like(channels, tap));
        Node *piece = slice_axis(reshape(planes, stacked), CHANNEL_AXIS, first, channels);
        padded = update_box(padded, piece, &box, OP_ADD);
    }
    Box inside = unpadded_box(stack, padded);
    return slice(padded, &inside);
}
