/* Convolution and its input gradient, as products whose rows are pixels and whose depths are taps
 * times channels. The input is read where it lies: a run is a line of pixels that use the same
 * taps, and its segments leave out those that fall on padding. */
#include "cpu/kernels/real/product.h"
#include "cpu/kernels/real/winograd.h"

/* A run along a line reads and writes adjacent memory, so it is preferred from this length. */
enum { LONG_ENOUGH_RUN = 2 * TILE_ROWS };

typedef struct {
    const Real *source;
    int64_t channels, group_channels; /* of the source */
    Gather down, across;
} Convolution;

typedef struct {
    const Convolution *convolution;
    Pass *pass;
} Sweep;

/* One of the three directions through a patch. */
typedef struct {
    int64_t count, row_step, source_stride;
} Direction;

static int64_t list_segments(const Convolution *convolution, const Patch *patch, Range depths,
                             Segment *segments)
{
    const Gather *down = &convolution->down, *across = &convolution->across;
    int64_t count = 0;
    for (int64_t line = 0; line < patch->down.tap_count; line++) {
        for (int64_t column = 0; column < patch->across.tap_count; column++) {
            int64_t tap = (patch->down.first_tap + line * down->tap_step) * across->taps +
                          patch->across.first_tap + column * across->tap_step;
            int64_t pixel =
                line * down->tap_source_step * across->sources + column * across->tap_source_step;
            int64_t start = tap * convolution->group_channels, first = larger(start, depths.first);
            int64_t length = smaller(start + convolution->group_channels, depths.end) - first;
            if (length > 0)
                count = append_segment(segments, count,
                                       (Segment){pixel * convolution->channels + first - start,
                                                 first - depths.first, length},
                                       1, 1);
        }
    }
    return count;
}

static void multiply_patch(void *context, const Patch *patch)
{
    const Convolution *convolution = ((Sweep *)context)->convolution;
    Pass *pass = ((Sweep *)context)->pass;
    const Gather *down = &convolution->down, *across = &convolution->across;
    int64_t pixel = convolution->channels, line = across->sources * pixel,
            image = down->sources * line;
    Direction directions[] = {
        {range_length(patch->images), down->positions * across->positions, image},
        {patch->down.count, down->step * across->positions, down->source_step * line},
        {patch->across.count, across->step, across->source_step * pixel},
    };
    int longest = directions[0].count > directions[1].count ? 0 : 1;
    if (patch->across.count >= smaller(directions[longest].count, LONG_ENOUGH_RUN))
        longest = 2;
    Direction along = directions[longest], outer = directions[longest == 0],
              inner = directions[longest == 2 ? 1 : 2];

    Segment *segments = pass->workspace->segments;
    Tile tile = {
        .a = convolution->source + patch->images.first * image + patch->down.source * line +
             patch->across.source * pixel + pass->group * convolution->group_channels,
        .a_row_stride = along.source_stride,
        .a_depth_stride = 1,
        .b_depth_step = 1,
        .segments = segments,
        .segment_count = list_segments(convolution, patch, pass->depths, segments),
    };
    int64_t row = (patch->images.first * down->positions + patch->down.first) * across->positions +
                  patch->across.first;
    for (int64_t i = 0; i < outer.count; i++) {
        for (int64_t j = 0; j < inner.count; j++) {
            Run run = {tile, row + i * outer.row_step + j * inner.row_step, along.count,
                       along.row_step};
            run.tile.a += i * outer.source_stride + j * inner.source_stride;
            multiply_run(pass, &run);
        }
    }
}

static void sweep_pixels(const Product *product, Pass *pass, Range rows)
{
    const Convolution *convolution = product->context;
    visit_patches(&convolution->down, &convolution->across, rows, multiply_patch,
                  &(Sweep){convolution, pass});
}

/* Drops the taps at both ends that only ever meet padding. Returns the first that is left. */
static int64_t trim_taps(Axis *axis)
{
    int64_t first = 0;
    while (axis->taps > 0 && !range_length(outputs_of_tap(axis, axis->taps - 1)))
        axis->taps--;
    while (first < axis->taps && !range_length(outputs_of_tap(axis, first)))
        first++;
    axis->taps -= first;
    axis->padding -= first * axis->dilation;
    return first;
}

static bool maps_one_to_one(const Axis *axis)
{
    return axis->taps == 1 && axis->padding == 0 && axis->input == axis->output &&
           (axis->stride == 1 || axis->input == 1);
}

/* The filter's live taps, as they multiply the input or, going backward, the output. */
static Factor read_filter(Window *window, const Real *filter, bool is_backward)
{
    int64_t inputs = window->channels / window->groups, outputs = window->output_channels;
    Factor factor = {
        .matrix = is_backward ? (Matrix){filter, 1, outputs} : (Matrix){filter, outputs, 1},
        .groups = {outputs / window->groups},
        .across_stride = inputs * outputs,
        .down_stride = window->across.taps * inputs * outputs,
    };
    factor.matrix.data += trim_taps(&window->down) * factor.down_stride +
                          trim_taps(&window->across) * factor.across_stride;
    factor.taps_across = window->across.taps;
    if (window->down.taps * window->across.taps > 1)
        factor.tap_depth = is_backward ? factor.groups.stride : inputs;
    return factor;
}

static void convolve(const sf_run *run, const sf_argument *arguments, const sf_epilogue *epilogue,
                     bool is_backward)
{
    if (winograd_convolve(run, arguments, epilogue, is_backward))
        return;
    Window window = read_window(arguments);
    Factor filter = read_filter(&window, arguments[WINDOW_FIELDS + 1].pointer, is_backward);
    /* With one tap and no stride, the whole batch is one line. */
    if (maps_one_to_one(&window.down) && maps_one_to_one(&window.across)) {
        window.across.input = window.across.output *= window.batch * window.down.output;
        window.batch = window.down.input = window.down.output = window.across.stride = 1;
    }
    int64_t sources = is_backward ? window.output_channels : window.channels;
    int64_t results = is_backward ? window.channels : window.output_channels;
    Convolution convolution = {arguments[WINDOW_FIELDS].pointer, sources, sources / window.groups,
                               gather_along(&window.down, is_backward),
                               gather_along(&window.across, is_backward)};
    int64_t width = convolution.across.positions, pixels = convolution.down.positions * width;
    Product product = {
        .groups = window.groups,
        .rows = window.batch * pixels,
        .columns = results / window.groups,
        .depth = window.down.taps * window.across.taps * convolution.group_channels,
        .b = filter,
        .sweep = sweep_pixels,
        .context = &convolution,
        .longest_run = window.batch * pixels,
        .has_long_segments = convolution.group_channels >= LANES,
        .row_granules = {pixels, width},
        .result = arguments[WINDOW_FIELDS + 2].pointer,
        .epilogue = epilogue,
    };
    multiply(run, &product);
}

DEFINE_REAL_ROUTINE(convolution)
{
    convolve(run, arguments, epilogue, false);
}

DEFINE_REAL_ROUTINE(convolution_input_gradient)
{
    convolve(run, arguments, epilogue, true);
}

/* A group's columns need not be a whole number of vectors, as an epilogue's must. */
DEFINE_REAL_ROUTINE(grouped)
{
    convolve(run, arguments, 0, false);
}

DEFINE_REAL_ROUTINE(grouped_input_gradient)
{
    convolve(run, arguments, 0, true);
}
