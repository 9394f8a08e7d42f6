/* Batched matrix products of strided operands. */
#include "cpu/kernels/real/product.h"

/* Up to this many multiplications, or this much of b, there is nothing to plan. */
enum { TINY_WORK = SHARE_OPERATIONS * LANES, TINY_FACTOR = 16 * KILOBYTE };
enum { MOST_PREFETCHED = 64 * KILOBYTE };

typedef struct {
    const Real *data;
    int64_t batch_stride, row_stride, column_stride;
} Operand;

typedef struct {
    int64_t batch, rows, columns, depth;
    Operand a, b;
    Real *result;
} Matmul;

static Operand read_operand(const sf_argument *arguments)
{
    return (Operand){arguments[0].pointer, arguments[1].integer, arguments[2].integer,
                     arguments[3].integer};
}

static Operand transposed(Operand operand)
{
    return (Operand){operand.data, operand.batch_stride, operand.column_stride, operand.row_stride};
}

SF_INLINE void multiply_rows(const Operand *a, Pass *pass, Range rows)
{
    Segment segment = {pass->depths.first * a->column_stride, 0, range_length(pass->depths)};
    const Real *first = a->data + pass->group * a->batch_stride + rows.first * a->row_stride;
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
    const Real *data = a->data + pass->group * a->batch_stride;
    for (int64_t depth = pass->depths.first; depth < pass->depths.end; depth++)
        for (int64_t row = rows.first; row < rows.end; row += LINE)
            __builtin_prefetch(data + depth * a->column_stride + row, 0, 2);
}

static void sweep_matrix(const Product *product, Pass *pass, Range rows)
{
    prefetch_transposed(product->context, pass, rows);
    multiply_rows(product->context, pass, rows);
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
    multiply_rows(&matmul->a, &pass, (Range){0, matmul->rows});
}

static void multiply_planned(const sf_run *run, const Matmul *matmul, const sf_epilogue *epilogue)
{
    const Operand *a = &matmul->a, *b = &matmul->b;
    Product product = {
        .groups = matmul->batch,
        .rows = matmul->rows,
        .columns = matmul->columns,
        .depth = matmul->depth,
        .b = {.matrix = {b->data, b->row_stride, b->column_stride},
              .group_stride = b->batch_stride},
        .sweep = sweep_matrix,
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

DEFINE_REAL_ROUTINE(matmul)
{
    Matmul matmul = {arguments[0].integer, arguments[1].integer,        arguments[2].integer,
                     arguments[3].integer, read_operand(arguments + 4), read_operand(arguments + 8),
                     arguments[12].pointer};
    if (matmul.batch == 0 || matmul.rows == 0 || matmul.columns == 0)
        return;
    /* A batch that shares one b is a taller matrix, if its rows are evenly spaced. */
    if (matmul.rows == 1)
        matmul.a.row_stride = matmul.a.batch_stride;
    if (matmul.b.batch_stride == 0 && matmul.a.batch_stride == matmul.rows * matmul.a.row_stride) {
        matmul.rows *= matmul.batch;
        matmul.batch = 1;
    }
    if (matmul.columns == 1 && matmul.rows > 1 &&
        (matmul.depth >= LANES || matmul.a.row_stride == 1))
        multiply_column(run, &matmul, epilogue);
    else
        multiply_matrices(run, &matmul, epilogue);
}
