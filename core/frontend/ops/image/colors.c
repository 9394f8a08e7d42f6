/* Ops that change the colors of images, whose last axis is the channels. */
#include "frontend/ops/formulas.h"

/* The three channels, each with a last axis of extent 1. */
typedef struct {
    Node *channels[3];
} Color;

static Color color_input(const TfOp *tf_op, int least_rank)
{
    Node *image = required_finite(input(tf_op, 0)), *one = index_constant(tf_op->program, 1);
    int last = image->shape.rank - 1;
    if (image->shape.rank < least_rank)
        decline(tf_op->context, DECLINE_SHAPE, "an image has too few axes");
    Shape shape = image->shape;
    shape.extents[last] = like(one, 3);
    Color color;
    for (int i = 0; i < 3; i++)
        color.channels[i] = slice_axis(conform(image, shape), last, like(one, i), one);
    return color;
}

static void output_color(TfOp *tf_op, Color color)
{
    output(tf_op, 0, concatenate(color.channels, 3, color.channels[0]->shape.rank - 1));
}

static Node *across_channels(Op op, Color color)
{
    return binary(op, binary(op, color.channels[0], color.channels[1]), color.channels[2]);
}

/* In sixths of a turn, from 0 to 6. */
static Node *hue_of(Color rgb)
{
    Node *red = rgb.channels[0], *green = rgb.channels[1], *blue = rgb.channels[2];
    Node *value = across_channels(OP_MAXIMUM, rgb), *zero = like(value, 0);
    Node *range = subtract(value, across_channels(OP_MINIMUM, rgb));
    Node *is_red = equal(red, value), *is_green = equal(green, value);
    Node *lean = choose(is_red, subtract(green, blue),
                        choose(is_green, subtract(blue, red), subtract(red, green)));
    Node *primary = choose(is_red, zero, choose(is_green, like(zero, 2), like(zero, 4)));
    Node *hue = choose(less(zero, range), add(divide(lean, range), primary), zero);
    return choose(less(hue, zero), add(hue, like(hue, 6)), hue);
}

static Node *saturation_of(Color rgb)
{
    Node *value = across_channels(OP_MAXIMUM, rgb), *zero = like(value, 0);
    Node *range = subtract(value, across_channels(OP_MINIMUM, rgb));
    return choose(less(zero, value), divide(range, value), zero);
}

/* The color of a hue, whose channels run from `lowest` to `lowest + range`. */
static Color color_of(Node *hue, Node *lowest, Node *range)
{
    static const int centers[] = {3, 2, 4};
    Color rgb;
    for (int i = 0; i < 3; i++) {
        Node *distance = unary(OP_MAGNITUDE, subtract(hue, like(hue, centers[i])));
        Node *share = i ? subtract(like(hue, 2), distance) : subtract(distance, like(hue, 1));
        rgb.channels[i] = add(lowest, multiply(range, clamp(share, like(hue, 0), like(hue, 1))));
    }
    return rgb;
}

static Color saturated_color(Node *hue, Node *saturation, Node *value)
{
    Node *range = multiply(saturation, value);
    return color_of(hue, subtract(value, range), range);
}

static void lower_to_hsv(TfOp *tf_op)
{
    Color rgb = color_input(tf_op, 1);
    Node *hue = hue_of(rgb);
    output_color(tf_op, (Color){{multiply(hue, like(hue, 1.0 / 6)), saturation_of(rgb),
                                 across_channels(OP_MAXIMUM, rgb)}});
}

static void lower_to_rgb(TfOp *tf_op)
{
    Color hsv = color_input(tf_op, 1);
    Node *hue = multiply(hsv.channels[0], like(hsv.channels[0], 6));
    output_color(tf_op, saturated_color(hue, hsv.channels[1], hsv.channels[2]));
}

static void lower_adjust_hue(TfOp *tf_op)
{
    Color rgb = color_input(tf_op, 3);
    Node *lowest = across_channels(OP_MINIMUM, rgb), *turn = like(lowest, 6);
    Node *hue = add(hue_of(rgb), multiply(required_finite(scalar_input(tf_op, 1)), turn));
    hue = subtract(hue, multiply(unary(OP_FLOOR, divide(hue, turn)), turn));
    output_color(tf_op, color_of(hue, lowest, subtract(across_channels(OP_MAXIMUM, rgb), lowest)));
}

static void lower_adjust_saturation(TfOp *tf_op)
{
    Color rgb = color_input(tf_op, 3);
    Node *saturation = multiply(saturation_of(rgb), required_finite(scalar_input(tf_op, 1)));
    saturation = clamp(saturation, like(saturation, 0), like(saturation, 1));
    output_color(tf_op, saturated_color(hue_of(rgb), saturation, across_channels(OP_MAXIMUM, rgb)));
}

static void lower_adjust_contrast(TfOp *tf_op)
{
    Node *image = input(tf_op, 0);
    int down = image->shape.rank - 3;
    if (down < 0)
        decline(tf_op->context, DECLINE_SHAPE, "an image has too few axes");
    Node *count = size_between(tf_op->program, &image->shape, down, down + 2);
    Node *mean = divide(reduce(OP_ADD, image, 3 << down), cast(count, image->dtype));
    output(tf_op, 0, add(multiply(subtract(image, mean), scalar_input(tf_op, 1)), mean));
}

const Rule color_rules[] = {
    {"AdjustContrastv2", lower_adjust_contrast},
    {"AdjustHue", lower_adjust_hue},
    {"AdjustSaturation", lower_adjust_saturation},
    {"HSVToRGB", lower_to_rgb},
    {"RGBToHSV", lower_to_hsv},
    {0},
};
