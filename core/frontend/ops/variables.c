/* Reads and assignments of whole variables. A variable is only its present value. */
#include "frontend/encodings.h"

static Node **variable_of(const TfOp *tf_op, int input_index)
{
    return &tf_op->lowering->variables[input_of_kind(tf_op, input_index, VALUE_VARIABLE)->variable];
}

Node *read_variable(const TfOp *tf_op, int input_index)
{
    return *variable_of(tf_op, input_index);
}

void assign_variable(const TfOp *tf_op, int input_index, Node *value)
{
    Node **variable = variable_of(tf_op, input_index);
    if (value->dtype != (*variable)->dtype)
        decline(tf_op->context, DECLINE_DTYPE, "an assignment changes a variable's dtype");
    const Input *declared = tf_op->program->inputs.items[variable - tf_op->lowering->variables];
    Op rounding = rounding_of(declared->tensorflow_dtype);
    *variable = conform(rounding ? unary(rounding, value) : value, (*variable)->shape);
}

static void lower_read(TfOp *tf_op)
{
    Node *value = read_variable(tf_op, 0);
    if (dtype_attribute(tf_op, "dtype", value->dtype) != value->dtype)
        decline(tf_op->context, DECLINE_DTYPE, "a variable is read as another dtype");
    output(tf_op, 0, value);
}

static void lower_assign(TfOp *tf_op)
{
    Node *value = input(tf_op, 1), *old = read_variable(tf_op, 0);
    if (tf_op->variant != OP_NONE)
        value = binary((Op)tf_op->variant, old, conform(value, old->shape));
    assign_variable(tf_op, 0, value);
}

static void lower_variable_shape(TfOp *tf_op)
{
    Dtype dtype = dtype_attribute(tf_op, "out_type", I32);
    output(tf_op, 0, shape_tensor(tf_op->program, &read_variable(tf_op, 0)->shape, dtype));
}

/* The runtime has looked the variable up before the program starts. */
static void lower_is_initialized(TfOp *tf_op)
{
    read_variable(tf_op, 0);
    output(tf_op, 0, integer_constant(tf_op->program, BOOL, true));
}

const Rule variable_rules[] = {
    {"ReadVariableOp", lower_read},
    {"AssignVariableOp", lower_assign, OP_NONE},
    {"AssignAddVariableOp", lower_assign, OP_ADD},
    {"AssignSubVariableOp", lower_assign, OP_SUBTRACT},
    {"VariableShape", lower_variable_shape},
    {"VarIsInitializedOp", lower_is_initialized},
    {0},
};
