/* Products with too few columns to fill a vector, as in a network's last layer. Their vectors run
 * along whichever side of a is adjacent in memory. */
#include "cpu/kernels/real/tiles.h"

static void deliver(const Tile *tile, int64_t row, int64_t column, Real sum)
{
    Real *target = tile->c + row * tile->c_stride + column;
    *target = tile->accumulates ? *target + sum : sum;
}

SF_INLINE void add_products(Vector *sums, const Real *const *a, int64_t offset, const Real *b,
                            int count)
{
    Vector factor = vector_load(b, count);
    FOR_UNROLLED (int row = 0; row < TILE_ROWS; row++)
        sums[row] = vector_fma(vector_load(a[row] + offset, count), factor, sums[row]);
}

void multiply_along_depth(const Tile *tile, const Panel *panel, int rows)
{
    const Real *a[TILE_ROWS];
    FOR_UNROLLED (int row = 0; row < TILE_ROWS; row++)
        a[row] = tile->a + smaller(row, rows - 1) * tile->a_row_stride;
    for (int64_t column = 0; column < panel->columns; column++) {
        Vector sums[TILE_ROWS];
        FOR_UNROLLED (int row = 0; row < TILE_ROWS; row++)
            sums[row] = vector_splat(0);
        for (int64_t index = 0; index < tile->segment_count; index++) {
            Segment segment = tile->segments[index];
            const Real *b = panel->data + column * panel->column_stride + segment.b;
            int32_t step = 0;
            for (; step + LANES <= segment.length; step += LANES)
                add_products(sums, a, segment.a + step, b + step, LANES);
            if (step < segment.length)
                add_products(sums, a, segment.a + step, b + step, segment.length - step);
        }
        FOR_UNROLLED (int row = 0; row < TILE_ROWS; row++)
            if (row < rows)
                deliver(tile, row, column, add_lanes(sums[row]));
    }
}

void multiply_along_rows(const Tile *tile, const Panel *panel, int rows)
{
    int64_t starts[TALL_VECTORS];
    FOR_UNROLLED (int vector = 0; vector < TALL_VECTORS; vector++)
        starts[vector] = smaller(vector * LANES, rows - LANES);
    int64_t a_step = tile->a_depth_stride, b_step = panel->depth_stride * tile->b_depth_step;
    for (int64_t column = 0; column < panel->columns; column++) {
        Vector sums[TALL_VECTORS];
        FOR_UNROLLED (int vector = 0; vector < TALL_VECTORS; vector++)
            sums[vector] = vector_splat(0);
        for (int64_t index = 0; index < tile->segment_count; index++) {
            const Segment *segment = &tile->segments[index];
            const Real *a = tile->a + segment->a;
            const Real *b = panel->data + segment->b * panel->depth_stride + column;
            for (int32_t left = segment->length; left > 0; left--, a += a_step, b += b_step) {
                Vector factor = vector_splat(*b);
                FOR_UNROLLED (int vector = 0; vector < TALL_VECTORS; vector++)
                    sums[vector] =
                        vector_fma(vector_load(a + starts[vector], LANES), factor, sums[vector]);
            }
        }
        Real results[TALL_VECTORS * LANES];
        FOR_UNROLLED (int vector = 0; vector < TALL_VECTORS; vector++)
            vector_store(results + starts[vector], sums[vector], LANES);
        for (int row = 0; row < rows; row++)
            deliver(tile, row, column, results[row]);
    }
}
