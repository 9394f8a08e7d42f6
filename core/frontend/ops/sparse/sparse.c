/* Ops that compute with the values of sparse tensors, which are indices, values and a shape. */
#include "frontend/ops/sparse/sparse.h"

#include "frontend/ops/formulas.h"

Sparse sparse_of(Node *indices, Shape shape)
{
    expect_rank(indices, 2);
    if (!shape.rank)
        decline(context_of(indices), DECLINE_SHAPE, "a sparse tensor is a scalar");
    Sparse sparse = {indices->shape.extents[0], shape};
    indices = conform(indices, SHAPE(sparse.count, like(sparse.count, shape.rank)));
    for (int axis = 0; axis < shape.rank; axis++) {
        Node *column = take(indices, 1, like(sparse.count, axis));
        require_within(column, shape.extents[axis], "indices");
        sparse.columns[axis] = as_index(column);
    }
    return sparse;
}

Sparse sparse_input(const TfOp *tf_op, int indices, int shape)
{
    expect_rank(input(tf_op, shape), 1);
    return sparse_of(input(tf_op, indices), shape_input(tf_op, shape));
}

Node *values_input(const TfOp *tf_op, int index, const Sparse *sparse)
{
    return conform(input(tf_op, index), SHAPE(sparse->count));
}

Node *sparse_places(const Sparse *sparse)
{
    Node *places = linear_position(program_of(sparse->count), &sparse->shape, sparse->columns);
    return broadcast_to(places, SHAPE(sparse->count));
}

Node *ordered_places(const Sparse *sparse)
{
    Node *places = sparse_places(sparse);
    require_rising(places, OP_LESS, "indices are repeated or out of order");
    return places;
}

static void lower_to_dense(TfOp *tf_op)
{
    Sparse sparse = sparse_of(with_rank(input(tf_op, 0), 2), shape_input(tf_op, 1));
    Node *values = input(tf_op, 2)->shape.rank ? values_input(tf_op, 2, &sparse)
                                               : broadcast_to(input(tf_op, 2), SHAPE(sparse.count));
    if (int_attribute(tf_op, "validate_indices", true))
        ordered_places(&sparse);
    Node *base = broadcast_to(scalar_input(tf_op, 3), sparse.shape);
    output(tf_op, 0, scatter(base, values, sparse.columns, OP_NONE));
}

static void lower_product(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2);
    Node *values = values_input(tf_op, 1, &sparse), *dense = input(tf_op, 3);
    expect_rank(dense, 2);
    expect_rank(dense, sparse.shape.rank);
    int kept = int_attribute(tf_op, "adjoint_a", false) != 0;
    dense = int_attribute(tf_op, "adjoint_b", false) ? transposed(dense) : dense;
    require(equal(sparse.shape.extents[!kept], dense->shape.extents[0]), "Cannot multiply A and B");
    Node *rows = gather_axis(dense, sparse.columns[!kept], 0, 0);
    Shape shape = SHAPE(sparse.shape.extents[kept], dense->shape.extents[1]);
    output(tf_op, 0,
           scatter_rows_unchecked(zeros(tf_op->program, dense->dtype, shape), sparse.columns[kept],
                                  multiply(expand(values, 1), rows), OP_ADD));
}

static void lower_dense_sum(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2);
    Node *dense = conform(input(tf_op, 3), sparse.shape);
    output(tf_op, 0, scatter(dense, values_input(tf_op, 1, &sparse), sparse.columns, OP_ADD));
}

/* The dense operand is broadcast to the sparse one. */
static void lower_with_dense(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2);
    Node *dense = input(tf_op, 3), *positions[SF_MAX_RANK];
    int skipped = sparse.shape.rank - dense->shape.rank;
    if (skipped < 0 || (tf_op->variant == OP_DIVIDE && !dtype_in(dense->dtype, FLOATS)))
        decline(tf_op->context, DECLINE_SHAPE, "a dense operand does not fit its sparse one");
    for (int axis = 0; axis < dense->shape.rank; axis++) {
        Node *extent = dense->shape.extents[axis], *wanted = sparse.shape.extents[skipped + axis];
        Node *is_single = equal(extent, like(extent, 1));
        require(either(both(is_single, less_equal(extent, wanted)), equal(extent, wanted)),
                "Incompatible shapes");
        positions[axis] = choose(is_single, like(extent, 0), sparse.columns[skipped + axis]);
    }
    Node *others = dense->shape.rank ? gather(dense, positions, SHAPE(sparse.count)) : dense;
    if (tf_op->variant == OP_DIVIDE)
        require(not_equal(others, like(others, 0)), "Cannot divide by zero");
    output(tf_op, 0, binary((Op)tf_op->variant, values_input(tf_op, 1, &sparse), others));
}

static void lower_sum(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2), kept = {sparse.count};
    Shape axes = integers_input(tf_op, 3), shape = sparse.shape;
    int mask = 0;
    for (int i = 0; i < axes.rank; i++)
        mask |= 1 << normal_axis(tf_op, constant_of(axes.extents[i]), shape.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (mask >> axis & 1) {
            shape.extents[axis] = like(sparse.count, 1);
            continue;
        }
        kept.columns[kept.shape.rank] = sparse.columns[axis];
        shape_append(&kept.shape, shape.extents[axis]);
    }
    Node *values = values_input(tf_op, 1, &sparse);
    Node *sums = kept.shape.rank ? scatter(zeros(tf_op->program, values->dtype, kept.shape), values,
                                           kept.columns, OP_ADD)
                                 : reduce_all(OP_ADD, values);
    output(tf_op, 0, int_attribute(tf_op, "keep_dims", false) ? reshape(sums, shape) : sums);
}

static Node *joined_by_row(Node *values, Node *rows, Op combiner)
{
    Node *start = identity_of(program_of(values), combiner, values->dtype);
    return elements_at(scatter(broadcast_to(start, values->shape), values, &rows, combiner), rows);
}

/* A row is numbered by its first entry, so that the empty ones cost nothing. */
static void lower_softmax(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2);
    Node *values = required_finite(values_input(tf_op, 1, &sparse));
    if (sparse.shape.rank < 2)
        decline(tf_op->context, DECLINE_SHAPE, "a sparse softmax has no rows");
    Node *places = ordered_places(&sparse);
    Node *rows =
        search_vector(places, subtract(places, sparse.columns[sparse.shape.rank - 1]), false);
    Node *powers = unary(OP_EXP, subtract(values, joined_by_row(values, rows, OP_MAXIMUM)));
    output(tf_op, 0, divide(powers, joined_by_row(powers, rows, OP_ADD)));
}

const Rule sparse_rules[] = {
    {"SparseDenseCwiseAdd", lower_with_dense, OP_ADD},
    {"SparseDenseCwiseDiv", lower_with_dense, OP_DIVIDE},
    {"SparseDenseCwiseMul", lower_with_dense, OP_MULTIPLY},
    {"SparseReduceSum", lower_sum},
    {"SparseSoftmax", lower_softmax},
    {"SparseTensorDenseAdd", lower_dense_sum},
    {"SparseTensorDenseMatMul", lower_product},
    {"SparseToDense", lower_to_dense},
    {0},
};
