#include "frontend/ops/nn/window.h"

#include <string.h>

/* Far above any real window, and low enough that positions cannot overflow. */
enum { STEP_LIMIT = 1 << 24 };

Shape axes_attribute(const TfOp *tf_op, const char *name)
{
    const Attribute *found = find_attribute(tf_op->node, name, ATTRIBUTE_INTS);
    Shape values = {0};
    for (int axis = 0; axis < (found ? found->count : IMAGE_RANK); axis++)
        shape_append(&values, index_constant(tf_op->program, found ? found->numbers[axis] : 1));
    return values;
}

static void expect_spatial(const TfOp *tf_op, const Shape *steps, const char *what)
{
    bool fits = steps->rank == IMAGE_RANK;
    for (int axis = 0; fits && axis < IMAGE_RANK; axis++) {
        int64_t step = constant_of(steps->extents[axis]);
        fits = step >= 1 && step <= (axis == 0 || axis == CHANNEL_AXIS ? 1 : STEP_LIMIT);
    }
    if (!fits)
        decline(tf_op->context, DECLINE_ATTRIBUTE,
                "%s must be positive, and 1 on the batch and the channels", what);
}

/* What EXPLICIT padding puts before (side 0) or after an axis. */
static Node *explicit_padding(const TfOp *tf_op, int axis, int side)
{
    const Attribute *paddings = attribute(tf_op, "explicit_paddings", ATTRIBUTE_INTS);
    bool fits = paddings->count == 2 * IMAGE_RANK;
    for (int index = 0; fits && index < paddings->count; index++) {
        int64_t limit = index / 2 == 0 || index / 2 == CHANNEL_AXIS ? 0 : STEP_LIMIT;
        fits = paddings->numbers[index] >= 0 && paddings->numbers[index] <= limit;
    }
    if (!fits)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "paddings must be on the height and the width");
    return index_constant(tf_op->program, paddings->numbers[2 * axis + side]);
}

/* Fills in the output's extent and the padding, given the rest of an axis's fields. */
static void fit_axis(const TfOp *tf_op, int axis, Node **fields)
{
    const char *padding = string_attribute(tf_op, "padding", "");
    Node *input = fields[AXIS_INPUT], *stride = fields[AXIS_STRIDE], *zero = like(input, 0),
         *one = like(input, 1);
    Node *reach = add(multiply(subtract(fields[AXIS_TAPS], one), fields[AXIS_DILATION]), one);
    Node *before = zero, *after = zero;
    if (strcmp(padding, "SAME") == 0) {
        Node *last_start = multiply(binary(OP_QUOTIENT, subtract(input, one), stride), stride);
        Node *total = maximum(subtract(add(last_start, reach), input), zero);
        before = binary(OP_QUOTIENT, total, like(total, 2));
        after = subtract(total, before);
    } else if (strcmp(padding, "EXPLICIT") == 0) {
        before = explicit_padding(tf_op, axis, 0);
        after = explicit_padding(tf_op, axis, 1);
    } else if (strcmp(padding, "VALID") != 0) {
        decline(tf_op->context, DECLINE_ATTRIBUTE, "padding is %s", padding);
    }
    /* Whether an empty window or image is an error differs between TensorFlow's own kernels. */
    Node *room = subtract(add(input, add(before, after)), reach);
    require(both(less_equal(zero, room), less(zero, minimum(input, fields[AXIS_TAPS]))),
            "The window does not fit the image");
    fields[AXIS_OUTPUT] = checked_extent(add(binary(OP_QUOTIENT, room, stride), one));
    /* The same number, in a form that is seen to be the input's own extent. */
    if (strcmp(padding, "SAME") == 0 && stride == one)
        fields[AXIS_OUTPUT] = input;
    fields[AXIS_PADDING] = before;
}

static void expect_format(const TfOp *tf_op, const char *compiled)
{
    const char *format = string_attribute(tf_op, "data_format", compiled);
    if (strcmp(format, compiled) != 0)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "data_format is %s, and only %s is compiled",
                format, compiled);
}

static Window fit_window(const TfOp *tf_op, Shape images, const Shape *taps, Shape strides,
                         Shape dilations, Node *output_channels, Node *groups)
{
    expect_spatial(tf_op, &strides, "strides");
    expect_spatial(tf_op, &dilations, "dilations");

    Window window = {
        {images.extents[0], images.extents[CHANNEL_AXIS], output_channels, groups}, images, images};
    window.output.extents[CHANNEL_AXIS] = output_channels;
    for (int axis = 1; axis < CHANNEL_AXIS; axis++) {
        Node **fields = window.fields + (axis == 1 ? WINDOW_DOWN : WINDOW_ACROSS);
        fields[AXIS_INPUT] = images.extents[axis];
        fields[AXIS_TAPS] = taps->extents[axis - 1];
        fields[AXIS_STRIDE] = strides.extents[axis];
        fields[AXIS_DILATION] = dilations.extents[axis];
        fit_axis(tf_op, axis, fields);
        window.output.extents[axis] = fields[AXIS_OUTPUT];
    }
    return window;
}

Window slide_window(const TfOp *tf_op, Shape images, const Shape *taps, Shape strides,
                    Node *output_channels, Node *groups)
{
    expect_format(tf_op, "NHWC");
    if (images.rank != IMAGE_RANK)
        decline(tf_op->context, DECLINE_SHAPE, "images have rank %d", images.rank);
    return fit_window(tf_op, images, taps, strides, axes_attribute(tf_op, "dilations"),
                      output_channels, groups);
}

static Shape volume_strides(const TfOp *tf_op)
{
    expect_format(tf_op, "NDHWC");
    Shape strides = axes_attribute(tf_op, "strides"),
          dilations = axes_attribute(tf_op, "dilations");
    /* Whether TensorFlow takes a dilation here depends on oneDNN. */
    bool fits = strides.rank == VOLUME_RANK;
    for (int axis = 0; axis < dilations.rank; axis++)
        fits = fits && is_filled_with(dilations.extents[axis], 1);
    if (!fits)
        decline(tf_op->context, DECLINE_ATTRIBUTE,
                "a 3-D window is dilated, or lacks five strides");
    return strides;
}

Window slide_through_depth(const TfOp *tf_op, Shape volumes, Node *taps)
{
    if (volumes.rank != VOLUME_RANK)
        decline(tf_op->context, DECLINE_SHAPE, "volumes have rank %d", volumes.rank);
    Shape strides = volume_strides(tf_op);
    Node *one = like(taps, 1), *channels = volumes.extents[4];
    Shape columns = SHAPE(volumes.extents[0], volumes.extents[1],
                          size_between(tf_op->program, &volumes, 2, 4), channels);
    return fit_window(tf_op, columns, &SHAPE(taps, one),
                      SHAPE(strides.extents[0], strides.extents[1], one, strides.extents[4]),
                      SHAPE(one, one, one, one), channels, channels);
}

Window slide_over_planes(const TfOp *tf_op, Shape volumes, const Shape *taps, Node *output_channels,
                         Node *groups)
{
    Shape strides = volume_strides(tf_op), planes = {0};
    Node *one = like(groups, 1);
    shape_append(&planes, size_between(tf_op->program, &volumes, 0, 2));
    shape_extend(&planes, &volumes, 2, VOLUME_RANK);
    return fit_window(tf_op, planes, taps, SHAPE(one, strides.extents[2], strides.extents[3], one),
                      SHAPE(one, one, one, one), output_channels, groups);
}

Shape volumes_of(const Shape *volumes, Shape planes)
{
    Shape shape = SHAPE(volumes->extents[0], volumes->extents[1]);
    shape_extend(&shape, &planes, 1, IMAGE_RANK);
    return shape;
}

Node *call_window(Routine routine, const Window *window, Node *first, Node *second, Shape shape)
{
    Dtype dtype = first->dtype;
    if (!dtype_in(dtype, FLOATS) || (second && second->dtype != dtype))
        decline(context_of(first), DECLINE_DTYPE, "a convolution or pool of %s",
                dtype_info[dtype].name);
    Node *inputs[WINDOW_FIELDS + 2] = {[WINDOW_FIELDS] = first, second};
    memcpy(inputs, window->fields, sizeof window->fields);
    return call_routine(routine + (dtype == F64), inputs, WINDOW_FIELDS + 1 + (second != NULL),
                        dtype, shape);
}
