/* Running totals along an axis. */
#include "frontend/ops/array/orders.h"
#include "frontend/ops/formulas.h"

static Routine routine_for(Op combiner, const Node *x)
{
    if (!dtype_in(x->dtype, FLOATS) && combiner != OP_LOG)
        return combiner == OP_ADD ? ROUTINE_RUNNING_SUM_I64 : ROUTINE_RUNNING_PRODUCT_I64;
    return real_routine(combiner == OP_ADD        ? ROUTINE_RUNNING_SUM_F32
                        : combiner == OP_MULTIPLY ? ROUTINE_RUNNING_PRODUCT_F32
                                                  : ROUTINE_RUNNING_LOG_SUM_F32,
                        x);
}

Node *accumulate(Op combiner, Node *x, int axis)
{
    Node *outer = size_between(program_of(x), &x->shape, 0, axis);
    Node *inner = size_between(program_of(x), &x->shape, axis + 1, x->shape.rank);
    Node *wide = dtype_in(x->dtype, FLOATS) ? x : cast(x, I64);
    return cast(call_routine(routine_for(combiner, x),
                             NODES(outer, x->shape.extents[axis], inner, wide), wide->dtype,
                             x->shape),
                x->dtype);
}

/* Moves the elements one place up the axis. */
static Node *delayed(Node *x, int axis, Node *first)
{
    Box box = whole_box(x);
    Node *zero = box.starts[axis], *one = like(zero, 1);
    box.starts[axis] = one;
    box.shape.extents[axis] = maximum(subtract(x->shape.extents[axis], one), zero);
    return update_box(broadcast_to(first, x->shape),
                      slice_axis(x, axis, zero, box.shape.extents[axis]), &box, OP_NONE);
}

static void lower_scan(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Op combiner = (Op)tf_op->variant;
    int axis = axis_input(tf_op, 1, x->shape.rank);
    bool is_reversed = int_attribute(tf_op, "reverse", false);
    x = is_reversed ? reverse_axis(x, axis) : x;
    if (combiner == OP_LOG)
        require(less(x, infinity_like(x)), "a logarithm of a sum meets NaN or infinity");
    x = accumulate(combiner, x, axis);
    if (int_attribute(tf_op, "exclusive", false))
        x = delayed(
            x, axis,
            identity_of(tf_op->program, combiner == OP_LOG ? OP_MAXIMUM : combiner, x->dtype));
    output(tf_op, 0, is_reversed ? reverse_axis(x, axis) : x);
}

const Rule scan_rules[] = {
    {"Cumprod", lower_scan, OP_MULTIPLY},
    {"Cumsum", lower_scan, OP_ADD},
    {"CumulativeLogsumexp", lower_scan, OP_LOG},
    {0},
};
