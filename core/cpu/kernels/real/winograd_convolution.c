/* A convolution by Winograd's method. Its input gradient is one too, with the filter turned round.
 * The caller transforms the filter for some of the columns, and the workers then share the tiles.
 */
#include "cpu/kernels/real/winograd.h"

enum {
    FILTER_SIZE = 512 * KILOBYTE, /* of the transformed filter, unless one strip is larger */
    LARGEST_FILTER = 1040 * KILOBYTE,
    BLOCK_SIZE = 256 * KILOBYTE, /* of some tiles' inputs and products, unless they are too few */
    FEWEST_TILES = 2 * TILE_ROWS,
    MOST_TILES = 8 * TILE_ROWS,
    MOST_COLUMNS = 256,
};

typedef struct {
    Real filter[LARGEST_FILTER]; /* the caller's serves all */
    Real block[SF_WORKSPACE_BYTES / sizeof(Real) - LARGEST_FILTER];
} Space;

typedef struct {
    Images sources;
    Tiling tiling;
    int64_t height, width, channels; /* of the result */
    Real *result;
    const sf_epilogue *epilogue;
    const Real *taps; /* the filter as it was given */
    bool is_backward;
    Range columns;
    Panel filter; /* its first point */
    int64_t filter_stride;
} Job;

SF_INLINE void transform_taps(Vector *points, int step, Vector a, Vector b, Vector c)
{
    Vector half = vector_splat(0.5F);
    points[0] = a;
    points[step] = (a + c + b) * half;
    points[2 * step] = (a + c - b) * half;
    points[3 * step] = c;
}

/* Packs each tap as the first nine points, and turns those into G g Gt where they lie. */
static void transform_filter(const void *context, void *memory)
{
    const Job *job = context;
    Real *target = memory;
    int64_t depth = job->sources.channels;
    int64_t size = depth * round_up(job->filter.columns, job->filter.depth_stride);
    for (int tap = 0; tap < TAPS; tap++) {
        int turned = job->is_backward ? TAPS - 1 - tap : tap;
        const Real *matrix = job->taps + turned * depth * job->channels;
        Matrix source = job->is_backward ? (Matrix){matrix + job->columns.first * depth, 1, depth}
                                         : (Matrix){matrix + job->columns.first, job->channels, 1};
        pack_panel(target + tap * job->filter_stride, &job->filter, source, depth);
    }
    for (Real *at = target; at < target + size; at += LANES) {
        Vector g[TAPS], lines[4 * 3], points[POINTS];
        FOR_UNROLLED (int tap = 0; tap < TAPS; tap++)
            g[tap] = vector_load(at + tap * job->filter_stride, LANES);
        FOR_UNROLLED (int column = 0; column < 3; column++)
            transform_taps(lines + column, 3, g[column], g[3 + column], g[6 + column]);
        FOR_UNROLLED (int line = 0; line < 4; line++)
            transform_taps(points + 4 * line, 1, lines[3 * line], lines[3 * line + 1],
                           lines[3 * line + 2]);
        FOR_UNROLLED (int point = 0; point < POINTS; point++)
            vector_store(at + point * job->filter_stride, points[point], LANES);
    }
}

static void prepare_filter(const sf_run *run, Job *job)
{
    int64_t depth = job->sources.channels, columns = range_length(job->columns);
    int vectors = (int)smaller(TILE_VECTORS, columns / LANES);
    int64_t width = vectors * LANES;
    job->filter = (Panel){0, columns, width, depth * width, 1, vectors};
    job->filter_stride = point_stride(depth * round_up(columns, width), 1);
    /* The key of a plain panel starts with a positive number. */
    sf_recipe recipe = {job->taps,
                        {-(int64_t)sizeof(Real), job->is_backward, depth, job->channels,
                         job->columns.first, columns, width},
                        POINTS * job->filter_stride * sizeof(Real),
                        transform_filter,
                        job};
    bool is_worth_keeping = job->tiling.count / run->thread_count <= MOST_ROWS_TO_KEEP;
    job->filter.data =
        rearranged(is_worth_keeping ? run : 0, &recipe, ((Space *)run->workspace)->filter);
}

/* Writes At m A of one tile. Of `outputs`, those beyond the result's edge are spare memory. */
SF_INLINE void transform_products(const Real *products, int64_t stride, int64_t columns,
                                  Real *const outputs[4])
{
    for (int64_t column = 0; column < columns; column += LANES) {
        Vector lines[2][4];
        FOR_UNROLLED (int across = 0; across < 4; across++) {
            Vector m[4];
            FOR_UNROLLED (int down = 0; down < 4; down++)
                m[down] = vector_load(products + (4 * down + across) * stride + column, LANES);
            lines[0][across] = m[1] + m[2] + m[0];
            lines[1][across] = m[1] - m[2] - m[3];
        }
        FOR_UNROLLED (int down = 0; down < 2; down++) {
            const Vector *m = lines[down];
            vector_store(outputs[2 * down] + column, m[1] + m[2] + m[0], LANES);
            vector_store(outputs[2 * down + 1] + column, m[1] - m[2] - m[3], LANES);
        }
    }
}

/* Delivers `count` tiles that lie side by side. `spare` has room for their outputs. */
static void finish_tiles(const Job *job, Corner corner, int64_t count, const Real *products,
                         int64_t stride, Real *spare, int32_t worker)
{
    int64_t columns = range_length(job->columns);
    int64_t first = (corner.image * job->height + corner.line) * job->width + corner.column;
    int64_t lines = smaller(2, job->height - corner.line);
    int64_t pixels = smaller(2 * count, job->width - corner.column);
    for (int64_t tile = 0; tile < count; tile++) {
        Real *outputs[4];
        FOR_UNROLLED (int output = 0; output < 4; output++) {
            int64_t line = output / 2, pixel = 2 * tile + output % 2;
            outputs[output] = job->epilogue || line >= lines || pixel >= pixels
                                  ? spare + (line * 2 * count + pixel) * columns
                                  : job->result + job->columns.first +
                                        (first + line * job->width + pixel) * job->channels;
        }
        transform_products(products + tile * columns, stride, columns, outputs);
    }
    for (int64_t line = 0; job->epilogue && line < lines; line++)
        hand_over(job->epilogue,
                  (sf_block){first + line * job->width, pixels, 1, job->columns.first, columns,
                             spare + line * 2 * count * columns, columns, worker});
}

static void convolve_block(const Job *job, Range tiles, Real *inputs, int32_t worker)
{
    int64_t count = range_length(tiles), depth = job->sources.channels;
    int64_t columns = range_length(job->columns);
    int64_t input_stride = point_stride(count, depth), stride = point_stride(count, columns);
    Real *products = inputs + POINTS * input_stride;
    transform_inputs(&job->sources, &job->tiling, tiles, (Range){0, depth}, inputs, input_stride);
    Panel filter = job->filter;
    for (int point = 0; point < POINTS; point++, filter.data += job->filter_stride) {
        Tile tile = {inputs + point * input_stride, depth, 1, .c = products + point * stride,
                     .c_stride = columns};
        multiply_point(tile, &filter, count, depth);
    }
    for (int64_t tile = tiles.first, length; tile < tiles.end; tile += length) {
        Corner corner = corner_of(&job->tiling, tile);
        length = smaller(tiles.end - tile, job->tiling.across - corner.column / 2);
        finish_tiles(job, corner, length, products + (tile - tiles.first) * columns, stride,
                     products + POINTS * stride, worker);
    }
}

static void convolve_share(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    const Job *job = context;
    Range tiles = share_range(job->tiling.count, 1, share, count);
    int64_t fitting = BLOCK_SIZE / POINTS / (job->sources.channels + range_length(job->columns));
    int64_t step = larger(FEWEST_TILES, smaller(MOST_TILES, fitting / TILE_ROWS * TILE_ROWS));
    for (int64_t tile = tiles.first; tile < tiles.end; tile += step)
        convolve_block(job, range_piece(tiles, tile, step), ((Space *)run->workspace)->block,
                       share);
}

static Job describe(const Window *window, const sf_argument *arguments, bool is_backward)
{
    const Axis *down = &window->down, *across = &window->across;
    Images inputs = {0, down->input, across->input, window->channels};
    Images outputs = {0, down->output, across->output, window->output_channels};
    Images result = is_backward ? inputs : outputs;
    Job job = {is_backward ? outputs : inputs,
               {0, divide_up(result.height, 2), divide_up(result.width, 2),
                is_backward ? 2 - down->padding : down->padding,
                is_backward ? 2 - across->padding : across->padding},
               result.height,
               result.width,
               result.channels,
               arguments[WINDOW_FIELDS + 2].pointer};
    job.sources.data = arguments[WINDOW_FIELDS].pointer;
    job.taps = arguments[WINDOW_FIELDS + 1].pointer;
    job.is_backward = is_backward;
    job.tiling.count = window->batch * job.tiling.down * job.tiling.across;
    return job;
}

bool winograd_convolve(const sf_run *run, const sf_argument *arguments, const sf_epilogue *epilogue,
                       bool is_backward)
{
    Window window = read_window(arguments);
    if (!winograd_suits(&window))
        return false;
    Job job = describe(&window, arguments, is_backward);
    int64_t depth = job.sources.channels;
    if (!winograd_is_tame(run, job.taps, TAPS * depth * job.channels) ||
        !winograd_is_tame(run, job.sources.data,
                          window.batch * job.sources.height * job.sources.width * depth))
        return false;
    int64_t width = 4 * LINE, fitting = FILTER_SIZE / POINTS / depth;
    int64_t step = fitting >= width ? smaller(fitting, MOST_COLUMNS) / width * width : 2 * LINE;
    job.epilogue = epilogue;
    for (int64_t column = 0; column < job.channels; column += step) {
        job.columns = range_piece((Range){0, job.channels}, column, step);
        prepare_filter(run, &job);
        int64_t shares = smaller(run->thread_count, job.tiling.count / FEWEST_TILES);
        run_shares(run, convolve_share, &job, (int32_t)shares);
    }
    return true;
}
