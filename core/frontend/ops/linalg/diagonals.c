/* Ops that read, write or keep diagonals of matrices. */
#include "frontend/ops/linalg/matrices.h"

/* Versions after the first name a band of diagonals, which must be a single one. */
static int64_t diagonal_input(const TfOp *tf_op, int index)
{
    if (!tf_op->variant)
        return 0;
    Shape band = integers_input(tf_op, index);
    if (band.rank < 1 || band.rank > 2 || band.extents[0] != band.extents[band.rank - 1])
        decline(tf_op->context, DECLINE_VALUE, "a band of several diagonals");
    return constant_of(band.extents[0]);
}

static Node *first_row(Program *program, int64_t number)
{
    return index_constant(program, number < 0 ? -number : 0);
}

static Node *diagonal_length(Node *rows, Node *columns, int64_t number)
{
    Node *length = minimum(subtract(rows, first_row(program_of(rows), number)),
                           subtract(columns, first_row(program_of(rows), -number)));
    if (number)
        require(less(like(length, 0), length), "a diagonal lies outside its matrix");
    return number ? maximum(length, like(length, 0)) : length;
}

Node *diagonal_of(Node *x, int64_t number)
{
    Shape shape = batch_of(x);
    shape_append(&shape, diagonal_length(rows_of(x), columns_of(x), number));
    Node *positions[SF_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        positions[axis] = iota(shape.extents[axis], axis, shape.rank);
    Node *along = positions[shape.rank - 1];
    positions[shape.rank - 1] = add(along, first_row(program_of(x), number));
    positions[shape.rank] = add(along, first_row(program_of(x), -number));
    return gather(x, positions, shape);
}

static Node *with_diagonal(Node *x, Node *diagonal, int64_t number)
{
    diagonal = conform(diagonal, diagonal_of(x, number)->shape);
    Box box = whole_box(x);
    int down = x->shape.rank - 2;
    Node *length = diagonal->shape.extents[down];
    box.shape = matrices_shape(batch_of(x), length, length);
    box.starts[down] = first_row(program_of(x), number);
    box.starts[down + 1] = first_row(program_of(x), -number);
    Node *is_diagonal = equal(iota(length, 0, 2), iota(length, 1, 2));
    return update_box(x, choose(is_diagonal, expand(diagonal, down), slice(x, &box)), &box,
                      OP_NONE);
}

static Node *diagonal_matrices(Node *diagonal, Node *rows, Node *columns, Node *filler,
                               int64_t number)
{
    Shape shape = diagonal->shape;
    shape.rank--;
    shape = matrices_shape(shape, rows, columns);
    require_countable(&shape);
    return with_diagonal(broadcast_to(filler, shape), diagonal, number);
}

static void lower_from_diagonal(TfOp *tf_op)
{
    Node *diagonal = input(tf_op, 0);
    if (!diagonal->shape.rank)
        decline(tf_op->context, DECLINE_SHAPE, "a diagonal is a scalar");
    int64_t number = diagonal_input(tf_op, 1);
    Node *length = columns_of(diagonal), *unknown = like(length, -1);
    Node *rows = tf_op->variant ? as_index(scalar_input(tf_op, 2)) : unknown;
    Node *columns = tf_op->variant ? as_index(scalar_input(tf_op, 3)) : unknown;
    Node *least_rows = add(length, first_row(tf_op->program, number));
    Node *least_columns = add(length, first_row(tf_op->program, -number));
    Node *lacks_rows = equal(rows, unknown), *lacks_columns = equal(columns, unknown);
    Node *side = maximum(least_rows, least_columns);
    rows = choose(lacks_rows, choose(lacks_columns, side, least_rows), rows);
    columns = choose(lacks_columns, choose(lacks_rows, side, least_columns), columns);
    Node *filler = tf_op->variant ? scalar_input(tf_op, 4) : like(diagonal, 0);
    output(
        tf_op, 0,
        diagonal_matrices(diagonal, checked_extent(rows), checked_extent(columns), filler, number));
}

static void lower_read_diagonal(TfOp *tf_op)
{
    output(tf_op, 0, diagonal_of(matrices_input(tf_op, 0), diagonal_input(tf_op, 1)));
}

static void lower_write_diagonal(TfOp *tf_op)
{
    output(tf_op, 0,
           with_diagonal(matrices_input(tf_op, 0), input(tf_op, 1), diagonal_input(tf_op, 2)));
}

static Shape doubled(const TfOp *tf_op, Shape shape)
{
    if (!shape.rank)
        decline(tf_op->context, DECLINE_SHAPE, "a diagonal is a scalar");
    Shape twice = shape;
    shape_extend(&twice, &shape, 0, shape.rank);
    return twice;
}

static void lower_from_tensor_diagonal(TfOp *tf_op)
{
    Node *x = input(tf_op, 0),
         *matrix = diagonal_matrices(flatten(x), size_of(x), size_of(x), like(x, 0), 0);
    output(tf_op, 0, reshape(matrix, doubled(tf_op, x->shape)));
}

static void lower_read_tensor_diagonal(TfOp *tf_op)
{
    Shape half = input(tf_op, 0)->shape;
    half.rank /= 2;
    Node *x = conform(input(tf_op, 0), doubled(tf_op, half));
    Node *size = size_between(tf_op->program, &half, 0, half.rank);
    output(tf_op, 0, reshape(diagonal_of(reshape(x, SHAPE(size, size)), 0), half));
}

/* A negative count keeps the whole triangle. */
static Node *is_within_band(const TfOp *tf_op, int index, Node *distance, Node *extent)
{
    Node *count = as_index(scalar_input(tf_op, index));
    require(less_equal(count, extent), "a band is wider than its matrix");
    return either(less(count, like(count, 0)), less_equal(distance, count));
}

static void lower_band(TfOp *tf_op)
{
    Node *x = matrices_input(tf_op, 0), *above = diagonal_numbers(rows_of(x), columns_of(x));
    Node *is_kept = both(is_within_band(tf_op, 1, unary(OP_NEGATE, above), rows_of(x)),
                         is_within_band(tf_op, 2, above, columns_of(x)));
    output(tf_op, 0, choose(is_kept, x, like(x, 0)));
}

const Rule diagonal_rules[] = {
    {"Diag", lower_from_tensor_diagonal},
    {"DiagPart", lower_read_tensor_diagonal},
    {"MatrixBandPart", lower_band},
    {"MatrixDiag", lower_from_diagonal, false},
    {"MatrixDiagPart", lower_read_diagonal, false},
    {"MatrixDiagPartV3", lower_read_diagonal, true},
    {"MatrixDiagV3", lower_from_diagonal, true},
    {"MatrixSetDiag", lower_write_diagonal, false},
    {"MatrixSetDiagV3", lower_write_diagonal, true},
    {0},
};
