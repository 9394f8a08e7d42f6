/* A convolution's filter gradient, as a product whose rows are taps times channels and whose depths
 * are output pixels. A run is one tap's channels, and its segments are where that tap is inside
 * the input. */
#include "cpu/kernels/real/product.h"
#include "cpu/kernels/real/winograd.h"

/* In images this small, the same pixel through the batch makes longer segments than a line. */
enum { SMALL_IMAGE = 32, ENOUGH_IMAGES = 8 };

typedef struct {
    Window window;
    const Real *input;
    int64_t run_rows;
    bool is_along_batch;
    int64_t input_step, output_step; /* of a segment: in elements, and in pixels */
} FilterGradient;

static int64_t list_segments(const FilterGradient *gradient, int64_t tap, Range depths,
                             Segment *segments)
{
    const Axis *down = &gradient->window.down, *across = &gradient->window.across;
    int64_t tap_line = tap / across->taps, tap_column = tap % across->taps, count = 0;
    for (Range pixels = depths; pixels.first < pixels.end;) {
        Box box = take_box(&pixels, down->output, across->output);
        box.lines = overlap(box.lines, outputs_of_tap(down, tap_line));
        box.columns = overlap(box.columns, outputs_of_tap(across, tap_column));
        Range *along = gradient->is_along_batch ? &box.images : &box.columns;
        int64_t length = range_length(*along);
        along->end = along->first + (length > 0);
        for (int64_t image = box.images.first; image < box.images.end; image++) {
            for (int64_t line = box.lines.first; line < box.lines.end; line++) {
                int64_t input_line = image * down->input + input_position(down, line, tap_line);
                for (int64_t column = box.columns.first; column < box.columns.end; column++) {
                    int64_t input =
                        input_line * across->input + input_position(across, column, tap_column);
                    int64_t output = (image * down->output + line) * across->output + column;
                    Segment segment = {input * gradient->window.channels, output - depths.first,
                                       length};
                    count = append_segment(segments, count, segment, gradient->input_step,
                                           gradient->output_step);
                }
            }
        }
    }
    return count;
}

static void sweep_taps(const Product *product, Pass *pass, Range rows)
{
    const FilterGradient *gradient = product->context;
    int64_t channels = gradient->window.channels / gradient->window.groups;
    Segment *segments = pass->workspace->segments;
    for (int64_t row = rows.first; row < rows.end;) {
        int64_t count = smaller(gradient->run_rows - row % gradient->run_rows, rows.end - row);
        Tile tile = {
            .a = gradient->input + pass->group * channels + row % channels,
            .a_row_stride = 1,
            .a_depth_stride = gradient->input_step,
            .b_depth_step = gradient->output_step,
            .segments = segments,
            .segment_count = list_segments(gradient, row / channels, pass->depths, segments),
        };
        multiply_run(pass, &(Run){tile, row, count, 1});
        row += count;
    }
}

/* Whether a whole line of taps reads adjacent elements at every output, and so can be one run:
 * what fills the tiles when there are few channels. */
static bool has_solid_lines(const Window *window)
{
    const Axis *across = &window->across;
    return window->groups == 1 && across->dilation == 1 &&
           range_length(outputs_of_tap(across, 0)) == across->output &&
           range_length(outputs_of_tap(across, across->taps - 1)) == across->output;
}

DEFINE_REAL_ROUTINE(convolution_filter_gradient)
{
    if (winograd_filter_gradient(run, arguments, epilogue))
        return;
    Window window = read_window(arguments);
    int64_t channels = window.channels / window.groups,
            columns = window.output_channels / window.groups;
    int64_t pixels = window.down.output * window.across.output;
    bool is_along_batch = pixels <= SMALL_IMAGE && window.batch >= ENOUGH_IMAGES;
    FilterGradient gradient = {
        .window = window,
        .input = arguments[WINDOW_FIELDS].pointer,
        .run_rows = channels * (has_solid_lines(&window) ? window.across.taps : 1),
        .is_along_batch = is_along_batch,
        .input_step = window.channels * (is_along_batch ? window.down.input * window.across.input
                                                        : window.across.stride),
        .output_step = is_along_batch ? pixels : 1,
    };
    Product product = {
        .groups = window.groups,
        .rows = window.down.taps * window.across.taps * channels,
        .columns = columns,
        .depth = window.batch * pixels,
        .b = {.matrix = {arguments[WINDOW_FIELDS + 1].pointer, window.output_channels, 1},
              .groups = {columns}},
        .sweep = sweep_taps,
        .context = &gradient,
        .longest_run = gradient.run_rows,
        .a_stride_across_adjacent_rows = gradient.input_step,
        .depth_granules = {pixels, window.across.output},
        .result = arguments[WINDOW_FIELDS + 2].pointer,
        .epilogue = epilogue,
    };
    multiply(run, &product);
}

DEFINE_REAL_ROUTINE(grouped_filter_gradient)
{
    REAL_NAME(convolution_filter_gradient)(run, arguments, 0);
}
