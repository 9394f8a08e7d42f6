#include "kernels/real/tiles.h"

enum { UNROLLED_DEPTHS = 8 / TILE_VECTORS };

/* Multiplies by `strips` strips of `columns` columns each, the first at `b` and at `c`. */
typedef void (*TileFunction)(const Tile *tile, const Panel *panel, const Real *b, Real *c,
                             int64_t strips, int columns);

/* `rows`, `vectors` and `is_narrow` are constants. A strip that is not a whole number of vectors
 * lets its last vector overlap the one before, so only a narrow one, of under a vector, is masked.
 */
SF_INLINE void multiply_strip(const Tile *tile, const Panel *panel, const Real *strip, Real *c,
                              int columns, int rows, int vectors, bool is_narrow)
{
    int64_t last = vectors > 1 ? columns - LANES : 0;
    int count = is_narrow ? columns : LANES;
    Vector sums[TILE_ROWS][WIDEST_TILE_VECTORS];
    FOR_UNROLLED (int row = 0; row < rows; row++)
        FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
            sums[row][vector] = vector_splat(0);

    /* Earlier sums may have left the cache. They can come back while these are made. */
    if (tile->accumulates) {
        FOR_UNROLLED (int row = 0; row < rows; row++)
            FOR_UNROLLED (int column = 0; column < vectors * LANES; column += LINE)
                __builtin_prefetch(c + row * tile->c_stride + column, 1, 2);
    }

    int64_t a_row = tile->a_row_stride, a_step = tile->a_depth_stride;
    int64_t b_step = panel->depth_stride * tile->b_depth_step;
    for (int64_t index = 0; index < tile->segment_count; index++) {
        const Segment *segment = &tile->segments[index];
        const Real *a = tile->a + segment->a, *b = strip + segment->b * panel->depth_stride;
        /* The end of a loop of fewer trips is more often predicted. */
#pragma GCC unroll UNROLLED_DEPTHS
        for (int32_t left = segment->length; left > 0; left--, a += a_step, b += b_step) {
            Vector factors[WIDEST_TILE_VECTORS];
            FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
                factors[vector] =
                    vector_load(b + (vector == vectors - 1 ? last : vector * LANES), count);
            FOR_UNROLLED (int row = 0; row < rows; row++) {
                Vector value = vector_splat(a[row * a_row]);
                FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
                    sums[row][vector] = vector_fma(value, factors[vector], sums[row][vector]);
            }
        }
    }

    int64_t c_stride = tile->c_stride;
    bool accumulates = tile->accumulates;
    FOR_UNROLLED (int row = 0; row < rows; row++, c += c_stride) {
        if (accumulates) {
            FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
                sums[row][vector] +=
                    vector_load(c + (vector == vectors - 1 ? last : vector * LANES), count);
        }
        FOR_UNROLLED (int vector = 0; vector < vectors; vector++)
            vector_store(c + (vector == vectors - 1 ? last : vector * LANES), sums[row][vector],
                         count);
    }
}

/* Every shape that strip_vectors_for allows, as (rows, vectors). No vectors means narrow. */
#define EVERY_HEIGHT(X, vectors)                                                                   \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if SF_VECTOR_BYTES == 64 || defined(SF_NEON)
#define MIDDLE_SHAPES(X) EVERY_HEIGHT(X, 3) EVERY_HEIGHT(X, 4)
#else
#define MIDDLE_SHAPES(X) X(1, 3) X(2, 3) X(3, 3) X(4, 3) X(1, 4) X(2, 4)
#endif
#define SHAPES(X)                                                                                  \
    EVERY_HEIGHT(X, 0)                                                                             \
    EVERY_HEIGHT(X, 1) EVERY_HEIGHT(X, 2) MIDDLE_SHAPES(X) X(1, 5) X(1, 6) X(1, 7) X(1, 8)

#define AS_TILE_FUNCTION(rows, vectors)                                                            \
    static void tile_##rows##x##vectors(const Tile *tile, const Panel *panel, const Real *b,       \
                                        Real *c, int64_t strips, int columns)                      \
    {                                                                                              \
        for (; strips > 0; strips--, b += panel->strip_stride, c += columns)                       \
            multiply_strip(tile, panel, b, c, columns, rows, vectors + !vectors, !vectors);        \
    }
SHAPES(AS_TILE_FUNCTION)

#define AS_TILE_ENTRY(rows, vectors) [rows - 1][vectors] = tile_##rows##x##vectors,
static const TileFunction tile_functions[TILE_ROWS][WIDEST_TILE_VECTORS + 1] = {
    SHAPES(AS_TILE_ENTRY)};

enum { DOTS = 4 };

/* One row of c, with vectors along the depth. Takes one segment. */
static void multiply_dots(const Tile *tile, const Panel *panel, const Real *a, Real *c)
{
    int64_t depth = tile->segments->length, whole = depth / LANES * LANES;
    for (int64_t first = 0; first < panel->columns; first += DOTS) {
        int64_t count = smaller(DOTS, panel->columns - first);
        const Real *b[DOTS];
        Vector sums[DOTS], rest = vector_load(a + whole, depth - whole);
        FOR_UNROLLED (int dot = 0; dot < DOTS; dot++) {
            b[dot] = panel->data + (first + smaller(dot, count - 1)) * panel->column_stride;
            sums[dot] = rest * vector_load(b[dot] + whole, depth - whole);
        }
        for (int64_t step = 0; step < whole; step += LANES) {
            Vector value = vector_load(a + step, LANES);
            FOR_UNROLLED (int dot = 0; dot < DOTS; dot++)
                sums[dot] = vector_fma(value, vector_load(b[dot] + step, LANES), sums[dot]);
        }
        FOR_UNROLLED (int dot = 0; dot < DOTS; dot++)
            if (dot < count)
                c[first + dot] = add_lanes(sums[dot]) + (tile->accumulates ? c[first + dot] : 0);
    }
}

void multiply_tiles(const Tile *tile, const Panel *panel, int rows)
{
    if (panel->column_stride != 1) {
        for (int row = 0; row < rows; row++)
            multiply_dots(tile, panel, tile->a + tile->segments->a + row * tile->a_row_stride,
                          tile->c + row * tile->c_stride);
        return;
    }
    const TileFunction *functions = tile_functions[rows - 1];
    uint32_t width = panel->strip_vectors * LANES, columns = panel->columns;
    uint32_t strips = columns / width, rest = columns % width;
    if (strips)
        functions[panel->strip_vectors](tile, panel, panel->data, tile->c, strips, width);
    if (rest)
        functions[rest < LANES ? 0 : divide_up(rest, LANES)](
            tile, panel, panel->data + strips * panel->strip_stride, tile->c + columns - rest, 1,
            rest);
}
