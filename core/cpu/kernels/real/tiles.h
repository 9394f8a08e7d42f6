/* The innermost loops of every product: a few rows of a, broadcast, times a strip of b's columns,
 * summed in registers. */
#ifndef SF_TILES_H
#define SF_TILES_H

#include "cpu/kernels/real/real.h"

enum {
    TILE_ROWS = 6,
/* Vectors across a tile of full height: what 32 registers allow, or else 16. */
#if SF_VECTOR_BYTES == 64 || defined(SF_NEON)
    TILE_VECTORS = 4,
#else
    TILE_VECTORS = 2,
#endif
    WIDEST_TILE_VECTORS = 8,
    TALL_VECTORS = 4, /* of rows, in a tile whose vectors run along them */
};

/* A stretch of the sum: `length` steps from offset `a` in a and from depth `b` in b. */
typedef struct {
    int64_t a;
    int32_t b, length;
} Segment;

/* Adds a segment to a list, joining it to the last if it carries on from there by the given steps.
 * Returns the new count. */
static inline int64_t append_segment(Segment *segments, int64_t count, Segment next, int64_t a_step,
                                     int64_t b_step)
{
    Segment *last = &segments[count ? count - 1 : 0];
    if (count && last->a + last->length * a_step == next.a &&
        last->b + last->length * b_step == next.b) {
        last->length += next.length;
        return count;
    }
    segments[count] = next;
    return count + 1;
}

/* Part of b, as strips of `strip_vectors` vectors whose columns are adjacent in memory. With a
 * `column_stride` other than 1 it is instead the depths that are adjacent, in a as well. */
typedef struct {
    const Real *data;
    int64_t columns;
    int64_t depth_stride, strip_stride, column_stride;
    int strip_vectors;
} Panel;

typedef struct {
    const Real *a;
    int64_t a_row_stride, a_depth_stride;
    int64_t b_depth_step; /* depths of b that one step of a segment moves on by */
    const Segment *segments;
    int64_t segment_count;
    Real *c;
    int64_t c_stride;
    bool accumulates; /* adds to c, rather than setting it */
} Tile;

/* The strip width that suits tiles of up to `rows` rows. */
static inline int strip_vectors_for(int64_t rows)
{
    if (rows <= 2)
        return rows <= 1 ? WIDEST_TILE_VECTORS : 4;
    return rows <= 4 && TILE_VECTORS < 3 ? 3 : TILE_VECTORS;
}

/* The height of the next tile, such that no tile is left too short to hide the FMA's latency. */
static inline int next_tile_rows(int64_t rows_left)
{
    int64_t tiles = divide_up(rows_left, TILE_ROWS);
    int rows = TILE_ROWS;
    while (rows * tiles > rows_left)
        rows--;
    return rows;
}

/* Computes `rows` rows of c across the whole panel. Touches nothing outside a, b and c. */
#define multiply_tiles REAL_NAME(multiply_tiles)
void multiply_tiles(const Tile *tile, const Panel *panel, int rows);

static inline bool has_few_columns(int64_t columns)
{
    return columns <= 4 && 2 * columns <= LANES;
}

/* The same for a narrow panel. This needs adjacent depths, in a and in the panel. */
#define multiply_along_depth REAL_NAME(multiply_along_depth)
void multiply_along_depth(const Tile *tile, const Panel *panel, int rows);

/* And this needs adjacent rows of a: from one vector of them to TALL_VECTORS. */
#define multiply_along_rows REAL_NAME(multiply_along_rows)
void multiply_along_rows(const Tile *tile, const Panel *panel, int rows);

#endif
