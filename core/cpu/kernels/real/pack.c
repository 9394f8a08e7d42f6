#include "cpu/kernels/real/pack.h"

#include "cpu/kernels/real/transpose.h"

enum { PREFETCH_DEPTHS = 8 };

typedef Real Window __attribute__((vector_size(WINDOW * sizeof(Real)), aligned(1), may_alias));

/* LANES columns whose depths are adjacent, at least PART of them. */
static void transpose_columns(Real *target, int64_t target_stride, const Real *source,
                              int64_t column_stride, int64_t depth)
{
    int64_t done = 0;
    for (; done + LINE <= depth; done += LINE) {
        FOR_UNROLLED (int column = LANES; column < 2 * LANES; column++)
            __builtin_prefetch(source + done + column * column_stride, 0, 2);
        FOR_UNROLLED (int part = 0; part < LINE; part += PART)
            transpose_block(target + (done + part) * target_stride, target_stride,
                            source + done + part, column_stride);
    }
    for (; done < depth; done += PART) {
        int64_t first = smaller(done, depth - PART);
        transpose_block(target + first * target_stride, target_stride, source + first,
                        column_stride);
    }
}

static void gather_strip(Real *target, int64_t target_stride, Matrix source, int64_t depth,
                         int64_t columns)
{
    if (source.depth_stride == 1 && depth >= PART && columns >= LANES) {
        for (int64_t next = 0; next < columns; next += LANES) {
            int64_t first = smaller(next, columns - LANES);
            transpose_columns(target + first, target_stride,
                              source.data + first * source.column_stride, source.column_stride,
                              depth);
        }
        return;
    }
    for (int64_t column = 0; column < columns; column++)
        for (int64_t step = 0; step < depth; step++)
            target[step * target_stride + column] =
                source.data[step * source.depth_stride + column * source.column_stride];
}

/* Reads each depth from end to end, which is what the hardware prefetches best. */
SF_INLINE void copy_depths(Real *target, const Panel *panel, Matrix source, int64_t depth,
                           int vectors)
{
    int64_t columns = panel->columns, strip_stride = panel->strip_stride, width = vectors * LANES;
    for (; depth > 0; depth--, source.data += source.depth_stride, target += width) {
        const Real *ahead = source.data + PREFETCH_DEPTHS * source.depth_stride;
        Real *strip = target;
        int64_t column = 0;
        for (; column + width <= columns; column += width, strip += strip_stride) {
#pragma GCC unroll 4
            for (int lane = 0; lane < width; lane += LANES) {
                if (lane % LINE == 0)
                    __builtin_prefetch(ahead + column + lane, 0, 2);
                vector_store(strip + lane, vector_load(source.data + column + lane, LANES), LANES);
            }
        }
        for (; column < columns; column += LANES, strip += LANES)
            vector_store(strip, vector_load(source.data + column, smaller(LANES, columns - column)),
                         LANES);
    }
}

void pack_panel(Real *target, const Panel *panel, Matrix source, int64_t depth)
{
    if (panel->column_stride != 1) {
        Matrix transposed = {source.data, source.column_stride, source.depth_stride};
        gather_strip(target, panel->column_stride, transposed, panel->columns, depth);
        return;
    }
    if (source.column_stride == 1) {
        if (panel->strip_vectors == TILE_VECTORS)
            copy_depths(target, panel, source, depth, TILE_VECTORS);
        else
            copy_depths(target, panel, source, depth, panel->strip_vectors);
        return;
    }
    int64_t width = panel->strip_vectors * LANES;
    for (int64_t column = 0; column < panel->columns; column += width) {
        gather_strip(target, width, source, depth, smaller(width, panel->columns - column));
        target += panel->strip_stride;
        source.data += width * source.column_stride;
    }
}

void pack_windows(Real *target, int64_t window_stride, const Tile *source, int64_t rows)
{
    int64_t starts[MOST_PACKED_ROWS / TILE_ROWS], windows = 0;
    for (int64_t row = 0; row < rows; row += next_tile_rows(rows - row))
        starts[windows++] = window_start(row, rows);

    int64_t a_step = source->a_depth_stride, target_step = source->b_depth_step * WINDOW;
    for (int64_t index = 0; index < source->segment_count; index++) {
        Segment segment = source->segments[index];
        const Real *a = source->a + segment.a;
        Real *place = target + segment.b * WINDOW;
        for (; segment.length > 0; segment.length--, a += a_step, place += target_step) {
            FOR_UNROLLED (int row = 0; row < MOST_PACKED_ROWS; row += LINE)
                __builtin_prefetch(a + PREFETCH_DEPTHS * a_step + smaller(row, rows - 1));
            for (int64_t window = 0; window < windows; window++)
                *(Window *)(place + window * window_stride) = *(const Window *)(a + starts[window]);
        }
    }
}
