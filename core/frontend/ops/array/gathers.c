/* Ops that read at positions given by a tensor. */
#include "frontend/ops/array/positions.h"

/* Indices that step evenly select a box, whose bounds are checked at its two ends. */
static Node *gather_box(Node *source, Node *indices, int axis)
{
    Box box = whole_box(source);
    if (indices->op == OP_RANGE) {
        box.starts[axis] = as_index(indices->inputs[0]);
        box.steps[axis] = as_index(indices->inputs[1]);
    } else if (static_size(&indices->shape) == 1) {
        box.starts[axis] = as_index(scalar_at(indices, 0));
    } else {
        return NULL;
    }
    box.shape.extents[axis] = size_of(indices);
    return slice(source, &box);
}

Node *gather_axis(Node *source, Node *indices, int axis, int batch_rank)
{
    if (batch_rank > axis || batch_rank > indices->shape.rank || axis >= source->shape.rank)
        decline(context_of(source), DECLINE_SHAPE, "a gather's axes do not fit its operands");
    Shape aligned = indices->shape, shape = {0};
    for (int i = 0; i < batch_rank; i++)
        aligned.extents[i] = source->shape.extents[i];
    indices = conform(indices, aligned);
    shape_extend(&shape, &source->shape, 0, axis);
    shape_extend(&shape, &aligned, batch_rank, aligned.rank);
    shape_extend(&shape, &source->shape, axis + 1, source->shape.rank);
    if (static_size(&shape) == 0)
        return zeros(program_of(source), source->dtype, shape);
    require_within(indices, source->shape.extents[axis], "indices");
    Node *box = batch_rank ? NULL : gather_box(source, indices, axis), *positions[SF_MAX_RANK];
    if (box)
        return reshape(box, shape);
    for (int i = batch_rank; i < axis; i++)
        indices = expand(indices, batch_rank);
    for (int i = 0, shift = shape.rank - source->shape.rank; i < source->shape.rank; i++)
        positions[i] = i == axis
                           ? with_rank(indices, shape.rank)
                           : iota(source->shape.extents[i], i < axis ? i : i + shift, shape.rank);
    return gather(source, positions, shape);
}

static int batch_rank_attribute(const TfOp *tf_op, const Node *indices)
{
    int64_t batch_rank = int_attribute(tf_op, "batch_dims", 0);
    return normal_axis(tf_op, batch_rank < 0 ? batch_rank - 1 : batch_rank,
                       indices->shape.rank + 1);
}

static void lower_gather(TfOp *tf_op)
{
    Node *source = input(tf_op, 0), *indices = input(tf_op, 1);
    int batch_rank = batch_rank_attribute(tf_op, indices);
    int axis = tf_op->variant ? axis_input(tf_op, 2, source->shape.rank) : 0;
    output(tf_op, 0, gather_axis(source, indices, axis ? axis : batch_rank, batch_rank));
}

static void lower_variable_gather(TfOp *tf_op)
{
    int batch_rank = batch_rank_attribute(tf_op, input(tf_op, 1));
    output(tf_op, 0, gather_axis(read_variable(tf_op, 0), input(tf_op, 1), batch_rank, batch_rank));
}

static void lower_gather_nd(TfOp *tf_op)
{
    Node *source = tf_op->variant ? read_variable(tf_op, 0) : input(tf_op, 0);
    Node *positions[SF_MAX_RANK];
    Shape shape = addressed_positions(source, input(tf_op, 1), positions);
    output(tf_op, 0, gather(source, positions, shape));
}

static void lower_one_hot(TfOp *tf_op)
{
    Node *indices = input(tf_op, 0), *depth = checked_extent(as_index(scalar_input(tf_op, 1)));
    int rank = indices->shape.rank + 1;
    int axis = normal_axis(tf_op, int_attribute(tf_op, "axis", -1), rank);
    Dtype dtype = indices->dtype == I64 ? I64 : I32;
    Node *classes = with_rank(cast(iota(depth, 0, 1), dtype), rank - axis);
    Node *is_hot = equal(expand(cast(indices, dtype), axis), classes);
    output(tf_op, 0, choose(is_hot, scalar_input(tf_op, 2), scalar_input(tf_op, 3)));
}

const Rule gather_rules[] = {
    {"Gather", lower_gather, false},
    {"GatherNd", lower_gather_nd, false},
    {"GatherV2", lower_gather, true},
    {"OneHot", lower_one_hot},
    {"ResourceGather", lower_variable_gather},
    {"ResourceGatherNd", lower_gather_nd, true},
    {0},
};
