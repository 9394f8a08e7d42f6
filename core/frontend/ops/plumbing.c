/* Ops that only bring values in or pass them on: inputs, constants, identities and calls. */
#include <string.h>

#include "frontend/encodings.h"

enum { MOST_LISTED_ELEMENTS = 1 << 16 };

static int index_attribute(const TfOp *tf_op, int limit)
{
    int64_t index = int_attribute(tf_op, "index", -1);
    if (index < 0 || index >= limit)
        decline(tf_op->context, DECLINE_MALFORMED, "%s is out of range", tf_op->node->op);
    return (int)index;
}

static void lower_argument(TfOp *tf_op)
{
    output_value(tf_op, 0,
                 tf_op->arguments->items[index_attribute(tf_op, tf_op->arguments->count)]);
}

static void lower_program_input(TfOp *tf_op)
{
    int index = index_attribute(tf_op, tf_op->program->inputs.count);
    const Input *declared = tf_op->program->inputs.items[index];
    if (declared->is_variable)
        output_value(tf_op, 0,
                     value_new(tf_op->context, (Value){.kind = VALUE_VARIABLE, .variable = index}));
    else
        output(tf_op, 0, tf_op->lowering->inputs[index]);
}

static size_t element_bytes(Dtype dtype, int64_t tensorflow_dtype)
{
    return (size_t)dtype_info[rounding_of(tensorflow_dtype) ? U16 : dtype].bytes;
}

static Node *constant_from_bytes(Program *program, Dtype dtype, int64_t tensorflow_dtype,
                                 const char *bytes)
{
    union {
        uint16_t sixteen_bits;
        int64_t integer;
        float f32;
        double f64;
    } element = {0};
    memcpy(&element, bytes, element_bytes(dtype, tensorflow_dtype));
    if (rounding_of(tensorflow_dtype))
        return real_constant(program, dtype,
                             decoded_number(element.sixteen_bits, tensorflow_dtype));
    if (dtype_in(dtype, FLOATS))
        return real_constant(program, dtype, dtype == F32 ? element.f32 : element.f64);
    return integer_constant(program, dtype, element.integer);
}

Node *listed_tensor(const TfOp *tf_op, const Attribute *tensor, Dtype dtype, int first, int step)
{
    Shape shape = {0};
    for (int axis = 0; axis < tensor->count; axis++)
        shape_append(&shape, index_constant(tf_op->program, tensor->numbers[axis]));
    check_size(tf_op->program, &shape);
    size_t bytes = element_bytes(dtype, tensor->dtype), width = bytes * (size_t)step;
    int64_t count = (int64_t)(tensor->byte_count / width);
    if (count > MOST_LISTED_ELEMENTS)
        decline(tf_op->context, DECLINE_TOO_LARGE, "a large constant is not passed as an input");
    if (count != 1 && count != static_size(&shape))
        decline(tf_op->context, DECLINE_MALFORMED, "a constant has the wrong number of elements");
    Node **elements = NEW(tf_op->context, Node *, count);
    for (int64_t i = 0; i < count; i++)
        elements[i] = constant_from_bytes(tf_op->program, dtype, tensor->dtype,
                                          tensor->bytes + (size_t)(i * step + first) * bytes);
    return count == 1 ? broadcast_to(elements[0], shape)
                      : pack(tf_op->program, dtype, shape, elements);
}

static void lower_constant(TfOp *tf_op)
{
    const Attribute *tensor = attribute(tf_op, "value", ATTRIBUTE_TENSOR);
    if (tensor->dtype == STRING_DTYPE)
        output_value(tf_op, 0,
                     value_new(tf_op->context, (Value){.kind = VALUE_TEXT, .text = tensor->bytes}));
    else
        output(tf_op, 0,
               listed_tensor(tf_op, tensor, dtype_of_number(tf_op->context, tensor->dtype), 0, 1));
}

static void lower_identity(TfOp *tf_op)
{
    for (int i = 0; i < tf_op->node->output_count; i++)
        output_value(tf_op, i, input_value(tf_op, i));
}

/* Grappler sees a function that eager code calls, though not the code around it. */
static List lower_rewritten_callee(const TfOp *tf_op, const List *arguments)
{
    tf_op->program->options.graph_rewrites = true;
    tf_op->lowering->eager_depth = tf_op->lowering->call_depth;
    List results = lower_callee(tf_op, "f", 0, arguments);
    tf_op->program->options.graph_rewrites = false;
    return results;
}

/* Grappler leaves a function alone that XLA is to compile. */
static List lower_xla_callee(const TfOp *tf_op, const List *arguments)
{
    StepfuseOptions *options = &tf_op->program->options, outside = *options;
    options->graph_rewrites = options->call_rewrites = false;
    options->uses_xla = true;
    tf_op->lowering->xla_depth = tf_op->lowering->call_depth;
    List results = lower_callee(tf_op, "f", 0, arguments);
    *options = outside;
    return results;
}

static List lower_any_callee(const TfOp *tf_op, const List *arguments)
{
    const StepfuseOptions *options = &tf_op->program->options;
    if (int_attribute(tf_op, "_xla", false) && !options->uses_xla)
        return lower_xla_callee(tf_op, arguments);
    if (options->call_rewrites && !options->graph_rewrites)
        return lower_rewritten_callee(tf_op, arguments);
    return lower_callee(tf_op, "f", 0, arguments);
}

static void lower_call(TfOp *tf_op)
{
    List arguments = {(void **)tf_op->inputs, tf_op->node->input_count, tf_op->node->input_count};
    List results = lower_any_callee(tf_op, &arguments);
    FOR_EACH (Value, result, results)
        output_value(tf_op, result_index, result);
}

const Rule plumbing_rules[] = {
    {"_Argument", lower_argument},
    {"_Input", lower_program_input},
    {"Const", lower_constant},
    {"NoOp", lower_identity},
    {"Identity", lower_identity},
    {"IdentityN", lower_identity},
    {"StopGradient", lower_identity},
    {"PreventGradient", lower_identity},
    {"Snapshot", lower_identity},
    {"DeepCopy", lower_identity},
    {"GuaranteeConst", lower_identity},
    {"PlaceholderWithDefault", lower_identity},
    {"Conj", lower_identity},
    {"PartitionedCall", lower_call},
    {"StatefulPartitionedCall", lower_call},
    {0},
};
