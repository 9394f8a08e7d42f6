/* A depthwise convolution's filter gradient. Each worker sums over its own lines of the output. */
#include <string.h>

#include "cpu/kernels/real/real.h"
#include "cpu/kernels/window.h"

enum { VECTORS = 4, BLOCK_SIZE = 64 * KILOBYTE };

typedef struct {
    Window window;
    const Real *input, *gradient;
    Real *result, *other_sums; /* of the first worker, and of the rest */
    int64_t sums_stride;
} DepthwiseGradient;

/* The outputs of one image at which one tap is inside the input. */
typedef struct {
    const Real *input, *gradient;
    int64_t lines, columns;
} Region;

SF_INLINE void add_vectors(const Window *window, Region region, int64_t channel, Real *sums,
                           int vectors, int lanes)
{
    int64_t channels = window->channels, input_step = window->across.stride * channels;
    Vector totals[VECTORS];
    FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
        totals[vector] = vector_splat(0);
    for (int64_t line = 0; line < region.lines; line++) {
        const Real *input =
            region.input + line * window->down.stride * window->across.input * channels + channel;
        const Real *gradient = region.gradient + line * window->across.output * channels + channel;
        for (int64_t column = 0; column < region.columns;
             column++, input += input_step, gradient += channels)
            FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
                totals[vector] =
                    vector_fma(vector_load(input + vector * LANES, lanes),
                               vector_load(gradient + vector * LANES, lanes), totals[vector]);
    }
    FOR_UNROLLED (int vector = 0; vector < vectors; vector++) {
        Real *target = sums + channel + vector * LANES;
        vector_store(target, vector_load(target, lanes) + totals[vector], lanes);
    }
}

static void add_region(const Window *window, Region region, Real *sums)
{
    int64_t done = 0;
    for (; done + VECTORS * LANES <= window->channels; done += VECTORS * LANES)
        add_vectors(window, region, done, sums, VECTORS, LANES);
    for (; done < window->channels; done += LANES)
        add_vectors(window, region, done, sums, 1, smaller(LANES, window->channels - done));
}

static void add_lines(const DepthwiseGradient *job, int64_t image, Range lines, Real *sums)
{
    const Window *window = &job->window;
    const Axis *down = &window->down, *across = &window->across;
    for (int64_t tap_line = 0; tap_line < down->taps; tap_line++) {
        Range inside = overlap(lines, outputs_of_tap(down, tap_line));
        int64_t input_line = image * down->input + input_position(down, inside.first, tap_line);
        for (int64_t tap = 0; tap < across->taps; tap++, sums += window->channels) {
            Range columns = outputs_of_tap(across, tap);
            int64_t input = input_line * across->input + input_position(across, columns.first, tap);
            int64_t output = (image * down->output + inside.first) * across->output + columns.first;
            if (range_length(inside) > 0 && range_length(columns) > 0)
                add_region(window,
                           (Region){job->input + input * window->channels,
                                    job->gradient + output * window->channels, range_length(inside),
                                    range_length(columns)},
                           sums);
        }
    }
}

static int64_t filter_size(const Window *window)
{
    return window->down.taps * window->across.taps * window->channels;
}

static void add_share(const sf_run *run, const void *context, int32_t worker, int32_t count)
{
    (void)run;
    const DepthwiseGradient *job = context;
    const Window *window = &job->window;
    Real *sums = worker ? job->other_sums + (worker - 1) * job->sums_stride : job->result;
    memset(sums, 0, filter_size(window) * sizeof(Real));
    /* Every tap reads the same lines, so take no more at once than stay in cache. */
    int64_t height = window->down.output;
    int64_t most_lines = 1 + BLOCK_SIZE / larger(window->across.output * window->channels, 1);
    Range own = share_range(window->batch * height, 1, worker, count);
    while (own.first < own.end) {
        Range lines = range_piece((Range){0, height}, own.first % height,
                                  smaller(most_lines, range_length(own)));
        add_lines(job, own.first / height, lines, sums);
        own.first += range_length(lines);
    }
}

DEFINE_REAL_ROUTINE(depthwise_filter_gradient)
{
    Window window = read_window(arguments);
    int64_t size = filter_size(&window);
    if (size == 0)
        return;
    const sf_argument *tensors = arguments + WINDOW_FIELDS;
    DepthwiseGradient job = {window,
                             tensors[0].pointer,
                             tensors[1].pointer,
                             tensors[2].pointer,
                             (Real *)run->workspace,
                             round_up(size, LINE)};
    double pixels = (double)window.batch * window.down.output * window.across.output;
    int32_t shares = smaller(count_shares(run, 2 * pixels * divide_up(size, LANES)),
                             1 + SF_WORKSPACE_BYTES / (int64_t)sizeof(Real) / job.sums_stride);
    run_shares(run, add_share, &job, shares);
    for (int32_t other = 0; other < shares - 1; other++) {
        for (int64_t index = 0; index < size; index += LANES) {
            int lanes = smaller(LANES, size - index);
            Vector more = vector_load(job.other_sums + other * job.sums_stride + index, lanes);
            vector_store(job.result + index, vector_load(job.result + index, lanes) + more, lanes);
        }
    }
}
