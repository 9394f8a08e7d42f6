/* Windows that keep channels apart: depthwise convolution, and sum and maximum pooling. Each result
 * pixel gathers its taps, with vectors along the channels. */
#include "cpu/kernels/real/real.h"
#include "cpu/kernels/window.h"

enum {
    VECTORS = 4, /* independent sums, to hide the latency of adding */
    LARGEST_SQUARE = 3,
    BLOCK_CHANNELS = 4 * KILOBYTE,
    BLOCK_SIZE = 24 * KILOBYTE,
};

typedef enum { WEIGHTED_SUM, SUM, MAXIMUM } Combiner;

typedef struct {
    void (*visit)(void *block, const Patch *patch);
    int64_t batch, channels;
    Gather down, across;
    const Real *source, *filter;
    Real *result;
    const sf_epilogue *epilogue;
} Stencil;

typedef struct {
    const Stencil *stencil;
    Range pixels, channels;
    Real *results;
    int64_t stride;
} Block;

/* A patch's taps, with strides in elements. */
typedef struct {
    int64_t lines, columns;
    int64_t source_down, source_across, filter_down, filter_across;
} Taps;

/* TensorFlow's maximum starts from the lowest finite number, and passes over a NaN. */
SF_INLINE Vector start_of(Combiner combiner)
{
    Real lowest = SF_REAL_BITS == 32 ? -__FLT_MAX__ : -__DBL_MAX__;
    return vector_splat(combiner == MAXIMUM ? lowest : 0);
}

SF_INLINE Vector with_tap(Combiner combiner, Vector total, Vector value, Vector weight)
{
    if (combiner == WEIGHTED_SUM)
        return vector_fma(value, weight, total);
    return combiner == SUM ? total + value : SF_BLEND((Mask)(value > total), value, total);
}

SF_INLINE Vector weight_at(Combiner combiner, const Real *weights, int lanes)
{
    return combiner == WEIGHTED_SUM ? vector_load(weights, lanes) : vector_splat(0);
}

SF_INLINE void combine_vectors(Combiner combiner, const Taps *taps, const Real *source,
                               const Real *filter, Real *result, int vectors, int lanes)
{
    Vector totals[VECTORS];
    FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
        totals[vector] = start_of(combiner);
    for (int64_t line = 0; line < taps->lines; line++) {
        const Real *values = source + line * taps->source_down,
                   *weights = filter + line * taps->filter_down;
        for (int64_t column = 0; column < taps->columns; column++) {
            FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
                totals[vector] =
                    with_tap(combiner, totals[vector], vector_load(values + vector * LANES, lanes),
                             weight_at(combiner, weights + vector * LANES, lanes));
            values += taps->source_across;
            weights += taps->filter_across;
        }
    }
    FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
        vector_store(result + vector * LANES, totals[vector], lanes);
}

SF_INLINE void combine_pixel(Combiner combiner, const Taps *taps, const Real *source,
                             const Real *filter, Real *result, int64_t channels)
{
    int64_t done = 0;
    for (; done + VECTORS * LANES <= channels; done += VECTORS * LANES)
        combine_vectors(combiner, taps, source + done, filter + done, result + done, VECTORS,
                        LANES);
    for (; done + LANES <= channels; done += LANES)
        combine_vectors(combiner, taps, source + done, filter + done, result + done, 1, LANES);
    if (done < channels)
        combine_vectors(combiner, taps, source + done, filter + done, result + done, 1,
                        channels - done);
}

/* Evenly spaced pixels that use the same taps. */
typedef struct {
    const Real *source, *filter;
    Real *result;
    int64_t count, channels, source_stride, result_stride;
} Line;

/* For a window whose `side` is a constant. One vector's weights stay in registers along the line.
 */
SF_INLINE void combine_squares(Combiner combiner, Taps taps, Line line, int side)
{
    for (int64_t done = 0; done < line.channels; done += LANES) {
        Vector weights[LARGEST_SQUARE * LARGEST_SQUARE];
        FOR_UNROLLED (int tap = 0; tap < side * side; tap++)
            weights[tap] = weight_at(combiner,
                                     line.filter + done + tap / side * taps.filter_down +
                                         tap % side * taps.filter_across,
                                     LANES);
        const Real *source = line.source + done;
        Real *result = line.result + done;
        for (int64_t left = line.count; left > 0;
             left--, source += line.source_stride, result += line.result_stride) {
            Vector total = start_of(combiner);
            FOR_UNROLLED (int tap = 0; tap < side * side; tap++)
                total = with_tap(combiner, total,
                                 vector_load(source + tap / side * taps.source_down +
                                                 tap % side * taps.source_across,
                                             LANES),
                                 weights[tap]);
            vector_store(result, total, LANES);
        }
    }
}

SF_INLINE void combine_line(Combiner combiner, const Taps *taps, Line line)
{
    int64_t side = taps->lines == taps->columns && line.channels % LANES == 0 ? taps->lines : 0;
    if (side == 2 && combiner != WEIGHTED_SUM)
        combine_squares(combiner, *taps, line, 2);
    else if (side == LARGEST_SQUARE)
        combine_squares(combiner, *taps, line, LARGEST_SQUARE);
    else
        for (int64_t pixel = 0; pixel < line.count; pixel++)
            combine_pixel(combiner, taps, line.source + pixel * line.source_stride, line.filter,
                          line.result + pixel * line.result_stride, line.channels);
}

SF_INLINE void combine_patch(Combiner combiner, const Block *block, const Patch *patch)
{
    const Stencil *stencil = block->stencil;
    const Gather *down = &stencil->down, *across = &stencil->across;
    int64_t channels = stencil->channels;
    Taps taps = {patch->down.tap_count,
                 patch->across.tap_count,
                 down->tap_source_step * across->sources * channels,
                 across->tap_source_step * channels,
                 down->tap_step * across->taps * channels,
                 across->tap_step * channels};
    const Real *filter =
        stencil->filter + block->channels.first +
        (patch->down.first_tap * across->taps + patch->across.first_tap) * channels;
    for (int64_t image = patch->images.first; image < patch->images.end; image++) {
        for (int64_t line = 0; line < patch->down.count; line++) {
            int64_t source_line =
                image * down->sources + patch->down.source + line * down->source_step;
            int64_t result_line = image * down->positions + patch->down.first + line * down->step;
            int64_t source = source_line * across->sources + patch->across.source;
            int64_t result =
                result_line * across->positions + patch->across.first - block->pixels.first;
            Line pixels = {stencil->source + source * channels + block->channels.first,
                           filter,
                           block->results + result * block->stride,
                           patch->across.count,
                           range_length(block->channels),
                           across->source_step * channels,
                           across->step * block->stride};
            combine_line(combiner, &taps, pixels);
        }
    }
}

static void weigh_patch(void *block, const Patch *patch)
{
    combine_patch(WEIGHTED_SUM, block, patch);
}

static void sum_patch(void *block, const Patch *patch)
{
    combine_patch(SUM, block, patch);
}

static void maximize_patch(void *block, const Patch *patch)
{
    combine_patch(MAXIMUM, block, patch);
}

static int64_t count_pixels(const Stencil *stencil)
{
    return stencil->batch * stencil->down.positions * stencil->across.positions;
}

static void combine_share(const sf_run *run, const void *context, int32_t worker, int32_t count)
{
    const Stencil *stencil = context;
    const sf_epilogue *epilogue = stencil->epilogue;
    Range pixels = share_range(count_pixels(stencil), 1, worker, count),
          channels = {0, stencil->channels};
    int64_t width = round_up(smaller(stencil->channels, BLOCK_CHANNELS), LANES),
            height = BLOCK_SIZE / width;
    for (int64_t pixel = pixels.first; pixel < pixels.end; pixel += height) {
        for (int64_t channel = 0; channel < channels.end; channel += width) {
            Block block = {stencil, range_piece(pixels, pixel, height),
                           range_piece(channels, channel, width), (Real *)run->workspace, width};
            if (!epilogue) {
                block.results = stencil->result + pixel * channels.end + channel;
                block.stride = channels.end;
            }
            visit_patches(&stencil->down, &stencil->across, block.pixels, stencil->visit, &block);
            if (epilogue)
                hand_over(epilogue,
                          (sf_block){pixel, range_length(block.pixels), 1, channel,
                                     range_length(block.channels), block.results, width, worker});
        }
    }
}

static void combine(const sf_run *run, const sf_argument *arguments, const sf_epilogue *epilogue,
                    void (*visit)(void *, const Patch *), bool is_backward)
{
    Window window = read_window(arguments);
    int has_filter = visit == weigh_patch;
    const sf_argument *tensors = arguments + WINDOW_FIELDS;
    Stencil stencil = {visit,
                       window.batch,
                       window.channels,
                       gather_along(&window.down, is_backward),
                       gather_along(&window.across, is_backward),
                       tensors[0].pointer,
                       tensors[has_filter].pointer,
                       tensors[has_filter + 1].pointer,
                       epilogue};
    double vectors = (double)count_pixels(&stencil) * divide_up(window.channels, LANES);
    if (vectors > 0)
        run_shares(run, combine_share, &stencil,
                   count_shares(run, vectors * (2 * window.down.taps * window.across.taps + 4)));
}

DEFINE_REAL_ROUTINE(depthwise)
{
    combine(run, arguments, epilogue, weigh_patch, false);
}

DEFINE_REAL_ROUTINE(depthwise_input_gradient)
{
    combine(run, arguments, epilogue, weigh_patch, true);
}

DEFINE_REAL_ROUTINE(sum_pool)
{
    combine(run, arguments, epilogue, sum_patch, false);
}

DEFINE_REAL_ROUTINE(sum_pool_gradient)
{
    combine(run, arguments, epilogue, sum_patch, true);
}

DEFINE_REAL_ROUTINE(max_pool)
{
    combine(run, arguments, epilogue, maximize_patch, false);
}
