/* Ops that give a sparse tensor other indices. */
#include "frontend/ops/formulas.h"
#include "frontend/ops/sparse/sparse.h"

static void lower_reshape(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 1);
    Shape shape = integers_input(tf_op, 2);
    expect_rank(input(tf_op, 2), 1);
    Node *size = size_between(tf_op->program, &sparse.shape, 0, sparse.shape.rank);
    Node *zero = like(size, 0), *one = like(size, 1), *open = like(size, -1), *open_count = zero;
    Shape given = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        Node *is_open = equal(shape.extents[axis], open);
        open_count = add(open_count, cast(is_open, I64));
        given.extents[axis] = checked_extent(choose(is_open, one, shape.extents[axis]));
    }
    require_countable(&given);
    Node *known = size_between(tf_op->program, &given, 0, given.rank);
    Node *missing =
        choose(equal(open_count, zero), one, binary(OP_QUOTIENT, size, maximum(known, one)));
    require(
        both(less_equal(open_count, minimum(known, one)), equal(multiply(known, missing), size)),
        "A sparse tensor's size differs from its new shape's");
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] =
            choose(equal(shape.extents[axis], open), missing, given.extents[axis]);
    output(tf_op, 0, indices_of_places(sparse_places(&sparse), &shape));
    output(tf_op, 1, shape_tensor(tf_op->program, &shape, I64));
}

/* TensorFlow's sort is not stable, so repeated indices are left to it. */
static void lower_reorder(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2);
    Node *places = sparse_places(&sparse), *order = leading_positions(places, sparse.count, false);
    require_rising(elements_at(places, order), OP_LESS, "indices are repeated");
    output(tf_op, 0, gather_axis(input(tf_op, 0), order, 0, 0));
    output(tf_op, 1, elements_at(values_input(tf_op, 1, &sparse), order));
}

static void lower_fill_empty_rows(TfOp *tf_op)
{
    Sparse sparse = sparse_input(tf_op, 0, 2);
    Node *rows = sparse.columns[0], *height = sparse.shape.extents[0], *zero = like(height, 0);
    require_rising(rows, OP_LESS_EQUAL, "rows are out of order");
    Node *is_used = zeros(tf_op->program, I64, SHAPE(height)), *one = like(height, 1);
    is_used = scatter(is_used, broadcast_to(one, rows->shape), &rows, OP_NONE);
    Node *is_empty = equal(is_used, zero), *empty_rows = true_positions(is_empty);
    /* Each entry moves down by the empty rows above it, and each empty row by the entries. */
    Node *moved = add(iota(sparse.count, 0, 1), search_vector(empty_rows, rows, false));
    Node *added = add(iota(size_of(empty_rows), 0, 1), search_vector(rows, empty_rows, false));
    Node *count = add(sparse.count, size_of(empty_rows));
    Node *indices = zeros(tf_op->program, I64, SHAPE(count, like(zero, sparse.shape.rank)));
    indices = scatter(indices, empty_rows, (Node *[]){added, zero}, OP_NONE);
    expect_rank(input(tf_op, 3), 0);
    Node *values = broadcast_to(input(tf_op, 3), SHAPE(count));
    output(tf_op, 0, scatter_rows_unchecked(indices, moved, input(tf_op, 0), OP_NONE));
    output(tf_op, 1, scatter(values, values_input(tf_op, 1, &sparse), &moved, OP_NONE));
    output(tf_op, 2, is_empty);
    output(tf_op, 3, moved);
}

static void lower_fill_empty_rows_gradient(TfOp *tf_op)
{
    Node *moved = input(tf_op, 0), *gradient = input(tf_op, 1);
    expect_rank(moved, 1);
    expect_rank(gradient, 1);
    output(tf_op, 0, gather_axis(gradient, moved, 0, 0));
    Node *cleared = zeros(tf_op->program, gradient->dtype, moved->shape);
    output(tf_op, 1, reduce_all(OP_ADD, scatter_rows(gradient, moved, cleared, OP_NONE)));
}

/* TensorFlow drops a sum that is below the threshold or NaN, so any such is left to it. */
static void lower_add(TfOp *tf_op)
{
    Sparse a = sparse_input(tf_op, 0, 2), b = sparse_of(input(tf_op, 3), a.shape);
    require(equal(conform(input(tf_op, 5), input(tf_op, 2)->shape), input(tf_op, 2)),
            "Operands' shapes do not match");
    Node *first = ordered_places(&a), *second = ordered_places(&b);
    Node *all = sorted_uniques(concatenate(NODES(first, second), 0));
    first = search_vector(all, first, false);
    second = search_vector(all, second, false);
    Node *sums = zeros(tf_op->program, input(tf_op, 1)->dtype, all->shape);
    sums = scatter(sums, values_input(tf_op, 1, &a), &first, OP_NONE);
    sums = scatter(sums, values_input(tf_op, 4, &b), &second, OP_ADD);
    expect_rank(input(tf_op, 6), 0);
    require(less_equal(input(tf_op, 6), magnitude(sums)), "a sum is dropped");
    output(tf_op, 0, indices_of_places(all, &a.shape));
    output(tf_op, 1, sums);
    output(tf_op, 2, input(tf_op, 2));
}

/* The op is given no shape, so it is the least that holds the sum. */
static void lower_add_gradient(TfOp *tf_op)
{
    Node *indices = input(tf_op, 3);
    expect_rank(indices, 2);
    Shape shape = {0};
    for (int64_t axis = 0; axis < constant_of(indices->shape.extents[1]); axis++) {
        Node *highest = reduce_all(OP_MAXIMUM, take(indices, 1, like(indices, (double)axis)));
        shape_append(&shape,
                     checked_extent(add(maximum(highest, like(highest, 0)), like(highest, 1))));
    }
    require_countable(&shape);
    Sparse sum = sparse_of(indices, shape);
    Node *all = ordered_places(&sum), *gradient = values_input(tf_op, 0, &sum);
    for (int i = 0; i < 2; i++) {
        Sparse term = sparse_of(input(tf_op, 1 + i), shape);
        Node *places = ordered_places(&term), *found = search_vector(all, places, false);
        require(equal(gather_axis(all, found, 0, 0), places), "a sum was dropped");
        output(tf_op, i, elements_at(gradient, found));
    }
}

const Rule sparse_index_rules[] = {
    {"SparseAdd", lower_add},
    {"SparseAddGrad", lower_add_gradient},
    {"SparseFillEmptyRows", lower_fill_empty_rows},
    {"SparseFillEmptyRowsGrad", lower_fill_empty_rows_gradient},
    {"SparseReorder", lower_reorder},
    {"SparseReshape", lower_reshape},
    {0},
};
