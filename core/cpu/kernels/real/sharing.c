/* Splits a product among threads.
 *
 * The longest side is cut, since that leaves the least data for every worker to read. For a dense
 * layer with a small batch this is the same side of the weights in the forward product (its depth),
 * in the weight gradient (its rows) and in the input gradient (its columns), so each worker keeps
 * one contiguous part of them in its cache from step to step. */
#include "cpu/kernels/real/product.h"

enum {
    STRIP_WIDTH = TILE_VECTORS * LANES < LINE ? LINE : TILE_VECTORS * LANES,
    FEWEST_SHARED_DEPTHS = 128,
    /* The cost of a result beyond its sum, in steps of depth. */
    STORE_DEPTH = 4,
    EPILOGUE_DEPTH = 16,
    /* Reading b from L2 takes as long as multiplying it by this many rows. */
    READING_ROWS = 3,
    /* The cost, in vector operations, of a partial sum that another core wrote. */
    PARTIAL_SUM_OPERATIONS = 8,
};

typedef struct {
    const Product *product;
    int64_t groups, rows, columns, depths; /* parts that each is cut into */
    Real *partial_sums;                    /* a whole result for each part of the depth */
    int64_t partial_stride;
} Grid;

static bool cut_by(Grid *grid, int64_t parts)
{
    const Product *product = grid->product;
    int64_t groups = product->groups / grid->groups, rows = product->rows / grid->rows;
    int64_t columns = product->columns / grid->columns, depth = product->depth / grid->depths;
    bool can_cut_rows = rows >= parts * (TILE_ROWS - 2);
    bool can_cut_columns = columns >= parts * STRIP_WIDTH;
    bool can_cut_depth = depth >= parts * FEWEST_SHARED_DEPTHS &&
                         grid->partial_stride <= SUMS_SIZE / (grid->depths * parts);
    /* Rows are favoured, since the kernels around a product split by rows too. */
    bool prefers_depth = can_cut_depth && depth > 2 * rows && 2 * depth >= columns;
    bool prefers_rows = can_cut_rows && (2 * rows >= columns || !can_cut_columns);

    if (groups % parts == 0 || groups >= 4 * parts)
        grid->groups *= parts;
    else if (prefers_depth || (can_cut_depth && !can_cut_rows && !can_cut_columns))
        grid->depths *= parts;
    else if (prefers_rows)
        grid->rows *= parts;
    else if (can_cut_columns)
        grid->columns *= parts;
    else
        return false;
    return true;
}

/* Cuts by each prime factor of `shares` in turn, and returns the number of parts. */
static int32_t cut_grid(Grid *grid, int32_t shares)
{
    int32_t parts = 1;
    for (int32_t factor = 2; shares > 1; factor++) {
        for (; shares % factor == 0; shares /= factor) {
            int32_t cut = factor;
            while (cut > 1 && !cut_by(grid, cut))
                cut--;
            parts *= cut;
        }
    }
    return parts;
}

/* Takes this side's part from the lowest digit of `share`. */
static Range take_part(int32_t *share, int64_t parts, int64_t total, Granules granules)
{
    int64_t index = *share % parts;
    *share /= parts;
    return share_range(total, granule_within(granules, total / parts / 8), index, parts);
}

static void multiply_part(const sf_run *run, const void *context, int32_t worker, int32_t count)
{
    (void)count;
    const Grid *grid = context;
    const Product *product = grid->product;
    int32_t rest = worker;
    Share share;
    share.depths = take_part(&rest, grid->depths, product->depth, product->depth_granules);
    share.columns = share_range(product->columns, STRIP_WIDTH, rest % grid->columns, grid->columns);
    rest /= grid->columns;
    share.rows = take_part(&rest, grid->rows, product->rows, product->row_granules);
    share.groups = share_range(product->groups, 1, rest, grid->groups);

    if (grid->depths == 1) {
        multiply_share(run, product, &share, product->result, product->epilogue, worker);
    } else {
        Real *sums = grid->partial_sums + worker % grid->depths * grid->partial_stride;
        multiply_share(run, product, &share, sums, 0, worker);
    }
}

static void add_partial_sums(const Grid *grid, Real *target, Range elements)
{
    for (int64_t index = elements.first; index < elements.end; index += LANES) {
        int count = smaller(LANES, elements.end - index);
        Vector sum = vector_load(grid->partial_sums + index, LANES);
        for (int64_t part = 1; part < grid->depths; part++)
            sum += vector_load(grid->partial_sums + part * grid->partial_stride + index, LANES);
        vector_store(target + index, sum, count);
    }
}

static void finish_part(const sf_run *run, const void *context, int32_t worker, int32_t count)
{
    (void)run;
    const Grid *grid = context;
    const Product *product = grid->product;
    int64_t columns = result_columns(product), step = divide_up(HANDOVER_SIZE, columns);
    /* Parts start on a whole vector, so that the loads of one never reach into another. */
    int64_t granule = columns % LANES ? LANES : 1;
    Range rows = share_range(product->groups * product->rows * product->columns / columns, granule,
                             worker, count);
    step = round_up(step, granule);
    for (int64_t row = rows.first; row < rows.end; row += step) {
        Range block = range_piece(rows, row, step);
        Real *target = product->epilogue ? grid->partial_sums : product->result;
        add_partial_sums(grid, target, (Range){block.first * columns, block.end * columns});
        if (product->epilogue)
            hand_over(product->epilogue, (sf_block){row, range_length(block), 1, 0, columns,
                                                    target + row * columns, columns, worker});
    }
}

void multiply(const sf_run *run, const Product *product)
{
    int64_t results = product->groups * product->rows * product->columns;
    if (results == 0)
        return;
    Workspace *workspace = (Workspace *)run->workspace;
    double vectors = (double)product->groups * divide_up(product->columns, LANES);
    double sums = (double)larger(product->rows, READING_ROWS) * product->depth;
    double stores = (double)product->rows * (product->epilogue ? EPILOGUE_DEPTH : STORE_DEPTH);
    int32_t shares = count_shares(run, vectors * (sums + stores));
    if (shares == 1) {
        Share whole = {
            {0, product->groups}, {0, product->rows}, {0, product->columns}, {0, product->depth}};
        multiply_share(run, product, &whole, product->result, product->epilogue, 0);
        return;
    }

    /* Shares that write partial sums have no epilogue, so none of them uses its own sums. */
    Grid grid = {product, 1, 1, 1, 1, workspace->sums, round_up(results, LINE)};
    run_shares(run, multiply_part, &grid, cut_grid(&grid, shares));
    if (grid.depths > 1) {
        double operations = (double)results / LANES * grid.depths * PARTIAL_SUM_OPERATIONS;
        run_shares(run, finish_part, &grid, count_shares(run, operations));
    }
}
