/* Ops that sample images at computed coordinates. */
#include <string.h>

#include "frontend/ops/image/images.h"

static Node *last_coordinate(Node *extent)
{
    return cast(subtract(extent, like(extent, 1)), F32);
}

static Node *lies_within(Node *coordinate, Node *extent)
{
    return both(less_equal(like(coordinate, 0), coordinate),
                less_equal(coordinate, last_coordinate(extent)));
}

/* The pixels nearest to whole coordinates, which broadcast to `shape`. */
static Node *pixels_at(Node *image, Node *batch, Node *y, Node *x, Shape shape)
{
    Node *const *extents = image->shape.extents;
    Node *positions[] = {batch, nearest_inside(y, extents[DOWN]),
                         nearest_inside(x, extents[ACROSS]),
                         iota(extents[CHANNELS], CHANNELS, IMAGE_RANK)};
    return gather(image, positions, shape);
}

static Node *pixels_or(Node *filler, Node *image, Node *y, Node *x, Shape shape)
{
    Node *is_inside = both(lies_within(y, image->shape.extents[DOWN]),
                           lies_within(x, image->shape.extents[ACROSS]));
    return choose(is_inside, pixels_at(image, iota(shape.extents[0], 0, IMAGE_RANK), y, x, shape),
                  filler);
}

/* How many whole periods fit in the magnitude of x. */
static Node *periods_in(Node *x, Node *period)
{
    return unary(OP_FLOOR, divide(unary(OP_MAGNITUDE, x), period));
}

static Node *reflected(Node *x, Node *length)
{
    Node *period = add(length, length), *one = like(x, 1);
    Node *whole = multiply(period, periods_in(x, period));
    Node *below = add(whole, x), *above = subtract(x, whole);
    below = choose(less(below, unary(OP_NEGATE, length)), add(below, period),
                   subtract(unary(OP_NEGATE, below), one));
    above = choose(less(above, length), above, subtract(subtract(period, above), one));
    return choose(less(x, like(x, 0)), below, above);
}

static Node *wrapped(Node *x, Node *length)
{
    Node *one = like(x, 1), *last = subtract(length, one), *periods = periods_in(x, last);
    Node *above = choose(less(last, x), subtract(x, multiply(length, periods)), x);
    Node *moved = choose(less(x, like(x, 0)), add(x, multiply(length, add(periods, one))), above);
    return choose(less(one, length), moved, like(x, 0));
}

static Node *apply_fill_mode(const TfOp *tf_op, Node *x, Node *extent)
{
    const char *mode = string_attribute(tf_op, "fill_mode", "CONSTANT");
    if (!strcmp(mode, "CONSTANT"))
        return x;
    if (!strcmp(mode, "REFLECT"))
        x = reflected(x, cast(extent, F32));
    else if (!strcmp(mode, "WRAP"))
        x = wrapped(x, cast(extent, F32));
    else if (strcmp(mode, "NEAREST") != 0)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "fill_mode");
    return clamp(x, like(x, 0), last_coordinate(extent));
}

static Node *blend(Node *low, Node *high, Node *coordinate)
{
    Node *first = unary(OP_FLOOR, coordinate);
    return add(multiply(subtract(add(first, like(first, 1)), coordinate), cast(low, F32)),
               multiply(subtract(coordinate, first), cast(high, F32)));
}

static Node *sample_or(const TfOp *tf_op, Node *filler, Node *y, Node *x, Shape shape)
{
    const char *interpolation = string_attribute(tf_op, "interpolation", "");
    Node *image = input(tf_op, 0), *rows[2];
    if (!strcmp(interpolation, "NEAREST"))
        return pixels_or(filler, image, round_away(y), round_away(x), shape);
    if (strcmp(interpolation, "BILINEAR") != 0)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "interpolation");
    Node *left = unary(OP_FLOOR, x), *right = add(left, like(x, 1));
    for (int i = 0; i < 2; i++) {
        Node *row = add(unary(OP_FLOOR, y), like(y, i));
        rows[i] = blend(pixels_or(filler, image, row, left, shape),
                        pixels_or(filler, image, row, right, shape), x);
    }
    return cast(blend(rows[0], rows[1], y), image->dtype);
}

/* One row of each image's matrix, times (x, y, 1). The ninth element is 1. */
static Node *project(Node *transforms, int row, const Shape *shape)
{
    Node *factors[3];
    for (int i = 0, place = 3 * row; i < 3; i++, place++)
        factors[i] =
            place == 8 ? like(transforms, 1)
                       : with_rank(take(transforms, 1, like(shape->extents[0], place)), IMAGE_RANK);
    Node *x = coordinates(shape->extents[ACROSS], ACROSS, IMAGE_RANK);
    Node *y = coordinates(shape->extents[DOWN], DOWN, IMAGE_RANK);
    return add(add(multiply(factors[0], x), multiply(factors[1], y)), factors[2]);
}

static void lower_projective_transform(TfOp *tf_op)
{
    Node *image = image_input(tf_op, 0), *transforms = input(tf_op, 1);
    Shape shape = resized_shape(tf_op, image, 2);
    expect_rank(transforms, 2);
    Node *count = transforms->shape.extents[0];
    require(either(equal(count, shape.extents[0]), equal(count, like(count, 1))),
            "Input transform should be num_images x 8 or 1 x 8");
    transforms = required_finite(conform(transforms, SHAPE(count, like(count, 8))));
    Node *filler = tf_op->variant ? cast(scalar_input(tf_op, 3), image->dtype) : like(image, 0);
    Node *depth = project(transforms, 2, &shape);
    Node *x = divide(project(transforms, 0, &shape), depth);
    Node *y = divide(project(transforms, 1, &shape), depth);
    x = apply_fill_mode(tf_op, x, image->shape.extents[ACROSS]);
    y = apply_fill_mode(tf_op, y, image->shape.extents[DOWN]);
    output(tf_op, 0,
           choose(equal(depth, like(depth, 0)), filler, sample_or(tf_op, filler, y, x, shape)));
}

/* The source coordinates of each crop's pixels along one axis. */
static Node *crop_coordinates(Node *boxes, int axis, Node *source, Node *target)
{
    Node *first = with_rank(take(boxes, 1, like(source, axis - DOWN)), IMAGE_RANK);
    Node *end = with_rank(take(boxes, 1, like(source, axis - DOWN + 2)), IMAGE_RANK);
    Node *last = last_coordinate(source);
    Node *step = divide(multiply(subtract(end, first), last), last_coordinate(target));
    return choose(less(like(target, 1), target),
                  add(multiply(first, last), multiply(coordinates(target, axis, IMAGE_RANK), step)),
                  multiply(multiply(like(first, 0.5), add(first, end)), last));
}

static Node *sample_between(Node *image, Node *batch, Node *y, Node *x, Shape shape)
{
    Node *rows[] = {unary(OP_FLOOR, y), unary(OP_CEIL, y)}, *left = unary(OP_FLOOR, x);
    for (int i = 0; i < 2; i++)
        rows[i] = interpolate(pixels_at(image, batch, rows[i], left, shape),
                              pixels_at(image, batch, rows[i], unary(OP_CEIL, x), shape),
                              subtract(x, left));
    return interpolate(rows[0], rows[1], subtract(y, unary(OP_FLOOR, y)));
}

static void lower_crop_and_resize(TfOp *tf_op)
{
    Node *image = cast(image_input(tf_op, 0), F32), *batch = input(tf_op, 2);
    Node *const *extents = image->shape.extents;
    Shape shape = resized_shape(tf_op, image, 3);
    expect_rank(batch, 1);
    shape.extents[0] = batch->shape.extents[0];
    require_countable(&shape);
    Node *boxes = conform(input(tf_op, 1), SHAPE(shape.extents[0], like(extents[0], 4)));
    require(is_finite(boxes), "Boxes contains at least one element that is not finite");
    require_within(batch, extents[0], "box_index");
    batch = with_rank(batch, IMAGE_RANK);
    Node *y = crop_coordinates(boxes, DOWN, extents[DOWN], shape.extents[DOWN]);
    Node *x = crop_coordinates(boxes, ACROSS, extents[ACROSS], shape.extents[ACROSS]);
    Node *pixels = strcmp(string_attribute(tf_op, "method", "bilinear"), "bilinear") != 0
                       ? pixels_at(image, batch, round_away(y), round_away(x), shape)
                       : sample_between(image, batch, y, x, shape);
    output(tf_op, 0,
           choose(both(lies_within(y, extents[DOWN]), lies_within(x, extents[ACROSS])), pixels,
                  like(x, float_attribute(tf_op, "extrapolation_value", 0))));
}

const Rule warping_rules[] = {
    {"CropAndResize", lower_crop_and_resize},
    {"ImageProjectiveTransformV2", lower_projective_transform, false},
    {"ImageProjectiveTransformV3", lower_projective_transform, true},
    {0},
};
