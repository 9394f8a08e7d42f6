/* What a convolution and its gradients share. */
#include "cpu/kernels/real/winograd.h"

enum {
    FEWEST_CHANNELS = 32,
    MOST_CHANNELS = 512,
    SHORTEST_SIDE = 6,
    FEWEST_TILES = 96, /* for which the filter is transformed once */
};

static bool slides_by_one(const Axis *axis)
{
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->padding <= 2 &&
           smaller(axis->input, axis->output) >= SHORTEST_SIDE;
}

static bool has_room_for(int64_t channels)
{
    return channels >= FEWEST_CHANNELS && channels <= MOST_CHANNELS && channels % LINE == 0;
}

bool winograd_suits(const Window *window)
{
    return window->groups == 1 && slides_by_one(&window->down) && slides_by_one(&window->across) &&
           has_room_for(window->channels) && has_room_for(window->output_channels) &&
           window->batch * window->down.output * window->across.output >= 4 * FEWEST_TILES;
}

typedef struct {
    const Real *data;
    int64_t count;
    bool is_wild;
} Scan;

/* The sum of the squares stays finite with room to spare, which bounds any sum of products. */
static void scan_share(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    enum { SUMS = 4, ROOM = 1 << 24 };
    (void)run;
    Scan *scan = (Scan *)context;
    Range range = share_range(scan->count, SUMS * LANES, share, count);
    Vector sums[SUMS] = {{0}};
    for (int64_t at = range.first; at < range.end; at += SUMS * LANES)
        FOR_UNROLLED (int sum = 0; sum < SUMS; sum++) {
            Vector value =
                vector_load(scan->data + smaller(at + sum * LANES, range.end - LANES), LANES);
            sums[sum] = vector_fma(value, value, sums[sum]);
        }
    if (!__builtin_isfinite(add_lanes(sums[0] + sums[1] + sums[2] + sums[3]) * ROOM))
        __atomic_store_n(&scan->is_wild, true, __ATOMIC_RELAXED);
}

bool winograd_is_tame(const sf_run *run, const Real *data, int64_t count)
{
    Scan scan = {data, count, false};
    run_shares(run, scan_share, &scan, count_shares(run, (double)count / LANES));
    return !scan.is_wild;
}

SF_INLINE void transform_input(Vector *d, int step)
{
    Vector a = d[0], b = d[step], c = d[2 * step], e = d[3 * step];
    d[0] = a - c;
    d[step] = b + c;
    d[2 * step] = c - b;
    d[3 * step] = b - e;
}

void transform_inputs(const Images *images, const Tiling *tiling, Range tiles, Range channels,
                      Real *points, int64_t stride)
{
    static const Real zeros[MOST_CHANNELS];
    int64_t length = range_length(channels);
    Corner corner = corner_of(tiling, tiles.first);
    for (int64_t tile = tiles.first; tile < tiles.end; tile++, points += length) {
        const Real *pixels[POINTS];
        FOR_UNROLLED (int point = 0; point < POINTS; point++) {
            int64_t line = corner.line - tiling->top + point / 4,
                    column = corner.column - tiling->left + point % 4;
            int64_t pixel = (corner.image * images->height + line) * images->width + column;
            bool is_inside = (uint64_t)line < (uint64_t)images->height &&
                             (uint64_t)column < (uint64_t)images->width;
            pixels[point] =
                is_inside ? images->data + pixel * images->channels + channels.first : zeros;
        }
        for (int64_t channel = 0; channel < length; channel += LANES) {
            Vector d[POINTS];
            FOR_UNROLLED (int point = 0; point < POINTS; point++)
                d[point] = vector_load(pixels[point] + channel, LANES);
            FOR_UNROLLED (int column = 0; column < 4; column++)
                transform_input(d + column, 4);
            FOR_UNROLLED (int line = 0; line < 4; line++)
                transform_input(d + 4 * line, 1);
            FOR_UNROLLED (int point = 0; point < POINTS; point++)
                vector_store(points + point * stride + channel, d[point], LANES);
        }
        corner = next_corner(tiling, corner);
    }
}

void multiply_point(Tile tile, const Panel *panel, int64_t rows, int64_t depth)
{
    Segment segment = {0, 0, (int32_t)depth};
    tile.b_depth_step = tile.segment_count = 1;
    tile.segments = &segment;
    while (rows > 0) {
        int height = next_tile_rows(rows);
        multiply_tiles(&tile, panel, height);
        tile.a += height * tile.a_row_stride;
        tile.c += height * tile.c_stride;
        rows -= height;
    }
}
