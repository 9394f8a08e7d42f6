/* Ops that resize images, one axis after the other. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "frontend/ops/image/images.h"

/* How one axis goes from `source` to `target` pixels. */
typedef struct {
    Node *source, *target;
    Node *scale; /* source pixels for each target pixel */
    bool aligns_corners, has_half_pixels;
} Stretch;

/* Target pixel i is the sum over j of weights[i, j] times source pixel places[i, j], where that
 * tap counts. */
typedef struct {
    Node *places, *weights, *counts;
} Taps;

enum { NEAREST, BILINEAR, BICUBIC, AREA };

static Stretch stretch_of(const TfOp *tf_op, Node *source, Node *target)
{
    Stretch stretch = {source, target, NULL, int_attribute(tf_op, "align_corners", false),
                       int_attribute(tf_op, "half_pixel_centers", false)};
    if (stretch.aligns_corners && stretch.has_half_pixels)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "align_corners with half_pixel_centers");
    Node *one = like(source, 1), *trim = like(source, 0);
    require(less(maximum(source, target), like(source, 1 << 24)), "an image is too large");
    if (stretch.aligns_corners)
        trim = cast(both(less(one, source), less(one, target)), I64);
    stretch.scale = divide(cast(subtract(source, trim), F32), cast(subtract(target, trim), F32));
    return stretch;
}

/* Where each target pixel lies in the source, as a column. */
static Node *sample_points(const Stretch *stretch, double half_pixel_shift)
{
    Node *points = coordinates(stretch->target, 0, 2);
    if (!stretch->has_half_pixels)
        return multiply(points, stretch->scale);
    points = multiply(add(points, like(points, 0.5)), stretch->scale);
    return subtract(points, like(points, half_pixel_shift));
}

static Node *nearest_places(const Stretch *stretch)
{
    Node *points = sample_points(stretch, 0);
    return nearest_inside(stretch->aligns_corners ? round_away(points) : unary(OP_FLOOR, points),
                          stretch->source);
}

static Node *always(const Node *model)
{
    return integer_constant(program_of(model), BOOL, true);
}

static Taps bilinear_taps(const Stretch *stretch)
{
    Node *points = sample_points(stretch, 0.5), *low = unary(OP_FLOOR, points);
    Node *is_first = equal(iota(like(stretch->source, 2), 1, 2), like(stretch->source, 0));
    Node *share = subtract(points, low);
    return (Taps){nearest_inside(choose(is_first, low, unary(OP_CEIL, points)), stretch->source),
                  choose(is_first, subtract(like(share, 1), share), share), always(share)};
}

static Node *cubic_weight(Node *distance, double a)
{
    Node *near = polynomial(distance, NUMBERS_OF(a + 2, -(a + 3), 0, 1));
    Node *far = polynomial(distance, NUMBERS_OF(a, -5 * a, 8 * a, -4 * a));
    return choose(less(distance, like(near, 1)), near, far);
}

static Node *normalized(Node *weights, Node *otherwise)
{
    Node *total = reduce(OP_ADD, weights, 1 << 1);
    return choose(less(unary(OP_MAGNITUDE, total), like(total, 1000 * FLT_MIN)), otherwise,
                  divide(weights, total));
}

/* TensorFlow looks its weights up in a table of 1,024 steps. */
static Taps bicubic_taps(const Stretch *stretch)
{
    Node *points = sample_points(stretch, 0.5), *low = unary(OP_FLOOR, points);
    Node *steps = like(low, 1024);
    Node *share = divide(unary(OP_RINT, multiply(subtract(points, low), steps)), steps);
    Node *offsets = subtract(coordinates(like(stretch->source, 4), 1, 2), like(low, 1));
    Node *places = nearest_inside(add(low, offsets), stretch->source);
    Node *distance = cast(unary(OP_MAGNITUDE, subtract(offsets, share)), F64);
    Node *weights = cast(cubic_weight(distance, stretch->has_half_pixels ? -0.5 : -0.75), F32);
    if (stretch->has_half_pixels) {
        weights = choose(equal(cast(places, F32), add(low, offsets)), weights, like(low, 0));
        weights = normalized(weights, weights);
    }
    return (Taps){places, weights, always(low)};
}

static Taps area_taps(const Stretch *stretch)
{
    Node *pixels = coordinates(stretch->target, 0, 2), *one = like(pixels, 1);
    Node *first = multiply(pixels, stretch->scale),
         *end = multiply(add(pixels, one), stretch->scale);
    Node *count = cast(add(unary(OP_FLOOR, stretch->scale), like(one, 2)), I64);
    Node *places = add(unary(OP_FLOOR, first), coordinates(maximum(count, like(count, 0)), 1, 2));
    Node *covered = subtract(minimum(add(places, one), end), maximum(places, first));
    return (Taps){nearest_inside(places, stretch->source), divide(covered, stretch->scale),
                  less(places, end)};
}

static Taps taps_of(const Stretch *stretch, int method)
{
    switch (method) {
    case NEAREST: return (Taps){nearest_places(stretch), NULL, NULL};
    case BILINEAR: return bilinear_taps(stretch);
    case BICUBIC: return bicubic_taps(stretch);
    default: return area_taps(stretch);
    }
}

/* `pixels` has the axes of the taps in place of `axis`. */
static Node *weighted(Node *pixels, const Taps *taps, int axis)
{
    int rank = IMAGE_RANK + 1 - axis;
    if (!taps->weights)
        return pixels;
    Node *terms = multiply(pixels, with_rank(cast(taps->weights, pixels->dtype), rank));
    return choose(with_rank(taps->counts, rank), terms, like(terms, 0));
}

static Node *resample(Node *image, const Taps *taps, int axis)
{
    Node *terms = weighted(gather_axis(image, taps->places, axis, 0), taps, axis);
    return take(reduce(OP_ADD, terms, 2 << axis), axis + 1, index_constant(program_of(image), 0));
}

/* The transpose of resample(), which is its gradient. */
static Node *spread(Node *gradient, const Taps *taps, int axis, Node *source_extent)
{
    Shape shape = gradient->shape;
    shape.extents[axis] = source_extent;
    Node *terms = weighted(expand(gradient, axis + 1), taps, axis), *positions[IMAGE_RANK];
    for (int i = 0; i < IMAGE_RANK; i++)
        positions[i] = i == axis ? with_rank(taps->places, IMAGE_RANK + 1 - axis)
                                 : iota(shape.extents[i], i + (i > axis), IMAGE_RANK + 1);
    return scatter(zeros(program_of(terms), terms->dtype, shape), terms, positions, OP_ADD);
}

static Node *interpolate_axis(Node *image, const Stretch *stretch, int axis, Node *is_same_size)
{
    Node *points = flatten(sample_points(stretch, 0.5)), *first = unary(OP_FLOOR, points);
    Node *low = gather_axis(image, nearest_inside(first, stretch->source), axis, 0);
    Node *high =
        gather_axis(image, nearest_inside(unary(OP_CEIL, points), stretch->source), axis, 0);
    Node *share = with_rank(subtract(points, first), IMAGE_RANK - axis);
    return choose(is_same_size, low, interpolate(low, high, share));
}

static void lower_resize(TfOp *tf_op)
{
    Node *image = image_input(tf_op, 0);
    Shape shape = resized_shape(tf_op, image, 1);
    Node *is_same_size = both(equal(shape.extents[DOWN], image->shape.extents[DOWN]),
                              equal(shape.extents[ACROSS], image->shape.extents[ACROSS]));
    image = tf_op->variant == NEAREST ? image : cast(image, F32);
    for (int axis = DOWN; axis <= ACROSS; axis++) {
        Stretch stretch = stretch_of(tf_op, image->shape.extents[axis], shape.extents[axis]);
        Taps taps = taps_of(&stretch, tf_op->variant);
        image = tf_op->variant == BILINEAR ? interpolate_axis(image, &stretch, axis, is_same_size)
                                           : resample(image, &taps, axis);
    }
    output(tf_op, 0, image);
}

static void lower_resize_gradient(TfOp *tf_op)
{
    Node *gradient = image_input(tf_op, 0);
    bool has_image = tf_op->variant != NEAREST;
    Shape shape = has_image ? image_input(tf_op, 1)->shape : resized_shape(tf_op, gradient, 1);
    for (int axis = ACROSS; axis >= DOWN; axis--) {
        Stretch stretch = stretch_of(tf_op, shape.extents[axis], gradient->shape.extents[axis]);
        Taps taps = taps_of(&stretch, tf_op->variant);
        gradient = spread(gradient, &taps, axis, shape.extents[axis]);
    }
    output(tf_op, 0, has_image ? cast(gradient, input(tf_op, 1)->dtype) : gradient);
}

/* ---- ScaleAndTranslate, which antialiased and Lanczos resizing use ---- */

static Node *lanczos(Node *x, double radius)
{
    Node *angle = multiply(x, like(x, M_PI));
    Node *waves = multiply(unary(OP_SIN, angle), unary(OP_SIN, divide(angle, like(x, radius))));
    Node *weight = divide(multiply(waves, like(x, radius)), multiply(angle, angle));
    return choose(less_equal(x, like(x, 1e-3)), like(x, 1), weight);
}

static Node *gaussian(Node *x, double radius)
{
    return unary(OP_EXP, multiply(multiply(x, x), like(x, -4.5 / (radius * radius))));
}

static Node *triangle(Node *x, double radius)
{
    return subtract(like(x, radius), x);
}

static Node *keys_cubic(Node *x, double radius)
{
    return cubic_weight(x, -1 / radius);
}

static Node *mitchell_cubic(Node *x, double radius)
{
    return choose(less(x, like(x, radius / 2)), polynomial(x, NUMBERS_OF(7.0 / 6, -2, 0, 8.0 / 9)),
                  polynomial(x, NUMBERS_OF(-7.0 / 18, 2, -10.0 / 3, 16.0 / 9)));
}

static const struct Filter {
    const char *name;
    Node *(*weight)(Node *distance, double radius);
    double radius;
} filters[] = {
    {"lanczos1", lanczos, 1},
    {"lanczos3", lanczos, 3},
    {"lanczos5", lanczos, 5},
    {"gaussian", gaussian, 1.5},
    {"triangle", triangle, 1},
    {"keyscubic", keys_cubic, 2},
    {"mitchellcubic", mitchell_cubic, 2},
    {0},
};

static Taps filter_taps(const TfOp *tf_op, int axis, Node *source, Node *target)
{
    const struct Filter *filter = filters;
    while (filter->name &&
           strcmp(filter->name, string_attribute(tf_op, "kernel_type", "lanczos3")) != 0)
        filter++;
    if (!filter->name)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "kernel_type");
    Shape pair = SHAPE(like(source, 2));
    Node *scale = scalar_at(conform(input(tf_op, 2), pair), axis - DOWN);
    Node *shift = scalar_at(conform(input(tf_op, 3), pair), axis - DOWN);
    Node *zero = like(scale, 0), *half = like(scale, 0.5), *one = like(scale, 1);
    require(less(zero, scale), "Scale must be greater than zero.");
    Node *step = divide(one, scale), *extent = cast(source, F32);
    Node *width = int_attribute(tf_op, "antialias", true) ? maximum(step, one) : one;
    Node *reach = multiply(like(scale, filter->radius), width);
    Node *points =
        subtract(multiply(add(coordinates(target, 0, 2), half), step), multiply(step, shift));
    Node *count =
        cast(minimum(add(multiply(unary(OP_CEIL, reach), like(one, 2)), one), extent), I64);
    Node *first = maximum(unary(OP_CEIL, subtract(subtract(points, reach), half)), zero);
    Node *places = add(first, coordinates(maximum(count, like(count, 0)), 1, 2));
    Node *distance = divide(unary(OP_MAGNITUDE, subtract(add(places, half), points)), width);
    Node *counts = both(both(less(distance, like(one, filter->radius)), less(places, extent)),
                        both(less_equal(zero, points), less_equal(points, extent)));
    Node *weights = choose(counts, filter->weight(distance, filter->radius), zero);
    return (Taps){nearest_inside(places, source), normalized(weights, zero), less(places, extent)};
}

static void lower_scale(TfOp *tf_op)
{
    Node *image = required_finite(cast(image_input(tf_op, 0), F32));
    Shape shape = resized_shape(tf_op, image, 1);
    for (int axis = DOWN; axis <= ACROSS; axis++) {
        Taps taps = filter_taps(tf_op, axis, image->shape.extents[axis], shape.extents[axis]);
        image = resample(image, &taps, axis);
    }
    output(tf_op, 0, image);
}

static void lower_scale_gradient(TfOp *tf_op)
{
    Node *gradient = required_finite(image_input(tf_op, 0));
    Shape shape = image_input(tf_op, 1)->shape;
    for (int axis = DOWN; axis <= ACROSS; axis++) {
        Taps taps = filter_taps(tf_op, axis, shape.extents[axis], gradient->shape.extents[axis]);
        gradient = spread(gradient, &taps, axis, shape.extents[axis]);
    }
    output(tf_op, 0, gradient);
}

const Rule resizing_rules[] = {
    {"ResizeArea", lower_resize, AREA},
    {"ResizeBicubic", lower_resize, BICUBIC},
    {"ResizeBicubicGrad", lower_resize_gradient, BICUBIC},
    {"ResizeBilinear", lower_resize, BILINEAR},
    {"ResizeBilinearGrad", lower_resize_gradient, BILINEAR},
    {"ResizeNearestNeighbor", lower_resize, NEAREST},
    {"ResizeNearestNeighborGrad", lower_resize_gradient, NEAREST},
    {"ScaleAndTranslate", lower_scale},
    {"ScaleAndTranslateGrad", lower_scale_gradient},
    {0},
};
