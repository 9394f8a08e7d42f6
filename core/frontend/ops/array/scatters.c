/* Ops that write at positions given by a tensor. */
#include "frontend/ops/array/positions.h"
#include "frontend/ops/formulas.h"

/* A few listed places are written one by one as boxes, with no tensor of indices. */
static Node *scatter_boxes(Node *base, Node *updates, Node *const *positions, int depth,
                           Op combiner)
{
    int index_rank = updates->shape.rank - (base->shape.rank - depth);
    Node *count = size_between(program_of(base), &updates->shape, 0, index_rank);
    if (!is_constant(count) || count->number > SMALL_TENSOR)
        return NULL;
    for (int axis = 0; axis < depth; axis++)
        if (!is_listed(positions[axis]) && count->number > 1)
            return NULL;
    Box box = whole_box(base);
    Shape rows = SHAPE(count);
    shape_extend(&rows, &base->shape, depth, base->shape.rank);
    updates = reshape(updates, rows);
    for (int64_t row = 0; row < count->number; row++) {
        for (int axis = 0; axis < depth; axis++) {
            box.starts[axis] = as_index(scalar_at(positions[axis], row));
            box.shape.extents[axis] = like(count, 1);
        }
        Node *update = take(updates, 0, index_constant(program_of(base), row));
        base = update_box(base, reshape(update, box.shape), &box, combiner);
    }
    return base;
}

/* The first `depth` positions come from indices; the others run over whole axes. */
static Node *scatter_slices(Node *base, Node *updates, Node *const *positions, int depth,
                            Op combiner)
{
    Node *written = scatter_boxes(base, updates, positions, depth, combiner);
    return written ? written : scatter(base, updates, positions, combiner);
}

Node *scatter_rows_unchecked(Node *base, Node *indices, Node *updates, Op combiner)
{
    Shape shape = indices->shape;
    shape_extend(&shape, &base->shape, 1, base->shape.rank);
    updates = updates->shape.rank ? conform(updates, shape) : broadcast_to(updates, shape);
    if (indices->op == OP_RANGE && is_filled_with(indices->inputs[1], 1)) {
        Box box = whole_box(updates);
        box.starts[0] = as_index(indices->inputs[0]);
        return update_box(base, updates, &box, combiner);
    }
    Node *positions[SF_MAX_RANK] = {with_rank(indices, shape.rank)};
    for (int axis = 1; axis < base->shape.rank; axis++)
        positions[axis] =
            iota(base->shape.extents[axis], indices->shape.rank + axis - 1, shape.rank);
    return scatter_slices(base, updates, positions, 1, combiner);
}

Node *scatter_rows(Node *base, Node *indices, Node *updates, Op combiner)
{
    if (!base->shape.rank)
        decline(context_of(base), DECLINE_SHAPE, "a scalar has no rows");
    require_within(indices, base->shape.extents[0], "indices");
    return scatter_rows_unchecked(base, indices, updates, combiner);
}

/* A scatter's maximum and minimum pass over a NaN, and its division refuses zero. */
static Node *updates_input(const TfOp *tf_op)
{
    Node *updates = input(tf_op, 2);
    Op combiner = (Op)tf_op->variant;
    if (combiner == OP_DIVIDE)
        require(not_equal(updates, like(updates, 0)), "updates must not contain 0");
    if ((combiner != OP_MAXIMUM && combiner != OP_MINIMUM) || !dtype_in(updates->dtype, FLOATS))
        return updates;
    return choose(equal(updates, updates), updates,
                  identity_of(tf_op->program, combiner, updates->dtype));
}

static Node *scatter_nd(Node *base, Node *indices, Node *updates, Op combiner)
{
    Node *positions[SF_MAX_RANK];
    if (indices->shape.rank < 2)
        decline(context_of(base), DECLINE_SHAPE, "a scatter's indices have fewer than two axes");
    updates = conform(updates, addressed_positions(base, indices, positions));
    int depth = (int)indices->shape.extents[indices->shape.rank - 1]->number;
    return scatter_slices(base, updates, positions, depth, combiner);
}

UNARY_FORMULA(lower_tensor_scatter,
              scatter_nd(x, input(tf_op, 1), updates_input(tf_op), (Op)tf_op->variant))

static void lower_scatter_into_zeros(TfOp *tf_op)
{
    Node *updates = input(tf_op, 1),
         *base = zeros(tf_op->program, updates->dtype, shape_input(tf_op, 2));
    output(tf_op, 0,
           scatter_nd(base, input(tf_op, 0), updates, updates->dtype == BOOL ? OP_OR : OP_ADD));
}

static void lower_variable_scatter(TfOp *tf_op)
{
    Node *base = read_variable(tf_op, 0);
    assign_variable(tf_op, 0,
                    scatter_rows(base, input(tf_op, 1), updates_input(tf_op), (Op)tf_op->variant));
}

static void lower_variable_scatter_nd(TfOp *tf_op)
{
    Node *base = read_variable(tf_op, 0);
    assign_variable(tf_op, 0,
                    scatter_nd(base, input(tf_op, 1), updates_input(tf_op), (Op)tf_op->variant));
}

/* Shapes are stitched from listed scalars, and must stay listed. */
static Node *stitch_scalars(const TfOp *tf_op, int count, Node *length)
{
    if (!is_constant(length) || length->number > SMALL_TENSOR)
        return NULL;
    Node *scalars[SMALL_TENSOR];
    for (int64_t i = 0; i < length->number; i++)
        scalars[i] = like(input(tf_op, count), 0);
    for (int i = 0; i < count; i++) {
        Node *indices = input(tf_op, i), *data = input(tf_op, count + i);
        if (!same_shape(&indices->shape, &data->shape) || static_size(&data->shape) < 0)
            return NULL;
        for (int64_t j = 0; j < static_size(&data->shape); j++) {
            Node *index = scalar_at(indices, j);
            if (!is_constant(index) || index->number < 0 || index->number >= length->number)
                return NULL;
            scalars[index->number] = scalar_at(data, j);
        }
    }
    return pack(tf_op->program, input(tf_op, count)->dtype, SHAPE(length), scalars);
}

static void lower_stitch(TfOp *tf_op)
{
    int count = tf_op->node->input_count / 2;
    Node *first = input(tf_op, count), *highest = index_constant(tf_op->program, -1);
    for (int i = 0; i < count; i++)
        highest = maximum(highest, as_index(reduce_all(OP_MAXIMUM, input(tf_op, i))));
    Shape shape = SHAPE(add(highest, like(highest, 1)));
    Node *result = stitch_scalars(tf_op, count, shape.extents[0]);
    if (!result) {
        shape_extend(&shape, &first->shape, input(tf_op, 0)->shape.rank, first->shape.rank);
        result = zeros(tf_op->program, first->dtype, shape);
        for (int i = 0; i < count; i++)
            result = scatter_rows(result, input(tf_op, i), input(tf_op, count + i), OP_NONE);
    }
    output(tf_op, 0, result);
}

const Rule scatter_rules[] = {
    {"DynamicStitch", lower_stitch},
    {"ParallelDynamicStitch", lower_stitch},
    {"ResourceScatterAdd", lower_variable_scatter, OP_ADD},
    {"ResourceScatterDiv", lower_variable_scatter, OP_DIVIDE},
    {"ResourceScatterMax", lower_variable_scatter, OP_MAXIMUM},
    {"ResourceScatterMin", lower_variable_scatter, OP_MINIMUM},
    {"ResourceScatterMul", lower_variable_scatter, OP_MULTIPLY},
    {"ResourceScatterNdAdd", lower_variable_scatter_nd, OP_ADD},
    {"ResourceScatterNdMax", lower_variable_scatter_nd, OP_MAXIMUM},
    {"ResourceScatterNdMin", lower_variable_scatter_nd, OP_MINIMUM},
    {"ResourceScatterNdSub", lower_variable_scatter_nd, OP_SUBTRACT},
    {"ResourceScatterNdUpdate", lower_variable_scatter_nd, OP_NONE},
    {"ResourceScatterSub", lower_variable_scatter, OP_SUBTRACT},
    {"ResourceScatterUpdate", lower_variable_scatter, OP_NONE},
    {"ScatterNd", lower_scatter_into_zeros},
    {"TensorScatterAdd", lower_tensor_scatter, OP_ADD},
    {"TensorScatterMax", lower_tensor_scatter, OP_MAXIMUM},
    {"TensorScatterMin", lower_tensor_scatter, OP_MINIMUM},
    {"TensorScatterSub", lower_tensor_scatter, OP_SUBTRACT},
    {"TensorScatterUpdate", lower_tensor_scatter, OP_NONE},
    {0},
};
