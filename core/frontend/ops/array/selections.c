/* Ops whose results have a size that depends on the values of their operands. */
#include "frontend/ops/array/orders.h"

Node *true_positions(Node *mask)
{
    mask = flatten(mask);
    Node *size = size_of(mask), *count = reduce_all(OP_ADD, cast(mask, I64)), *zero = like(size, 0);
    Node *positions = call_routine(ROUTINE_TRUE_POSITIONS, NODES(size, mask), I64, SHAPE(size));
    return slice_axis(positions, 0, zero, maximum(count, zero));
}

Node *indices_of_places(Node *places, const Shape *shape)
{
    Node *rest = expand(places, 1), *columns[SF_MAX_RANK];
    if (!shape->rank)
        decline(context_of(places), DECLINE_SHAPE, "a scalar has no positions");
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        Node *quotient = binary(OP_QUOTIENT, rest, shape->extents[axis]);
        columns[axis] = subtract(rest, multiply(quotient, shape->extents[axis]));
        rest = quotient;
    }
    columns[0] = rest;
    return concatenate(columns, shape->rank, 1);
}

UNARY_FORMULA(lower_where, indices_of_places(true_positions(cast(x, BOOL)), &x->shape))

static void lower_unravel(TfOp *tf_op)
{
    Node *places = input(tf_op, 0);
    expect_rank(input(tf_op, 1), 1);
    Shape shape = shape_input(tf_op, 1);
    Node *size = size_between(tf_op->program, &shape, 0, shape.rank), *zero = like(size, 0);
    if (places->shape.rank)
        expect_rank(places, 1);
    require(both(less(zero, minimum(size, size_of(places))), less(size, like(size, INT32_MAX))),
            "there is nothing to unravel, or too much");
    require_within(places, size, "index");
    Node *indices = cast(indices_of_places(flatten(as_index(places)), &shape), places->dtype);
    output(tf_op, 0, places->shape.rank ? transposed(indices) : flatten(indices));
}

Node *sorted_uniques(Node *vector)
{
    Node *is_first = equal(first_equals(vector), iota(size_of(vector), 0, 1));
    Node *uniques = elements_at(vector, true_positions(is_first));
    return elements_at(uniques, leading_positions(uniques, size_of(uniques), false));
}

static void lower_unique(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    expect_rank(x, 1);
    Dtype dtype = dtype_attribute(tf_op, "out_idx", I32);
    Node *firsts = first_equals(x), *is_first = equal(firsts, iota(size_of(x), 0, 1));
    Node *values = elements_at(x, true_positions(is_first));
    Node *groups = elements_at(accumulate(OP_ADD, cast(is_first, I64), 0), firsts);
    groups = subtract(groups, like(groups, 1));
    output(tf_op, 0, values);
    output(tf_op, 1, cast(groups, dtype));
    if (tf_op->variant) {
        Node *counts = zeros(tf_op->program, dtype, values->shape);
        output(tf_op, 2, scatter(counts, broadcast_to(like(counts, 1), x->shape), &groups, OP_ADD));
    }
}

static bool is_short_constant(Node *x)
{
    int64_t size = static_size(&x->shape);
    bool is_known = size >= 0 && size <= SF_MAX_RANK && dtype_in(x->dtype, SIGNED);
    for (int64_t i = 0; is_known && i < size; i++)
        is_known = is_constant(scalar_at(x, i));
    return is_known;
}

/* The gradient of a product takes the difference of two lists of axes, which must stay constant. */
static void fold_difference(TfOp *tf_op)
{
    Shape all = integers_input(tf_op, 0), removed = integers_input(tf_op, 1), values = {0},
          kept = {0};
    for (int i = 0; i < all.rank; i++) {
        bool is_removed = false;
        for (int j = 0; j < removed.rank; j++)
            is_removed |= all.extents[i] == removed.extents[j];
        if (!is_removed) {
            shape_append(&values, all.extents[i]);
            shape_append(&kept, index_constant(tf_op->program, i));
        }
    }
    output(tf_op, 0, shape_tensor(tf_op->program, &values, input(tf_op, 0)->dtype));
    output(tf_op, 1, shape_tensor(tf_op->program, &kept, dtype_attribute(tf_op, "out_idx", I32)));
}

static void lower_difference(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *removed = input(tf_op, 1);
    expect_rank(x, 1);
    expect_rank(removed, 1);
    if (is_short_constant(x) && is_short_constant(removed)) {
        fold_difference(tf_op);
        return;
    }
    Node *firsts = first_equals(concatenate(NODES(removed, x), 0)), *start = size_of(removed);
    Node *kept = true_positions(less_equal(start, slice_axis(firsts, 0, start, size_of(x))));
    output(tf_op, 0, elements_at(x, kept));
    output(tf_op, 1, cast(kept, dtype_attribute(tf_op, "out_idx", I32)));
}

static void lower_partition(TfOp *tf_op)
{
    Node *data = input(tf_op, 0), *parts = input(tf_op, 1);
    Shape aligned = parts->shape, rows = SHAPE(size_of(parts));
    shape_extend(&aligned, &data->shape, parts->shape.rank, data->shape.rank);
    shape_extend(&rows, &data->shape, parts->shape.rank, data->shape.rank);
    data = reshape(conform(data, aligned), rows);
    require_within(parts, index_constant(tf_op->program, tf_op->node->output_count), "partitions");
    for (int i = 0; i < tf_op->node->output_count; i++)
        output(tf_op, i, gather_axis(data, true_positions(equal(parts, like(parts, i))), 0, 0));
}

const Rule selection_rules[] = {
    {"DynamicPartition", lower_partition},
    {"ListDiff", lower_difference},
    {"Unique", lower_unique, false},
    {"UniqueWithCounts", lower_unique, true},
    {"UnravelIndex", lower_unravel},
    {"Where", lower_where},
    {0},
};
