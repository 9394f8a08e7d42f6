/* Batched matrix products of strided operands. */
#include "cpu/kernels/real/product.h"
#include "cpu/kernels/real/zeros.h"

/* Up to this many multiplications, or this much of b, there is nothing to plan. */
enum { TINY_WORK = SHARE_OPERATIONS * LANES, TINY_FACTOR = 16 * KILOBYTE };
enum { MOST_PREFETCHED = 64 * KILOBYTE };
/* Zeros are looked for in a batch of matrices with such sides, in about so many bands of rows. */
enum { LEAST_SIDE_TO_SKIP = 64, BANDS = 12 };

typedef struct {
    const Real *data;
    Groups groups;
    int64_t row_stride, column_stride;
} Operand;

typedef struct {
    int64_t batch, rows, columns, depth;
    Operand a, b;
    Real *result;
} Matmul;

static Operand read_operand(const sf_argument *arguments)
{
    return (Operand){
        arguments[0].pointer, {arguments[1].integer}, arguments[2].integer, arguments[3].integer};
}

static Operand transposed(Operand operand)
{
    return (Operand){operand.data, operand.groups, operand.column_stride, operand.row_stride};
}

SF_INLINE void multiply_rows(const Operand *a, Pass *pass, Range rows, Range depths)
{
    Segment segment = {depths.first * a->column_stride, depths.first - pass->depths.first,
                       range_length(depths)};
    const Real *first =
        a->data + group_offset(&a->groups, pass->group) + rows.first * a->row_stride;
    Run run = {{first, a->row_stride, a->column_stride, 1, &segment, 1, 0, 0, false},
               rows.first,
               range_length(rows),
               1};
    multiply_run(pass, &run);
}

/* Tiles walk a transposed a by long strides, and would wait for its lines one after another.
 * Inlined, since GCC drops a call that does nothing but prefetch. */
SF_INLINE void prefetch_transposed(const Operand *a, const Pass *pass, Range rows)
{
    if (a->row_stride != 1 || a->column_stride <= LINE || pass->packs_windows ||
        range_length(rows) * range_length(pass->depths) > MOST_PREFETCHED)
        return;
    const Real *data = a->data + group_offset(&a->groups, pass->group);
    for (int64_t depth = pass->depths.first; depth < pass->depths.end; depth++)
        for (int64_t row = rows.first; row < rows.end; row += LINE)
            __builtin_prefetch(data + depth * a->column_stride + row, 0, 2);
}

static void sweep_matrix(const Product *product, Pass *pass, Range rows)
{
    prefetch_transposed(product->context, pass, rows);
    multiply_rows(product->context, pass, rows, pass->depths);
}

/* A mask leaves zeros in a corner of attention's weights, and of their gradient. */
static bool has_masked_corner(Matrix a, Range rows, Range depths)
{
    const Real *first = a.data + rows.first * a.column_stride,
               *last = a.data + (rows.end - 1) * a.column_stride;
    return range_length(depths) && (first[(depths.end - 1) * a.depth_stride] == 0 ||
                                    last[depths.first * a.depth_stride] == 0);
}

/* Leaves out the depths at which rows of a are zero. The sums stay as they are. */
static void sweep_skipping_zeros(const Product *product, Pass *pass, Range rows)
{
    const Operand *a = product->context;
    Matrix left = {a->data + group_offset(&a->groups, pass->group), a->column_stride,
                   a->row_stride};
    Matrix right = product->b.matrix;
    right.data += group_offset(&product->b.groups, pass->group);
    Range columns = {pass->column, pass->column + pass->panel.columns};
    if (!has_masked_corner(left, rows, pass->depths) ||
        !is_surely_finite(right, pass->depths, columns)) {
        sweep_matrix(product, pass, rows);
        return;
    }
    int64_t band = smaller(round_up(product->rows / BANDS, 2 * TILE_ROWS), MOST_PACKED_ROWS);
    for (int64_t row = rows.first; row < rows.end; row += band) {
        Range some = range_piece(rows, row, band);
        multiply_rows(a, pass, some, nonzero_depths(left, some, pass->depths));
    }
}

SF_INLINE bool is_tiny(const Matmul *matmul)
{
    int64_t columns = round_up(matmul->columns, LANES);
    return matmul->batch == 1 && matmul->b.column_stride == 1 && columns <= MOST_PANEL_COLUMNS &&
           matmul->depth <= MOST_PANEL_DEPTH && columns * matmul->depth <= TINY_FACTOR &&
           matmul->rows * columns * (matmul->depth + 16) <= TINY_WORK;
}

SF_INLINE void multiply_tiny(const sf_run *run, const Matmul *matmul, const sf_epilogue *epilogue)
{
    Workspace *workspace = (Workspace *)run->workspace;
    int vectors = strip_vectors_for(matmul->rows);
    /* Field by field, since an initializer would clear the whole of it with a slow instruction. */
    Pass pass;
    pass.panel =
        (Panel){matmul->b.data, matmul->columns, matmul->b.row_stride, vectors * LANES, 1, vectors};
    pass.group = pass.row = pass.column = pass.worker = 0;
    pass.depths = (Range){0, matmul->depth};
    pass.is_first = pass.is_last = true;
    pass.packs_windows = pass.packs_columns = false;
    pass.adds = false;
    pass.epilogue = epilogue;
    pass.result = epilogue ? workspace->sums : matmul->result;
    pass.result_stride = epilogue ? round_up(matmul->columns, LANES) : matmul->columns;
    pass.workspace = workspace;
    add_directly(&pass, matmul->columns);
    multiply_rows(&matmul->a, &pass, (Range){0, matmul->rows}, pass.depths);
}

static void multiply_planned(const sf_run *run, const Matmul *matmul, const sf_epilogue *epilogue)
{
    const Operand *a = &matmul->a, *b = &matmul->b;
    bool may_be_masked =
        matmul->batch > 1 && smaller(matmul->rows, matmul->depth) >= LEAST_SIDE_TO_SKIP;
    Product product = {
        .groups = matmul->batch,
        .rows = matmul->rows,
        .columns = matmul->columns,
        .depth = matmul->depth,
        .b = {.matrix = {b->data, b->row_stride, b->column_stride}, .groups = b->groups},
        .sweep = may_be_masked ? sweep_skipping_zeros : sweep_matrix,
        .context = a,
        .longest_run = matmul->rows,
        .a_stride_across_adjacent_rows = a->row_stride == 1 ? a->column_stride : 0,
        .a_has_adjacent_depths = a->column_stride == 1,
        .result = matmul->result,
        .epilogue = epilogue,
        .stacks_groups = true,
    };
    multiply(run, &product);
}

SF_INLINE void multiply_matrices(const sf_run *run, Matmul *matmul, const sf_epilogue *epilogue)
{
    /* A lone column counts as adjacent, unless that would stop it from being one dot product. */
    if (matmul->columns == 1)
        matmul->b.column_stride = matmul->b.row_stride == 1 && matmul->depth >= LANES ? 0 : 1;
    if (is_tiny(matmul))
        multiply_tiny(run, matmul, epilogue);
    else
        multiply_planned(run, matmul, epilogue);
}

/* An epilogue that turns rows of `arguments[1]` results back into the column that they stand for.
 */
static void hand_over_as_column(const sf_argument *arguments, const sf_block *block)
{
    for (int64_t row = 0; row < block->row_count; row++)
        hand_over(arguments[0].pointer,
                  (sf_block){(block->row + row) * arguments[1].integer + block->column,
                             block->column_count, 1, 0, 1,
                             (const Real *)block->data + row * block->stride, 1, block->worker});
}

/* A column fills no vector, so compute its transpose, which has the same layout. */
static void multiply_column(const sf_run *run, const Matmul *matmul, const sf_epilogue *epilogue)
{
    Matmul row = {
        matmul->batch, 1, matmul->rows, matmul->depth, transposed(matmul->b), transposed(matmul->a),
        matmul->result};
    sf_argument arguments[] = {{.pointer = (void *)epilogue}, {.integer = matmul->rows}};
    sf_epilogue as_column = {hand_over_as_column, arguments};
    multiply_matrices(run, &row, epilogue ? &as_column : 0);
}

SF_INLINE void multiply_any(const sf_run *run, Matmul *matmul, const sf_epilogue *epilogue)
{
    if (matmul->batch == 0 || matmul->rows == 0 || matmul->columns == 0)
        return;
    if (matmul->columns == 1 && matmul->rows > 1 &&
        (matmul->depth >= LANES || matmul->a.row_stride == 1))
        multiply_column(run, matmul, epilogue);
    else
        multiply_matrices(run, matmul, epilogue);
}

DEFINE_REAL_ROUTINE(matmul)
{
    Matmul matmul = {arguments[0].integer, arguments[1].integer,        arguments[2].integer,
                     arguments[3].integer, read_operand(arguments + 4), read_operand(arguments + 8),
                     arguments[12].pointer};
    /* A batch that shares one b is a taller matrix, if its rows are evenly spaced. */
    if (matmul.rows == 1)
        matmul.a.row_stride = matmul.a.groups.stride;
    if (matmul.b.groups.stride == 0 &&
        matmul.a.groups.stride == matmul.rows * matmul.a.row_stride) {
        matmul.rows *= matmul.batch;
        matmul.batch = 1;
    }
    multiply_any(run, &matmul, epilogue);
}

static Operand read_nested_operand(const sf_argument *arguments, int64_t inner_count)
{
    return (Operand){arguments[0].pointer,
                     {arguments[2].integer, inner_count, arguments[1].integer},
                     arguments[3].integer,
                     arguments[4].integer};
}

DEFINE_REAL_ROUTINE(nested_matmul)
{
    int64_t inner_count = arguments[1].integer;
    Matmul matmul = {arguments[0].integer * inner_count,
                     arguments[2].integer,
                     arguments[3].integer,
                     arguments[4].integer,
                     read_nested_operand(arguments + 5, inner_count),
                     read_nested_operand(arguments + 10, inner_count),
                     arguments[15].pointer};
    multiply_any(run, &matmul, epilogue);
}
