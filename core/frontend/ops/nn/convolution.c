/* Convolutions and their gradients. */
#include "frontend/ops/nn/plane_stacks.h"

/* Which of the three tensors an op computes. In place of that one, a gradient takes its shape. */
typedef enum { OUTPUT, INPUT_GRADIENT, FILTER_GRADIENT } Product;

static Shape operand_shape(const TfOp *tf_op, int index, int rank)
{
    bool is_shape = tf_op->variant == (index == 0 ? INPUT_GRADIENT : FILTER_GRADIENT);
    Shape shape = is_shape ? shape_input(tf_op, index) : input(tf_op, index)->shape;
    if (shape.rank != rank)
        decline(tf_op->context, DECLINE_SHAPE, "an operand has rank %d, not %d", shape.rank, rank);
    return shape;
}

/* The tensor that is being computed goes unused. */
typedef struct {
    Node *images, *filter, *gradient;
    Shape filter_shape;
} Operands;

/* `routines` are in the order of Product. */
static Node *call_product(const TfOp *tf_op, const Routine *routines, const Window *window,
                          Operands operands)
{
    Routine routine = routines[tf_op->variant];
    if (tf_op->variant == OUTPUT)
        return call_window(routine, window, operands.images, operands.filter, window->output);
    if (tf_op->variant == INPUT_GRADIENT)
        return call_window(routine, window, operands.gradient, operands.filter, window->input);
    return call_window(routine, window, operands.images, operands.gradient, operands.filter_shape);
}

static Node *convolve(const TfOp *tf_op, const Routine *routines, const Window *window,
                      Node *images, Shape filter_shape)
{
    Node *gradient = tf_op->variant == OUTPUT ? NULL : conform(input(tf_op, 2), window->output);
    return call_product(tf_op, routines, window,
                        (Operands){images, input(tf_op, 1), gradient, filter_shape});
}

static const Routine plain_routines[] = {ROUTINE_CONVOLUTION_F32,
                                         ROUTINE_CONVOLUTION_INPUT_GRADIENT_F32,
                                         ROUTINE_CONVOLUTION_FILTER_GRADIENT_F32};
static const Routine grouped_routines[] = {ROUTINE_GROUPED_F32, ROUTINE_GROUPED_INPUT_GRADIENT_F32,
                                           ROUTINE_GROUPED_FILTER_GRADIENT_F32};
static const Routine depthwise_routines[] = {ROUTINE_DEPTHWISE_F32,
                                             ROUTINE_DEPTHWISE_INPUT_GRADIENT_F32,
                                             ROUTINE_DEPTHWISE_FILTER_GRADIENT_F32};

/* Each channel is repeated for each of its outputs, which leaves one output to a channel. */
static Node *convolve_depthwise(const TfOp *tf_op, Shape images, Shape filter, Node *repeats)
{
    Shape repeated = images, joined = images;
    shape_append(&repeated, repeats);
    Node *channels = joined.extents[CHANNEL_AXIS] =
        multiply_extents(images.extents[CHANNEL_AXIS], repeats);
    Window window =
        slide_window(tf_op, joined, &filter, axes_attribute(tf_op, "strides"), channels, channels);
    Node *source = NULL;
    if (tf_op->variant != INPUT_GRADIENT)
        source = reshape(broadcast_to(expand(input(tf_op, 0), IMAGE_RANK), repeated), joined);
    Node *result = convolve(tf_op, depthwise_routines, &window, source, filter);
    if (tf_op->variant != INPUT_GRADIENT)
        return result;
    return reshape(reduce(OP_ADD, reshape(result, repeated), 1 << IMAGE_RANK), images);
}

static void lower_convolution(TfOp *tf_op)
{
    Shape images = operand_shape(tf_op, 0, IMAGE_RANK),
          filter = operand_shape(tf_op, 1, IMAGE_RANK);
    Node *channels = images.extents[CHANNEL_AXIS], *inputs = filter.extents[2],
         *outputs = filter.extents[3];
    Node *groups = divide_extents(channels, inputs), *zero = like(channels, 0);
    Node *group_outputs = divide_extents(outputs, groups);
    require(both(less(zero, minimum(channels, outputs)),
                 both(equal(multiply(groups, inputs), channels),
                      equal(multiply(groups, group_outputs), outputs))),
            "The channels do not divide evenly into groups");
    bool is_plain = is_filled_with(groups, 1);
    if (!is_plain && is_filled_with(inputs, 1)) {
        output(tf_op, 0, convolve_depthwise(tf_op, images, filter, group_outputs));
        return;
    }
    Window window =
        slide_window(tf_op, images, &filter, axes_attribute(tf_op, "strides"), outputs, groups);
    output(tf_op, 0,
           convolve(tf_op, is_plain ? plain_routines : grouped_routines, &window, input(tf_op, 0),
                    filter));
}

static void lower_depthwise(TfOp *tf_op)
{
    Shape images = operand_shape(tf_op, 0, IMAGE_RANK),
          filter = operand_shape(tf_op, 1, IMAGE_RANK);
    Shape strides = axes_attribute(tf_op, "strides"),
          dilations = axes_attribute(tf_op, "dilations");
    /* TensorFlow's own kernels disagree about these, and its Python layer avoids them. */
    if (strides.extents[1] != strides.extents[2] || static_size(&dilations) != 1)
        decline(tf_op->context, DECLINE_ATTRIBUTE,
                "a depthwise convolution has unequal strides or a dilation");
    require(equal(images.extents[CHANNEL_AXIS], filter.extents[2]),
            "input and filter must have the same depth");
    output(tf_op, 0, convolve_depthwise(tf_op, images, filter, filter.extents[3]));
}

static void lower_volume_convolution(TfOp *tf_op)
{
    Shape volumes = operand_shape(tf_op, 0, VOLUME_RANK),
          filter = operand_shape(tf_op, 1, VOLUME_RANK);
    Stack stack = stack_of(tf_op, volumes, &filter);
    Window *window = &stack.planes;
    Shape result = volumes_of(&stack.depth.output, window->output);
    Node *const *sizes = filter.extents;
    Shape flat = SHAPE(sizes[1], sizes[2], window->input.extents[CHANNEL_AXIS], sizes[4]);
    Operands operands = {.filter_shape = flat};
    if (tf_op->variant != INPUT_GRADIENT)
        operands.images = stack_planes(tf_op, &stack, input(tf_op, 0));
    if (tf_op->variant != FILTER_GRADIENT)
        operands.filter = reshape(transpose(input(tf_op, 1), (int[]){1, 2, 0, 3, 4}), flat);
    if (tf_op->variant != OUTPUT)
        operands.gradient = reshape(conform(input(tf_op, 2), result), window->output);
    Node *found = call_product(tf_op, plain_routines, window, operands);
    if (tf_op->variant == OUTPUT)
        found = reshape(found, result);
    else if (tf_op->variant == INPUT_GRADIENT)
        found = reshape(unstack_planes(tf_op, &stack, found), volumes);
    else
        found = transpose(reshape(found, SHAPE(sizes[1], sizes[2], sizes[0], sizes[3], sizes[4])),
                          (int[]){2, 0, 1, 3, 4});
    output(tf_op, 0, found);
}

const Rule convolution_rules[] = {
    {"Conv2D", lower_convolution, OUTPUT},
    {"Conv2DBackpropFilter", lower_convolution, FILTER_GRADIENT},
    {"Conv2DBackpropInput", lower_convolution, INPUT_GRADIENT},
    {"Conv3D", lower_volume_convolution, OUTPUT},
    {"Conv3DBackpropFilterV2", lower_volume_convolution, FILTER_GRADIENT},
    {"Conv3DBackpropInputV2", lower_volume_convolution, INPUT_GRADIENT},
    {"DepthwiseConv2dNative", lower_depthwise, OUTPUT},
    {"DepthwiseConv2dNativeBackpropFilter", lower_depthwise, FILTER_GRADIENT},
    {"DepthwiseConv2dNativeBackpropInput", lower_depthwise, INPUT_GRADIENT},
    {0},
};
