/* Cuts one worker's share of a product into passes that fit its caches. */
#include <stdlib.h>

#include "cpu/kernels/real/product.h"

enum {
    L1_SIZE = 24 * KILOBYTE,
    USUAL_PANEL_COLUMNS = 256,
    MOST_DOT_ROWS = 3,
    /* With fewer rows than this, b is read too few times for a copy to pay, however it lies. */
    FEWEST_PACKING_ROWS = 2 * TILE_ROWS + 1,
    /* With this many, a copy costs next to nothing. */
    MANY_ROWS = 96,
    /* Depths of a large b that are read side by side when it is not copied: few enough streams
     * for the hardware to prefetch. */
    STREAMED_DEPTH = 16,
};

typedef struct {
    int64_t rows, columns, depth;
    bool packs_panel;
    const sf_run *keeper; /* of packed panels, unless packing is next to nothing beside the sums */
} Blocks;

/* A length of at most `limit`, itself at least `granule`, that cuts `total` into equal pieces. */
static int64_t even_length(int64_t total, int64_t limit, int64_t granule)
{
    if (total <= limit)
        return total;
    int64_t pieces = divide_up(total, limit / granule * granule);
    return round_up(divide_up(total, pieces), granule);
}

static bool takes_dots(const Product *product)
{
    const Factor *b = &product->b;
    return product->rows <= MOST_DOT_ROWS && product->a_has_adjacent_depths && !b->tap_depth &&
           b->matrix.depth_stride == 1 && b->matrix.column_stride != 1;
}

static bool packing_pays(const Factor *b, int64_t rows, int64_t depth)
{
    if (b->tap_depth || b->matrix.column_stride != 1)
        return true;
    int64_t stride = llabs(b->matrix.depth_stride), span = depth * stride;
    bool lies_as_if_packed = stride <= TILE_VECTORS * LANES && stride % LANES == 0;
    if (rows < FEWEST_PACKING_ROWS || span <= L1_SIZE || lies_as_if_packed)
        return false;
    return rows >= MANY_ROWS || span > 2 * PANEL_SIZE || stride > 2 * KILOBYTE;
}

/* Rows that are adjacent, with depths far apart, cost a line of cache for each depth. Copying them
 * costs about as much as one strip, and pays sooner where those lines compete for a few sets. */
static bool windows_pay(const Product *product, int64_t columns, int64_t depth)
{
    int64_t stride = llabs(product->a_stride_across_adjacent_rows);
    int64_t strips = columns / ((int64_t)TILE_VECTORS * LANES);
    if (stride * depth <= L1_SIZE)
        return false;
    if (stride % KILOBYTE == 0)
        return depth > 8 && strips >= 4;
    return stride > LINE && depth > 32 && strips >= 8;
}

static Blocks plan_blocks(const Product *product, const Share *share, Pass *pass)
{
    int64_t rows = range_length(share->rows), columns = range_length(share->columns);
    int64_t depth = range_length(share->depths), width = pass->panel.strip_vectors * LANES;
    bool has_dots = takes_dots(product);
    pass->packs_columns = product->has_long_segments && has_few_columns(columns);
    Blocks blocks = {.packs_panel = pass->packs_columns ||
                                    (!has_dots && packing_pays(&product->b, rows, depth))};
    bool is_streamed = !blocks.packs_panel && !has_dots && rows < FEWEST_PACKING_ROWS &&
                       columns > 2 * width && depth * columns > 2 * PANEL_SIZE;

    int64_t most_columns = MOST_PANEL_COLUMNS;
    if (!is_streamed && depth * most_columns > PANEL_SIZE)
        most_columns = larger(PANEL_SIZE / depth, USUAL_PANEL_COLUMNS);
    blocks.columns = even_length(columns, most_columns, width);
    pass->packs_windows = windows_pay(product, blocks.columns, depth);

    /* A transposed a is read again for each tile of rows, so it too must stay in L2. */
    bool is_transposed = llabs(product->a_stride_across_adjacent_rows) > LINE;
    int64_t most_depth = is_transposed ? MOST_WINDOW_DEPTH : MOST_PANEL_DEPTH;
    if (is_streamed)
        most_depth = STREAMED_DEPTH;
    else if (!has_dots)
        most_depth = smaller(most_depth, PANEL_SIZE / round_up(blocks.columns, width));
    int64_t granule =
        product->depth_granules.line ? granule_within(product->depth_granules, most_depth) : LINE;
    blocks.depth = even_length(depth, most_depth, granule);

    /* Only sums that wait in the workspace from pass to pass limit the rows. */
    blocks.rows = rows;
    if (pass->epilogue && blocks.depth < depth) {
        int64_t most_rows = SUMS_SIZE / round_up(blocks.columns, LANES);
        blocks.rows =
            even_length(rows, most_rows, granule_within(product->row_granules, most_rows));
    }
    return blocks;
}

typedef struct {
    const Factor *b;
    Matrix source;
    const Pass *pass;
} Packing;

static void pack_taps(const void *context, void *target)
{
    const Packing *packing = context;
    const Factor *b = packing->b;
    const Panel *panel = &packing->pass->panel;
    Range depths = packing->pass->depths;
    int64_t tap_depth = b->tap_depth ? b->tap_depth : depths.end;
    for (int64_t depth = depths.first; depth < depths.end;) {
        int64_t tap = depth / tap_depth, within = depth % tap_depth;
        int64_t count = smaller(tap_depth - within, depths.end - depth);
        Matrix piece = packing->source;
        piece.data += within * piece.depth_stride;
        if (tap)
            piece.data +=
                tap / b->taps_across * b->down_stride + tap % b->taps_across * b->across_stride;
        pack_panel((Real *)target + (depth - depths.first) * panel->depth_stride, panel, piece,
                   count);
        depth += count;
    }
}

static void pack_factor(const Factor *b, Matrix source, Pass *pass, const sf_run *keeper)
{
    Panel *panel = &pass->panel;
    Range depths = pass->depths;
    panel->column_stride = pass->packs_columns ? round_up(range_length(depths) + 1, LINE) : 1;
    panel->depth_stride = pass->packs_columns ? 1 : panel->strip_vectors * LANES;
    /* The extra line keeps the strips out of one another's cache sets. */
    panel->strip_stride = range_length(depths) * panel->depth_stride + LINE;
    int64_t size = pass->packs_columns
                       ? panel->columns * panel->column_stride
                       : divide_up(panel->columns, panel->depth_stride) * panel->strip_stride;
    sf_recipe recipe = {source.data,
                        {sizeof(Real), source.depth_stride, source.column_stride, depths.first,
                         depths.end, panel->columns, panel->depth_stride, b->tap_depth,
                         b->taps_across, b->across_stride, b->down_stride},
                        size * sizeof(Real),
                        pack_taps,
                        &(Packing){b, source, pass}};
    panel->data = rearranged(keeper, &recipe, pass->workspace->panel);
}

static void borrow_factor(Matrix source, Pass *pass)
{
    Panel *panel = &pass->panel;
    panel->data = source.data + pass->depths.first * source.depth_stride;
    panel->column_stride = source.column_stride;
    panel->depth_stride = source.depth_stride;
    panel->strip_stride = panel->strip_vectors * LANES;
}

static void multiply_block(const Product *product, const Blocks *blocks, Pass *pass, Range rows,
                           Range columns, Range depths)
{
    const Factor *b = &product->b;
    Matrix source = b->matrix;
    source.data += group_offset(&b->groups, pass->group) + columns.first * source.column_stride;
    pass->panel.columns = range_length(columns);
    pass->row = product->stacks_groups ? pass->group * product->rows : 0;
    pass->column = columns.first + (product->stacks_groups ? 0 : pass->group * product->columns);
    pass->depths.end = depths.first;
    do {
        pass->depths = range_piece(depths, pass->depths.end, blocks->depth);
        pass->is_first = pass->depths.first == depths.first;
        pass->is_last = pass->depths.end == depths.end;
        if (blocks->packs_panel)
            pack_factor(b, source, pass, blocks->keeper);
        else
            borrow_factor(source, pass);
        if (pass->epilogue) {
            pass->result = pass->workspace->sums;
            pass->result_stride = round_up(pass->panel.columns, LANES);
        }
        product->sweep(product, pass, rows);
    } while (!pass->is_last);
}

void multiply_share(const sf_run *run, const Product *product, const Share *share, Real *result,
                    const sf_epilogue *epilogue, int32_t worker)
{
    if (!range_length(share->rows) || !range_length(share->columns))
        return;
    Pass pass = {
        .panel.strip_vectors = strip_vectors_for(product->longest_run),
        .epilogue = epilogue,
        .result = result,
        .result_stride = result_columns(product),
        .workspace = (Workspace *)run->workspace,
        .worker = worker,
    };
    Blocks blocks = plan_blocks(product, share, &pass);
    blocks.keeper = blocks.rows <= MOST_ROWS_TO_KEEP ? run : 0;
    if (blocks.depth >= product->depth)
        add_directly(&pass, result_columns(product));
    Range rows = share->rows, columns = share->columns;
    for (pass.group = share->groups.first; pass.group < share->groups.end; pass.group++)
        for (int64_t column = columns.first; column < columns.end; column += blocks.columns)
            for (int64_t row = rows.first; row < rows.end; row += blocks.rows)
                multiply_block(product, &blocks, &pass, range_piece(rows, row, blocks.rows),
                               range_piece(columns, column, blocks.columns), share->depths);
}
