/* A pass multiplies runs of a's rows by one panel of b, and delivers the results. */
#ifndef SF_PASS_H
#define SF_PASS_H

#include "cpu/kernels/real/pack.h"

/* Block sizes, in elements. A panel stays in half of the L2 cache while tiles of a, from L1, go
 * over it. Processors with AVX-512 have a megabyte or more; others may have half that. */
enum {
    PANEL_SIZE = (SF_VECTOR_BYTES == 64 ? 512 : 256) * KILOBYTE,
    MOST_PANEL_DEPTH = 4 * KILOBYTE,
    MOST_PANEL_COLUMNS = 4 * KILOBYTE,
    MOST_WINDOW_DEPTH = 2 * KILOBYTE,
    SUMS_SIZE = 1792 * KILOBYTE - PANEL_SIZE,
    HANDOVER_SIZE = 12 * KILOBYTE, /* an epilogue is called once it has this much to work on */
};

/* How products lay out sf_run.workspace. */
typedef struct {
    Real panel[PANEL_SIZE + 16 * KILOBYTE]; /* with a line of padding for each strip */
    Real windows[MOST_PACKED_ROWS / TILE_ROWS * (MOST_WINDOW_DEPTH * WINDOW + LINE)];
    Real sums[SUMS_SIZE];
    Segment segments[MOST_PANEL_DEPTH], window_segments[MOST_WINDOW_DEPTH];
} Workspace;

_Static_assert(sizeof(Workspace) <= SF_WORKSPACE_BYTES, "the workspace is too small");

typedef struct {
    Panel panel;
    int64_t group;
    Range depths; /* of the product, that the panel holds */
    int64_t row,
        column; /* where the group's first row and the panel's first column go in the result */
    bool is_first, is_last; /* among the passes that add up to these results */
    bool adds;              /* to what the result holds, even as the first */
    bool packs_windows;
    bool packs_columns; /* each of the panel's few columns has its depths adjacent */
    const sf_epilogue *epilogue;
    Real *result; /* with an epilogue, where the next run's sums wait for it */
    int64_t result_stride;
    Workspace *workspace;
    int32_t worker;
} Pass;

/* Lets the tiles do the work of an epilogue that only adds. The pass must cover the whole depth,
 * so that each total is still rounded once. */
static inline void add_directly(Pass *pass, int64_t result_columns)
{
    if (!pass->epilogue || !pass->epilogue->total)
        return;
    pass->result = pass->epilogue->total;
    pass->result_stride = result_columns;
    pass->epilogue = 0;
    pass->adds = true;
}

/* Evenly spaced rows of a that all sum over the same segments, and the rows of the result that
 * they make. Every pass over a block of rows must see the same runs in the same order. */
typedef struct {
    Tile tile; /* without c */
    int64_t row, row_count, row_step;
} Run;

/* Multiplies the run's rows by the pass's panel. It changes `run`, which cannot be used again. */
#define multiply_run REAL_NAME(multiply_run)
void multiply_run(Pass *pass, Run *run);

#endif
