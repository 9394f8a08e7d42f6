#include "cpu/kernels/real/pass.h"

/* Gives the epilogue the first `rows` rows of the run, and drops them from it. */
static void finish_rows(Pass *pass, Run *run, int64_t rows)
{
    if (pass->is_last)
        hand_over(pass->epilogue,
                  (sf_block){pass->row + run->row, rows, run->row_step, pass->column,
                             pass->panel.columns, pass->result, pass->result_stride, pass->worker});
    run->row += rows * run->row_step;
    /* Sums that take one pass all share the same few lines of cache. */
    if (!(pass->is_first && pass->is_last))
        pass->result += rows * pass->result_stride;
    run->tile.c = pass->result;
}

/* Multiplies the next `rows` rows of the run, which with a `window_stride` have been packed. */
SF_INLINE void multiply_rows(Pass *pass, Run *run, int64_t rows, int64_t window_stride)
{
    Tile *tile = &run->tile;
    const Real *a = tile->a;
    int64_t waiting = 0;
    bool may_be_tall = has_few_columns(pass->panel.columns) && pass->panel.column_stride == 1 &&
                       tile->a_row_stride == 1 && !window_stride;
    for (int64_t row = 0; row < rows; a += window_stride) {
        bool is_tall = may_be_tall && rows - row >= LANES;
        int height =
            is_tall ? smaller(rows - row, TALL_VECTORS * LANES) : next_tile_rows(rows - row);
        tile->a = a + (window_stride ? row - window_start(row, rows) : row * tile->a_row_stride);
        if (is_tall)
            multiply_along_rows(tile, &pass->panel, height);
        else if (pass->packs_columns)
            multiply_along_depth(tile, &pass->panel, height);
        else if (tile->segment_count || !tile->accumulates)
            multiply_tiles(tile, &pass->panel, height);
        tile->c += height * tile->c_stride;
        row += height;
        waiting += height;
        if (pass->epilogue && (row == rows || waiting * tile->c_stride >= HANDOVER_SIZE)) {
            finish_rows(pass, run, waiting);
            waiting = 0;
        }
    }
}

static void multiply_packed_rows(Pass *pass, Run *run)
{
    Workspace *workspace = pass->workspace;
    Tile source = run->tile;
    for (int64_t index = 0; index < source.segment_count; index++) {
        workspace->window_segments[index] = source.segments[index];
        workspace->window_segments[index].a = source.segments[index].b * WINDOW;
    }
    run->tile.segments = workspace->window_segments;
    run->tile.a_depth_stride = source.b_depth_step * WINDOW;

    /* The extra line keeps the windows out of one another's cache sets. */
    int64_t window_stride = round_up(range_length(pass->depths) * WINDOW, LINE) + LINE;
    for (int64_t left = run->row_count; left > 0;) {
        int64_t rows = left / divide_up(left, MOST_PACKED_ROWS);
        pack_windows(workspace->windows, window_stride, &source, rows);
        run->tile.a = workspace->windows;
        multiply_rows(pass, run, rows, window_stride);
        source.a += rows;
        left -= rows;
    }
}

void multiply_run(Pass *pass, Run *run)
{
    Tile *tile = &run->tile;
    tile->accumulates = pass->adds || !pass->is_first;
    tile->c = pass->result;
    tile->c_stride = pass->result_stride;
    if (!pass->epilogue) {
        tile->c += (pass->row + run->row) * pass->result_stride + pass->column;
        tile->c_stride *= run->row_step;
    }
    if (pass->packs_windows && run->row_count >= WINDOW && tile->segment_count)
        multiply_packed_rows(pass, run);
    else
        multiply_rows(pass, run, run->row_count, 0);
}
