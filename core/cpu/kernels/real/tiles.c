#include "cpu/kernels/real/tiles.h"

enum { UNROLLED_DEPTHS = 8 / TILE_VECTORS };

/* Multiplies by `strips` strips of `columns` columns each, the first at `b` and at `c`. */
typedef void (*TileFunction)(const Tile *tile, const Panel *panel, const Real *b, Real *c,
                             int64_t strips, int columns);

/* A strip that is not a whole number of vectors lets its last vector overlap the one before, so
 * only a narrow one, of under a vector, is masked. `rows` and `vectors` are constants. */
typedef struct {
    int rows, vectors;
    int lanes;    /* in use, of each vector */
    int64_t last; /* the column of the last vector */
} Strip;

typedef Vector Sums[TILE_ROWS][WIDEST_TILE_VECTORS];

SF_INLINE int64_t column_of(Strip strip, int vector)
{
    return vector == strip.vectors - 1 ? strip.last : vector * LANES;
}

/* Earlier sums may have left the cache. They can come back while these are made. */
SF_INLINE void prefetch_sums(Strip strip, const Real *c, int64_t c_stride)
{
    FOR_UNROLLED (int row = 0; row < strip.rows; row++)
        FOR_UNROLLED (int column = 0; column < strip.vectors * LANES; column += LINE)
            __builtin_prefetch(c + row * c_stride + column, 1, 2);
}

SF_INLINE void add_depth(Strip strip, Sums sums, const Real *a, int64_t a_row, const Real *b,
                         bool is_first)
{
    Vector factors[WIDEST_TILE_VECTORS];
    FOR_UNROLLED (int vector = 0; vector < strip.vectors; vector++)
        factors[vector] = vector_load(b + column_of(strip, vector), strip.lanes);
    FOR_UNROLLED (int row = 0; row < strip.rows; row++) {
        Vector value = vector_splat(a[row * a_row]);
        FOR_UNROLLED (int vector = 0; vector < strip.vectors; vector++)
            sums[row][vector] = is_first ? value * factors[vector]
                                         : vector_fma(value, factors[vector], sums[row][vector]);
    }
}

SF_INLINE void add_depths(Strip strip, Sums sums, const Tile *tile, const Real *a, const Real *b,
                          int64_t b_step, int32_t count)
{
    int64_t a_row = tile->a_row_stride, a_step = tile->a_depth_stride;
    /* The end of a loop of fewer iterations is more often predicted. */
#pragma GCC unroll UNROLLED_DEPTHS
    for (; count > 0; count--, a += a_step, b += b_step)
        add_depth(strip, sums, a, a_row, b, false);
}

/* One vector's sums are too few to hide the latency of adding, so odd depths go to `others`. */
SF_INLINE void add_depths_in_pairs(Strip strip, Sums sums, Sums others, const Tile *tile,
                                   const Real *a, const Real *b, int64_t b_step, int32_t count)
{
    int64_t a_row = tile->a_row_stride, a_step = tile->a_depth_stride;
    for (; count > 1; count -= 2, a += 2 * a_step, b += 2 * b_step) {
        add_depth(strip, sums, a, a_row, b, false);
        add_depth(strip, others, a + a_step, a_row, b + b_step, false);
    }
    if (count)
        add_depth(strip, sums, a, a_row, b, false);
}

SF_INLINE void store_sums(Strip strip, Sums sums, Real *c, int64_t c_stride, bool accumulates)
{
    FOR_UNROLLED (int row = 0; row < strip.rows; row++, c += c_stride) {
        if (accumulates) {
            FOR_UNROLLED (int vector = 0; vector < strip.vectors; vector++)
                sums[row][vector] += vector_load(c + column_of(strip, vector), strip.lanes);
        }
        FOR_UNROLLED (int vector = 0; vector < strip.vectors; vector++)
            vector_store(c + column_of(strip, vector), sums[row][vector], strip.lanes);
    }
}

SF_INLINE void multiply_strip(Strip strip, const Tile *tile, const Panel *panel, const Real *b,
                              Real *c)
{
    Sums sums, others;
    FOR_UNROLLED (int row = 0; row < strip.rows; row++)
        FOR_UNROLLED (int vector = 0; vector < strip.vectors; vector++)
            sums[row][vector] = others[row][vector] = vector_splat(0);
    if (tile->accumulates)
        prefetch_sums(strip, c, tile->c_stride);
    int64_t b_step = panel->depth_stride * tile->b_depth_step;
    for (int64_t index = 0; index < tile->segment_count; index++) {
        const Segment *segment = &tile->segments[index];
        const Real *left = tile->a + segment->a, *right = b + segment->b * panel->depth_stride;
        if (strip.vectors == 1)
            add_depths_in_pairs(strip, sums, others, tile, left, right, b_step, segment->length);
        else
            add_depths(strip, sums, tile, left, right, b_step, segment->length);
    }
    FOR_UNROLLED (int row = 0; row < strip.rows; row++)
        if (strip.vectors == 1)
            sums[row][0] += others[row][0];
    store_sums(strip, sums, c, tile->c_stride, tile->accumulates);
}

/* Most of a matrix product is whole strips of one segment. With nothing to look up or to clear, one
 * strip's arithmetic starts while the last one's sums are being stored. */
SF_INLINE void multiply_plain_strips(Strip strip, Tile tile, const Panel *panel, const Real *b,
                                     Real *c, int64_t strips, bool accumulates)
{
    Segment segment = *tile.segments;
    const Real *a = tile.a + segment.a;
    int64_t b_step = panel->depth_stride * tile.b_depth_step, strip_stride = panel->strip_stride;
    b += segment.b * panel->depth_stride;
    for (; strips > 0; strips--, b += strip_stride, c += strip.vectors * LANES) {
        Sums sums;
        if (accumulates)
            prefetch_sums(strip, c, tile.c_stride);
        add_depth(strip, sums, a, tile.a_row_stride, b, true);
        add_depths(strip, sums, &tile, a + tile.a_depth_stride, b + b_step, b_step,
                   segment.length - 1);
        store_sums(strip, sums, c, tile.c_stride, accumulates);
    }
}

/* `rows` and `vectors` are constants. No vectors means narrow. */
SF_INLINE void multiply_strips(const Tile *tile, const Panel *panel, const Real *b, Real *c,
                               int64_t strips, int columns, int rows, int vectors)
{
    bool is_plain = rows >= TILE_ROWS - 1 && vectors == TILE_VECTORS &&
                    columns == vectors * LANES && tile->segment_count == 1 &&
                    tile->segments->length > 0;
    Strip whole = {rows, vectors, LANES, (vectors - 1) * LANES};
    Strip strip = {rows, vectors + !vectors, vectors ? LANES : columns,
                   vectors > 1 ? columns - LANES : 0};
    if (is_plain && tile->accumulates)
        multiply_plain_strips(whole, *tile, panel, b, c, strips, true);
    else if (is_plain)
        multiply_plain_strips(whole, *tile, panel, b, c, strips, false);
    else
        for (; strips > 0; strips--, b += panel->strip_stride, c += columns)
            multiply_strip(strip, tile, panel, b, c);
}

/* Every shape that strip_vectors_for allows, as (rows, vectors). */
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
        multiply_strips(tile, panel, b, c, strips, columns, rows, vectors);                        \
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
