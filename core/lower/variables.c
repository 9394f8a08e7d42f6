/* Reads and assignments of whole variables. A variable is only its present value. */
#include "lower/site.h"

static Node **variable_of(const Site *site, int input_index)
{
    return &site->lowering->variables[input_of_kind(site, input_index, VALUE_VARIABLE)->variable];
}

Node *read_variable(const Site *site, int input_index)
{
    return *variable_of(site, input_index);
}

void assign_variable(const Site *site, int input_index, Node *value)
{
    Node **variable = variable_of(site, input_index);
    if (value->dtype != (*variable)->dtype)
        decline(site->context, DECLINE_DTYPE, "an assignment changes a variable's dtype");
    *variable = conform(value, (*variable)->shape);
}

static void lower_read(Site *site)
{
    Node *value = read_variable(site, 0);
    if (dtype_attribute(site, "dtype", value->dtype) != value->dtype)
        decline(site->context, DECLINE_DTYPE, "a variable is read as another dtype");
    output(site, 0, value);
}

static void lower_assign(Site *site)
{
    Node *value = input(site, 1), *old = read_variable(site, 0);
    if (site->variant != OP_NONE)
        value = binary((Op)site->variant, old, conform(value, old->shape));
    assign_variable(site, 0, value);
}

static void lower_variable_shape(Site *site)
{
    Dtype dtype = dtype_attribute(site, "out_type", I32);
    output(site, 0, shape_tensor(site->program, &read_variable(site, 0)->shape, dtype));
}

/* The runtime has looked the variable up before the program starts. */
static void lower_is_initialized(Site *site)
{
    read_variable(site, 0);
    output(site, 0, integer_constant(site->program, BOOL, true));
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
