/* Ops whose job is to raise an error. */
#include "frontend/ops/formulas.h"

static void lower_assert(TfOp *tf_op)
{
    Text message = {.context = tf_op->context};
    append(&message, "assertion failed:");
    for (int i = 1; i < tf_op->node->input_count; i++)
        if (tf_op->inputs[i]->kind == VALUE_TEXT)
            append(&message, " [%s]", tf_op->inputs[i]->text);
    require(cast(scalar_input(tf_op, 0), BOOL), text_string(&message));
}

static void lower_check_numerics(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    require(is_finite(x), formatted(tf_op->context, "%s : Tensor had NaN or Inf values",
                                    string_attribute(tf_op, "message", "")));
    output(tf_op, 0, x);
}

static void lower_ensure_shape(TfOp *tf_op)
{
    const Attribute *declared = attribute(tf_op, "shape", ATTRIBUTE_SHAPES);
    Node *x = input(tf_op, 0);
    Shape shape = x->shape;
    if (declared->count >= 0)
        expect_rank(x, declared->count);
    for (int axis = 0; axis < declared->count; axis++)
        if (declared->numbers[axis] >= 0)
            shape.extents[axis] = index_constant(tf_op->program, declared->numbers[axis]);
    output(tf_op, 0, conform(x, shape));
}

const Rule check_rules[] = {
    {"Assert", lower_assert},
    {"CheckNumerics", lower_check_numerics},
    {"CheckNumericsV2", lower_check_numerics},
    {"EnsureShape", lower_ensure_shape},
    {0},
};
