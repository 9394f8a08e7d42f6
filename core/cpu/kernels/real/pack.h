/* Copies of a product's operands in the order that the tiles read them. */
#ifndef SF_PACK_H
#define SF_PACK_H

#include "cpu/kernels/real/tiles.h"

typedef struct {
    const Real *data;
    int64_t depth_stride, column_stride;
} Matrix;

/* Copies `depth` depths of `source` to `target`, which lies in the first strip of `panel`. */
#define pack_panel REAL_NAME(pack_panel)
void pack_panel(Real *target, const Panel *panel, Matrix source, int64_t depth);

/* With more rows to multiply, packing b anew costs too little to be worth a kept copy. */
enum { MOST_ROWS_TO_KEEP = 512, LEAST_KEPT_BYTES = 16 << 10 };

/* The copy that `recipe` describes: one that a `keeper` has kept, or else one made in `spare`. */
static inline const Real *rearranged(const sf_run *keeper, const sf_recipe *recipe, Real *spare)
{
    bool may_be_kept = keeper && keeper->kept_copy && recipe->bytes >= LEAST_KEPT_BYTES;
    const Real *kept = may_be_kept ? keeper->kept_copy(keeper, recipe) : 0;
    if (!kept)
        recipe->fill(recipe->context, spare);
    return kept ? kept : spare;
}

/* A packed tile of a holds this many adjacent rows for each depth, its own among them. */
enum { WINDOW = 8 };

/* Where the window starts for the tile at `row`, among `rows` rows: at least WINDOW of them. */
static inline int64_t window_start(int64_t row, int64_t rows)
{
    return smaller(row, rows - WINDOW);
}

enum { MOST_PACKED_ROWS = 8 * TILE_ROWS };

/* Copies the segments of `rows` adjacent rows of a into one window for each tile, at the depths
 * that they have in b. */
#define pack_windows REAL_NAME(pack_windows)
void pack_windows(Real *target, int64_t window_stride, const Tile *source, int64_t rows);

#endif
