/* Maximum and average pooling, and their gradients. */
#include <float.h>

#include "frontend/ops/nn/window.h"

/* The variant is the operand that holds the sizes, followed by the strides; or 0 for attributes. */
static Window pool_window(const TfOp *tf_op, Shape images)
{
    int first = tf_op->variant;
    Shape sizes = first ? integers_input(tf_op, first) : axes_attribute(tf_op, "ksize");
    Shape strides = first ? integers_input(tf_op, first + 1) : axes_attribute(tf_op, "strides");
    if (sizes.rank != IMAGE_RANK || !is_filled_with(sizes.extents[0], 1) ||
        !is_filled_with(sizes.extents[CHANNEL_AXIS], 1))
        decline(tf_op->context, DECLINE_ATTRIBUTE,
                "a pool spans the batch or the channels, or is not NHWC");
    Node *channels = images.extents[CHANNEL_AXIS];
    return slide_window(tf_op, images, &SHAPE(sizes.extents[1], sizes.extents[2]), strides,
                        channels, channels);
}

static void lower_max_pool(TfOp *tf_op)
{
    Window window = pool_window(tf_op, input(tf_op, 0)->shape);
    output(tf_op, 0,
           call_window(ROUTINE_MAX_POOL_F32, &window, input(tf_op, 0), NULL, window.output));
}

static void lower_max_pool_gradient(TfOp *tf_op)
{
    Window window = pool_window(tf_op, input(tf_op, 0)->shape);
    Node *gradient = conform(input(tf_op, 2), window.output);
    output(tf_op, 0,
           call_window(ROUTINE_MAX_POOL_GRADIENT_F32, &window, input(tf_op, 0), gradient,
                       window.input));
}

/* For each output position along an axis, the taps that are inside the input. */
static Node *count_taps(Node *const *fields, int axis)
{
    Node *outputs = fields[AXIS_OUTPUT], *taps = fields[AXIS_TAPS], *stride = fields[AXIS_STRIDE];
    Node *last_end = add(multiply(subtract(outputs, like(outputs, 1)), stride), taps);
    if (is_filled_with(fields[AXIS_PADDING], 0) &&
        is_filled_with(less_equal(last_end, fields[AXIS_INPUT]), 1))
        return taps;
    Node *start = subtract(multiply(iota(outputs, axis, IMAGE_RANK), stride), fields[AXIS_PADDING]);
    return subtract(minimum(add(start, taps), fields[AXIS_INPUT]), maximum(start, like(start, 0)));
}

/* An average leaves padding out of its count. */
static Node *divide_by_taps(const Window *window, Node *x)
{
    Node *count = multiply(count_taps(window->fields + WINDOW_DOWN, 1),
                           count_taps(window->fields + WINDOW_ACROSS, 2));
    if (!dtype_in(x->dtype, FLOATS))
        decline(context_of(x), DECLINE_DTYPE, "an average of %s", dtype_info[x->dtype].name);
    return divide(x, cast(count, x->dtype));
}

static Node *average(const Window *window, Node *x)
{
    Node *images = reshape(x, window->input);
    return divide_by_taps(window,
                          call_window(ROUTINE_SUM_POOL_F32, window, images, NULL, window->output));
}

static void lower_average_pool(TfOp *tf_op)
{
    Window window = pool_window(tf_op, input(tf_op, 0)->shape);
    output(tf_op, 0, average(&window, input(tf_op, 0)));
}

/* Where a window is longer than the image but stops short of its end, TensorFlow spreads the
 * gradient to the end anyway. That is left to it, so as to agree with it whether or not it is
 * mended. */
static void expect_no_overhang(const TfOp *tf_op, Node *const *fields)
{
    Node *input = fields[AXIS_INPUT], *taps = fields[AXIS_TAPS];
    Node *fits =
        either(less_equal(taps, input), less_equal(input, subtract(taps, fields[AXIS_PADDING])));
    if (is_filled_with(fits, 0))
        decline(tf_op->context, DECLINE_SHAPE, "an average pool overhangs its image");
    require(fits, "The pool overhangs its image");
}

static Node *spread(const TfOp *tf_op, const Window *window, Node *gradient)
{
    expect_no_overhang(tf_op, window->fields + WINDOW_DOWN);
    expect_no_overhang(tf_op, window->fields + WINDOW_ACROSS);
    Node *shares = divide_by_taps(window, reshape(gradient, window->output));
    return call_window(ROUTINE_SUM_POOL_GRADIENT_F32, window, shares, NULL, window->input);
}

static void lower_average_pool_gradient(TfOp *tf_op)
{
    Window window = pool_window(tf_op, shape_input(tf_op, 0));
    output(tf_op, 0, spread(tf_op, &window, conform(input(tf_op, 1), window.output)));
}

typedef struct {
    Window depth, planes;
    Shape output;
} VolumePool;

static VolumePool volume_pool(const TfOp *tf_op, Shape volumes)
{
    Shape sizes = axes_attribute(tf_op, "ksize");
    if (sizes.rank != VOLUME_RANK || !is_filled_with(sizes.extents[0], 1) ||
        !is_filled_with(sizes.extents[4], 1))
        decline(tf_op->context, DECLINE_ATTRIBUTE,
                "a pool spans the batch or the channels, or is not NDHWC");
    VolumePool pool = {slide_through_depth(tf_op, volumes, sizes.extents[1])};
    volumes.extents[1] = pool.depth.output.extents[1];
    Node *channels = volumes.extents[4];
    pool.planes = slide_over_planes(tf_op, volumes, &SHAPE(sizes.extents[2], sizes.extents[3]),
                                    channels, channels);
    pool.output = volumes_of(&volumes, pool.planes.output);
    return pool;
}

static void lower_volume_average(TfOp *tf_op)
{
    VolumePool pool = volume_pool(tf_op, input(tf_op, 0)->shape);
    /* Eigen's kernel marks padding with the lowest float, and its vectors take NaN for that too. */
    Node *x = input(tf_op, 0);
    require(less(like(x, x->dtype == F32 ? -FLT_MAX : -DBL_MAX), x),
            "an operand looks like padding");
    Node *planes = average(&pool.depth, x);
    output(tf_op, 0, reshape(average(&pool.planes, planes), pool.output));
}

static void lower_volume_average_gradient(TfOp *tf_op)
{
    Shape volumes = shape_input(tf_op, 0);
    VolumePool pool = volume_pool(tf_op, volumes);
    Node *planes = spread(tf_op, &pool.planes, conform(input(tf_op, 1), pool.output));
    output(tf_op, 0, reshape(spread(tf_op, &pool.depth, planes), volumes));
}

const Rule pooling_rules[] = {
    {"AvgPool", lower_average_pool},
    {"AvgPool3D", lower_volume_average},
    {"AvgPool3DGrad", lower_volume_average_gradient},
    {"AvgPoolGrad", lower_average_pool_gradient},
    {"MaxPool", lower_max_pool},
    {"MaxPoolGrad", lower_max_pool_gradient},
    {"MaxPoolGradV2", lower_max_pool_gradient, 3},
    {"MaxPoolV2", lower_max_pool, 1},
    {0},
};
