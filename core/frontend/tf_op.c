/* Reads an op's operands and attributes. */
#include "frontend/tf_op.h"

#include <string.h>

#include "frontend/encodings.h"

Value *input_value(const TfOp *tf_op, int index)
{
    if (index >= tf_op->node->input_count || index < 0)
        decline(tf_op->context, DECLINE_MALFORMED, "%s lacks operand %d", tf_op->node->op, index);
    return tf_op->inputs[index];
}

Value *input_of_kind(const TfOp *tf_op, int index, ValueKind kind)
{
    Value *value = input_value(tf_op, index);
    if (value->kind != kind)
        decline(tf_op->context, DECLINE_VALUE, "operand %d of %s is not of a kind that it takes",
                index, tf_op->node->op);
    return value;
}

Node *input(const TfOp *tf_op, int index)
{
    return input_of_kind(tf_op, index, VALUE_TENSOR)->node;
}

Node *scalar_input(const TfOp *tf_op, int index)
{
    Node *one = index_constant(tf_op->program, 1);
    return reshape(conform(flatten(input(tf_op, index)), SHAPE(one)), SCALAR_SHAPE);
}

int64_t constant_of(Node *scalar)
{
    if (!is_constant(scalar) || dtype_in(scalar->dtype, FLOATS))
        decline(context_of(scalar), DECLINE_NOT_CONSTANT, "an operand is known only at run time");
    return scalar->number;
}

Shape integers_input(const TfOp *tf_op, int index)
{
    Node *tensor = input(tf_op, index);
    int64_t count = static_size(&tensor->shape);
    if (count < 0)
        decline(tf_op->context, DECLINE_NOT_CONSTANT, "a rank is known only at run time");
    Shape integers = {0};
    for (int64_t i = 0; i < count; i++)
        shape_append(&integers, as_index(scalar_at(tensor, i)));
    return integers;
}

Node *checked_extent(Node *extent)
{
    Node *zero = like(extent, 0);
    if (is_constant(extent) && extent->number < 0)
        decline(context_of(extent), DECLINE_SHAPE, "an extent is negative");
    require(less_equal(zero, extent), "an extent is negative");
    return maximum(extent, zero);
}

void require_countable(const Shape *shape)
{
    bool is_known = true;
    for (int axis = 0; axis < shape->rank; axis++)
        is_known &= is_constant(shape->extents[axis]) || shape->extents[axis]->is_extent;
    if (is_known || shape->rank < 2)
        return;
    Node *size = cast(shape->extents[0], F64);
    for (int axis = 1; axis < shape->rank; axis++)
        size = multiply(size, cast(shape->extents[axis], F64));
    require(less(size, like(size, 0x1p62)), "Encountered overflow when multiplying dimensions");
}

Shape shape_input(const TfOp *tf_op, int index)
{
    Shape shape = integers_input(tf_op, index);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = checked_extent(shape.extents[axis]);
    require_countable(&shape);
    return shape;
}

int normal_axis(const TfOp *tf_op, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank)
        decline(tf_op->context, DECLINE_SHAPE, "axis %lld is outside rank %d", (long long)axis,
                rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int axis_input(const TfOp *tf_op, int index, int rank)
{
    return normal_axis(tf_op, constant_of(scalar_input(tf_op, index)), rank);
}

void expect_rank(const Node *node, int rank)
{
    if (node->shape.rank != rank)
        decline(context_of(node), DECLINE_SHAPE, "an operand has rank %d, not %d", node->shape.rank,
                rank);
}

Node *shape_tensor(Program *program, const Shape *shape, Dtype dtype)
{
    Node *scalars[SF_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        scalars[axis] = cast(shape->extents[axis], dtype);
    return pack(program, dtype, SHAPE(index_constant(program, shape->rank)), scalars);
}

const GraphNode *maker_of(const Value *value)
{
    const Origin *origin = value->origin;
    return origin && origin->invocation
               ? origin->invocation->function->nodes.items[origin->node_number]
               : NULL;
}

bool has_one_reader(const TfOp *tf_op, const Value *value)
{
    const Origin *origin = value->origin;
    return !origin->invocation ||
           !has_several_readers(tf_op->context, tf_op->lowering->graph, origin->invocation,
                                (Reference){origin->node_number, 0});
}

void output_value(TfOp *tf_op, int index, Value *value)
{
    if (index >= tf_op->node->output_count)
        decline(tf_op->context, DECLINE_MALFORMED, "%s lacks result %d", tf_op->node->op, index);
    tf_op->outputs[index] = value;
}

void output(TfOp *tf_op, int index, Node *node)
{
    Origin origin = {tf_op->invocation, tf_op->node_number, .is_folded = tf_op->is_folded};
    for (int i = 0; i < 2 && i < tf_op->node->input_count; i++)
        origin.operands[i] = tf_op->inputs[i];
    output_value(tf_op, index, tensor_from(node, origin));
}

const Attribute *attribute(const TfOp *tf_op, const char *name, AttributeKind kind)
{
    const Attribute *found = find_attribute(tf_op->node, name, kind);
    if (!found)
        decline(tf_op->context, DECLINE_MALFORMED, "%s lacks attribute %s", tf_op->node->op, name);
    return found;
}

int64_t int_attribute(const TfOp *tf_op, const char *name, int64_t fallback)
{
    const Attribute *found = find_attribute(tf_op->node, name, ATTRIBUTE_INTS);
    return found && found->count ? found->numbers[0] : fallback;
}

double float_attribute(const TfOp *tf_op, const char *name, double fallback)
{
    const Attribute *found = find_attribute(tf_op->node, name, ATTRIBUTE_FLOATS);
    if (found && found->count)
        memcpy(&fallback, found->numbers, sizeof fallback);
    return fallback;
}

const char *string_attribute(const TfOp *tf_op, const char *name, const char *fallback)
{
    const Attribute *found = find_attribute(tf_op->node, name, ATTRIBUTE_STRING);
    return found ? found->bytes : fallback;
}

Dtype dtype_of_number(Context *context, int64_t tensorflow_number)
{
    if (rounding_of(tensorflow_number))
        return F32;
    if (tensorflow_number == STRING_DTYPE || tensorflow_number == RESOURCE_DTYPE)
        return I64;
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (dtype_info[dtype].tensorflow_number == tensorflow_number)
            return (Dtype)dtype;
    decline(context, DECLINE_DTYPE, "DataType %lld", (long long)tensorflow_number);
}

Dtype dtype_attribute(const TfOp *tf_op, const char *name, Dtype fallback)
{
    int64_t number = fallback == DTYPE_COUNT ? 0 : dtype_info[fallback].tensorflow_number;
    return dtype_of_number(tf_op->context, int_attribute(tf_op, name, number));
}
