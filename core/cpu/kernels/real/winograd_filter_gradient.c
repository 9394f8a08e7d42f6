/* A filter's gradient by Winograd's method: Gt [the sum over the tiles of (Bt d B) * (A e At)] G,
 * where e is the output's gradient. A worker takes whole patches of the channels, so it needs no
 * other's sums. */
#include "cpu/kernels/real/winograd.h"

enum { BLOCK_TILES = 48, LARGEST_PATCH = 4 * LINE };

typedef struct {
    Images inputs, gradients;
    Tiling tiling;
    int64_t rows, columns; /* of a patch */
    Real *result;
    const sf_epilogue *epilogue;
} Job;

SF_INLINE void spread(Vector *points, int step, Vector a, Vector b)
{
    points[0] = a;
    points[step] = a + b;
    points[2 * step] = a - b;
    points[3 * step] = -b;
}

static void transform_gradients(const Job *job, Range tiles, Range columns, Real *points,
                                int64_t stride)
{
    static const Real zeros[LARGEST_PATCH];
    const Images *images = &job->gradients;
    int64_t length = range_length(columns);
    Corner corner = corner_of(&job->tiling, tiles.first);
    for (int64_t tile = tiles.first; tile < tiles.end; tile++, points += length) {
        const Real *pixels[4];
        FOR_UNROLLED (int output = 0; output < 4; output++) {
            int64_t line = corner.line + output / 2, column = corner.column + output % 2;
            int64_t pixel = (corner.image * images->height + line) * images->width + column;
            pixels[output] = line < images->height && column < images->width
                                 ? images->data + pixel * images->channels + columns.first
                                 : zeros;
        }
        for (int64_t at = 0; at < length; at += LANES) {
            Vector lines[4 * 2], e[POINTS];
            FOR_UNROLLED (int column = 0; column < 2; column++)
                spread(lines + column, 2, vector_load(pixels[column] + at, LANES),
                       vector_load(pixels[2 + column] + at, LANES));
            FOR_UNROLLED (int line = 0; line < 4; line++)
                spread(e + 4 * line, 1, lines[2 * line], lines[2 * line + 1]);
            FOR_UNROLLED (int point = 0; point < POINTS; point++)
                vector_store(points + point * stride + at, e[point], LANES);
        }
        corner = next_corner(&job->tiling, corner);
    }
}

SF_INLINE void gather_taps(Vector *taps, int step, const Vector *points, int point_step)
{
    Vector half = vector_splat(0.5F), b = points[point_step], c = points[2 * point_step];
    taps[0] = points[0] + (b + c) * half;
    taps[step] = (b - c) * half;
    taps[2 * step] = points[3 * point_step] + (b + c) * half;
}

/* Turns the sums into the nine taps where they lie, and delivers those. */
static void finish_patch(const Job *job, Range rows, Range columns, Real *sums, int64_t stride,
                         int32_t worker)
{
    int64_t length = range_length(columns), outputs = job->gradients.channels;
    for (int64_t at = 0; at < range_length(rows) * length; at += LANES) {
        Vector points[POINTS], lines[3 * 4], taps[TAPS];
        FOR_UNROLLED (int point = 0; point < POINTS; point++)
            points[point] = vector_load(sums + point * stride + at, LANES);
        FOR_UNROLLED (int column = 0; column < 4; column++)
            gather_taps(lines + column, 4, points + column, 4);
        FOR_UNROLLED (int line = 0; line < 3; line++)
            gather_taps(taps + 3 * line, 1, lines + 4 * line, 1);
        int64_t place = (rows.first + at / length) * outputs + columns.first + at % length;
        FOR_UNROLLED (int tap = 0; tap < TAPS; tap++)
            vector_store(job->epilogue ? sums + tap * stride + at
                                       : job->result + tap * job->inputs.channels * outputs + place,
                         taps[tap], LANES);
    }
    for (int tap = 0; job->epilogue && tap < TAPS; tap++)
        hand_over(job->epilogue,
                  (sf_block){tap * job->inputs.channels + rows.first, range_length(rows), 1,
                             columns.first, length, sums + tap * stride, length, worker});
}

static void sum_patch(const Job *job, Range rows, Range columns, Real *sums, int32_t worker)
{
    int64_t height = range_length(rows), length = range_length(columns);
    int64_t stride = point_stride(height, length), input_stride = point_stride(BLOCK_TILES, height);
    int64_t gradient_stride = point_stride(BLOCK_TILES, length);
    Real *inputs = sums + POINTS * stride, *gradients = inputs + POINTS * input_stride;
    for (int64_t first = 0; first < job->tiling.count; first += BLOCK_TILES) {
        Range tiles = range_piece((Range){0, job->tiling.count}, first, BLOCK_TILES);
        transform_inputs(&job->inputs, &job->tiling, tiles, rows, inputs, input_stride);
        transform_gradients(job, tiles, columns, gradients, gradient_stride);
        for (int point = 0; point < POINTS; point++) {
            Panel panel = {gradients + point * gradient_stride,
                           length,
                           length,
                           TILE_VECTORS * LANES,
                           1,
                           TILE_VECTORS};
            Tile tile = {inputs + point * input_stride,
                         1,
                         height,
                         .c = sums + point * stride,
                         .c_stride = length,
                         .accumulates = first > 0};
            multiply_point(tile, &panel, height, range_length(tiles));
        }
    }
    finish_patch(job, rows, columns, sums, stride, worker);
}

static int64_t count_patches(const Job *job)
{
    return divide_up(job->inputs.channels, job->rows) *
           divide_up(job->gradients.channels, job->columns);
}

static void sum_share(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    const Job *job = context;
    Range inputs = {0, job->inputs.channels}, outputs = {0, job->gradients.channels};
    Range patches = share_range(count_patches(job), 1, share, count);
    int64_t across = divide_up(outputs.end, job->columns);
    for (int64_t patch = patches.first; patch < patches.end; patch++)
        sum_patch(job, range_piece(inputs, patch / across * job->rows, job->rows),
                  range_piece(outputs, patch % across * job->columns, job->columns),
                  (Real *)run->workspace, share);
}

/* Whether the patches leave a quarter of the threads' time unused, or more. */
static bool leaves_threads_idle(const Job *job, int32_t threads)
{
    return 4 * count_patches(job) <= 3 * round_up(count_patches(job), threads);
}

bool winograd_filter_gradient(const sf_run *run, const sf_argument *arguments,
                              const sf_epilogue *epilogue)
{
    Window window = read_window(arguments);
    if (!winograd_suits(&window))
        return false;
    const Axis *down = &window.down, *across = &window.across;
    Job job = {
        {arguments[WINDOW_FIELDS].pointer, down->input, across->input, window.channels},
        {arguments[WINDOW_FIELDS + 1].pointer, down->output, across->output,
         window.output_channels},
        {0, divide_up(down->output, 2), divide_up(across->output, 2), down->padding,
         across->padding},
        LARGEST_PATCH,
        LARGEST_PATCH,
        arguments[WINDOW_FIELDS + 2].pointer,
        epilogue,
    };
    job.tiling.count = window.batch * job.tiling.down * job.tiling.across;
    while (job.rows > LINE && leaves_threads_idle(&job, run->thread_count))
        job.rows /= 2;
    /* The direct sum can also be shared by pixels, so it keeps more threads busy. */
    if (2 * count_patches(&job) <= run->thread_count ||
        !winograd_is_tame(run, job.inputs.data,
                          window.batch * down->input * across->input * window.channels) ||
        !winograd_is_tame(run, job.gradients.data,
                          window.batch * down->output * across->output * window.output_channels))
        return false;
    run_shares(run, sum_share, &job, (int32_t)smaller(run->thread_count, count_patches(&job)));
    return true;
}
