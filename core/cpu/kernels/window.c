#include "cpu/kernels/window.h"

static Axis read_axis(const sf_argument *fields)
{
    return (Axis){fields[AXIS_INPUT].integer,    fields[AXIS_OUTPUT].integer,
                  fields[AXIS_TAPS].integer,     fields[AXIS_STRIDE].integer,
                  fields[AXIS_DILATION].integer, fields[AXIS_PADDING].integer};
}

Window read_window(const sf_argument *arguments)
{
    return (Window){
        arguments[WINDOW_BATCH].integer,           arguments[WINDOW_CHANNELS].integer,
        arguments[WINDOW_OUTPUT_CHANNELS].integer, arguments[WINDOW_GROUPS].integer,
        read_axis(arguments + WINDOW_DOWN),        read_axis(arguments + WINDOW_ACROSS)};
}

Range outputs_of_tap(const Axis *axis, int64_t tap)
{
    int64_t start = tap * axis->dilation - axis->padding;
    int64_t end = smaller(divide_up(larger(axis->input - start, 0), axis->stride), axis->output);
    return (Range){smaller(divide_up(larger(-start, 0), axis->stride), end), end};
}

static int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    return b ? greatest_common_divisor(b, a % b) : a;
}

Gather gather_along(const Axis *axis, bool is_backward)
{
    if (!is_backward)
        return (Gather){axis->output,   axis->input, axis->taps,    1, axis->stride, axis->dilation,
                        -axis->padding, 1,           axis->dilation};
    int64_t common = greatest_common_divisor(axis->stride, axis->dilation);
    return (Gather){axis->input,
                    axis->output,
                    axis->taps,
                    axis->stride,
                    1,
                    -axis->dilation,
                    axis->padding,
                    axis->stride / common,
                    -axis->dilation / common};
}

/* A span lasts until one of its taps enters or leaves the sources. */
static Span span_at(const Gather *gather, int64_t position, int64_t end)
{
    Span span = {.first = position, .count = divide_up(end - position, gather->step)};
    for (int64_t tap = 0; tap < gather->taps; tap++) {
        int64_t scaled = position * gather->source_step + tap * gather->reach + gather->offset;
        int64_t source = scaled / gather->step;
        if (scaled % gather->step || source >= gather->sources)
            continue;
        int64_t distance = (source < 0 ? 0 : gather->sources) - source;
        span.count = smaller(span.count, divide_up(distance, gather->source_step));
        if (source >= 0 && span.tap_count++ == 0) {
            span.first_tap = tap;
            span.source = source;
        }
    }
    return span;
}

bool next_span(const Gather *gather, Range positions, Span *span)
{
    int64_t position = span->count ? span->first + span->count * gather->step : positions.first;
    if (position >= positions.end) {
        int64_t phase = (position - positions.first) % gather->step + 1;
        position = positions.first + phase;
        if (phase == gather->step || position >= positions.end)
            return false;
    }
    *span = span_at(gather, position, positions.end);
    return true;
}

Box take_box(Range *pixels, int64_t height, int64_t width)
{
    int64_t count = range_length(*pixels), column = pixels->first % width;
    int64_t line = pixels->first / width % height, image = pixels->first / width / height;
    Box box = {{image, image + 1}, {line, line + 1}, {column, smaller(width, column + count)}};
    if (column == 0 && count >= width)
        box.lines.end = smaller(height, line + count / width);
    if (range_length(box.lines) == height && range_length(box.columns) == width)
        box.images.end = image + count / width / height;
    pixels->first += range_length(box.images) * range_length(box.lines) * range_length(box.columns);
    return box;
}

void visit_patches(const Gather *down, const Gather *across, Range pixels,
                   void (*visit)(void *context, const Patch *patch), void *context)
{
    while (pixels.first < pixels.end) {
        Box box = take_box(&pixels, down->positions, across->positions);
        Patch patch = {.images = box.images};
        while (next_span(down, box.lines, &patch.down))
            for (patch.across.count = 0; next_span(across, box.columns, &patch.across);)
                visit(context, &patch);
    }
}
