#include "frontend/call_outs.h"

#include "frontend/encodings.h"
#include "frontend/ops/math/complex.h"

/* As an extent or a rank. Lower extents are the question's symbols. */
enum { UNKNOWN = -1, FIRST_SYMBOL = -2 };

typedef struct {
    int64_t dtype;
    bool is_flat; /* of any rank, and taken as a vector */
    Shape shape;
} Result;

typedef struct {
    TfOp *tf_op;
    List symbols; /* the operands' run-time extents */
    const int64_t *answer, *answer_end;
    List layout, operands; /* of the call_out routine */
    Result *results;
} CallOut;

/* The tensor that has the operand's shape, or NULL if it is a list, a variable or the like. */
static Node *shaped_part(const Value *value)
{
    if (value->kind == VALUE_COMPLEX)
        value = value->parts.items[0];
    return value->kind == VALUE_TENSOR ? value->node : NULL;
}

static int64_t extent_number(CallOut *call, Node *extent)
{
    if (is_constant(extent))
        return extent->number;
    if (list_find(&call->symbols, extent) < 0)
        list_push(call->tf_op->context, &call->symbols, extent);
    return FIRST_SYMBOL - list_find(&call->symbols, extent);
}

static bool ask_host(CallOut *call)
{
    const TfOp *tf_op = call->tf_op;
    int64_t *question =
        NEW(tf_op->context, int64_t, tf_op->node->input_count * (2 + 2 * SF_MAX_RANK));
    int length = 0;
    for (int i = 0; i < tf_op->node->input_count; i++) {
        Node *operand = shaped_part(tf_op->inputs[i]);
        if (!operand)
            return false;
        question[length++] = operand->shape.rank;
        for (int axis = 0; axis < operand->shape.rank; axis++)
            question[length++] = extent_number(call, operand->shape.extents[axis]);
        int count = known_integers(operand, question + length + 1);
        question[length++] = count;
        length += count > 0 ? count : 0;
    }
    length =
        tf_op->program->options.find_kernel(tf_op->node->origin, question, length, &call->answer);
    call->answer_end = length > 0 ? call->answer + length : NULL;
    return length > 0;
}

static int64_t next_number(CallOut *call)
{
    if (call->answer == call->answer_end)
        decline(call->tf_op->context, DECLINE_MALFORMED, "a kernel's description is cut short");
    return *call->answer++;
}

static void lay_out(CallOut *call, int64_t number)
{
    list_push(call->tf_op->context, &call->layout, index_constant(call->tf_op->program, number));
}

static Node *vector_of(Program *program, const List *scalars)
{
    return pack(program, I64, SHAPE(index_constant(program, scalars->count)),
                (Node *const *)scalars->items);
}

static Node *read_definition(CallOut *call)
{
    Program *program = call->tf_op->program;
    List words = {0};
    for (int64_t left = next_number(call); left > 0; left--)
        list_push(program->context, &words, index_constant(program, next_number(call)));
    return vector_of(program, &words);
}

/* A routine takes a pointer only for a tensor with an axis and an element. */
static Shape in_memory(Program *program, Shape shape)
{
    return shape.rank && static_size(&shape) ? shape : SHAPE(index_constant(program, 1));
}

static Node *stored_operand(const TfOp *tf_op, int index, int64_t dtype)
{
    if (part_dtype(dtype) == DTYPE_COUNT)
        return encoded(input(tf_op, index), dtype);
    Complex z = complex_input(tf_op, index);
    return concatenate(NODES(expand(flatten(z.real), 1), expand(flatten(z.imaginary), 1)), 1);
}

static void add_operand(CallOut *call, int index)
{
    const TfOp *tf_op = call->tf_op;
    int64_t dtype = next_number(call);
    const Shape *shape = &shaped_part(tf_op->inputs[index])->shape;
    lay_out(call, dtype);
    lay_out(call, shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        list_push(tf_op->context, &call->layout, shape->extents[axis]);
    Node *stored = stored_operand(tf_op, index, dtype);
    Shape room = in_memory(tf_op->program, stored->shape);
    list_push(tf_op->context, &call->operands,
              static_size(shape) ? reshape(stored, room) : zeros(tf_op->program, U8, room));
}

/* Whether nothing can tell the shape of that result. */
static bool is_only_reshaped(const TfOp *tf_op, int index)
{
    const GraphFunction *function = tf_op->invocation->function;
    for (int i = 0; i < function->result_count; i++)
        if (function->results[i].node == tf_op->node->number &&
            function->results[i].output == index)
            return false;
    FOR_EACH (GraphNode, reader, tf_op->node->readers)
        for (int i = IS_ONE_OF(reader, "Reshape"); i < reader->input_count; i++)
            if (reader->inputs[i].node == tf_op->node->number && reader->inputs[i].output == index)
                return false;
    return true;
}

/* The host only guesses each extent. The call fails where the kernel gives another. */
static void add_result(CallOut *call, int index)
{
    const TfOp *tf_op = call->tf_op;
    Result *result = &call->results[index];
    lay_out(call, result->dtype = next_number(call));
    int64_t rank = next_number(call);
    lay_out(call, rank);
    result->is_flat = rank == UNKNOWN;
    if (result->is_flat && !is_only_reshaped(tf_op, index))
        decline(tf_op->context, DECLINE_NOT_CONSTANT, "a rank is known only at run time");
    for (int axis = 0; axis < (result->is_flat ? 1 : rank); axis++) {
        int64_t extent = result->is_flat ? UNKNOWN : next_number(call);
        bool is_symbol = extent < UNKNOWN && FIRST_SYMBOL - extent < call->symbols.count;
        shape_append(&result->shape,
                     is_symbol ? call->symbols.items[FIRST_SYMBOL - extent]
                               : index_constant(tf_op->program, extent < 0 ? UNKNOWN : extent));
        list_push(tf_op->context, &call->layout, result->shape.extents[axis]);
    }
}

static Node *checked_report(Node *call)
{
    Node *report = call->results.items[0], *first = scalar_at(report, 0);
    require(not_equal(first, like(first, 0)), "TensorFlow's kernel failed");
    return report;
}

/* Runs the kernel, and fills in the extents that only it knows. Returns the ticket. */
static Node *run_kernel(CallOut *call, Node *definition)
{
    Program *program = call->tf_op->program;
    int result_count = call->tf_op->node->output_count, length = 1;
    List inputs = {0};
    list_push(program->context, &inputs, definition);
    list_push(program->context, &inputs, vector_of(program, &call->layout));
    list_extend(program->context, &inputs, &call->operands);
    for (int i = 0; i < result_count; i++)
        length += call->results[i].shape.rank;
    ResultType type = {I64, SHAPE(index_constant(program, length))};
    Node *report = checked_report(
        call_results(ROUTINE_CALL_OUT, (Node *const *)inputs.items, inputs.count, &type, 1));
    for (int i = 0, at = 1; i < result_count; i++) {
        Shape *shape = &call->results[i].shape;
        for (int axis = 0; axis < shape->rank; axis++, at++)
            if (is_filled_with(shape->extents[axis], UNKNOWN))
                shape->extents[axis] = checked_extent(scalar_at(report, at));
    }
    return scalar_at(report, 0);
}

static ResultType stored_type(Program *program, const Result *result)
{
    if (part_dtype(result->dtype) == DTYPE_COUNT)
        return (ResultType){stored_dtype(program->context, result->dtype), result->shape};
    ResultType pairs = {part_dtype(result->dtype), result->shape};
    shape_append(&pairs.shape, index_constant(program, 2));
    return pairs;
}

static void output_stored(TfOp *tf_op, int index, const Result *result, Node *memory)
{
    ResultType type = stored_type(tf_op->program, result);
    Node *stored = static_size(&type.shape) ? reshape(memory, type.shape)
                                            : zeros(tf_op->program, type.dtype, type.shape);
    if (part_dtype(result->dtype) == DTYPE_COUNT) {
        output(tf_op, index, decoded(stored, result->dtype));
        return;
    }
    int last = result->shape.rank;
    output_complex(tf_op, index,
                   (Complex){take(stored, last, index_constant(tf_op->program, 0)),
                             take(stored, last, index_constant(tf_op->program, 1))});
}

static void collect_results(CallOut *call, Node *ticket)
{
    TfOp *tf_op = call->tf_op;
    int count = tf_op->node->output_count;
    ResultType *types = NEW(tf_op->context, ResultType, 1 + count);
    types[0] = (ResultType){I64, SHAPE(like(ticket, 1))};
    for (int i = 0; i < count; i++) {
        types[1 + i] = stored_type(tf_op->program, &call->results[i]);
        types[1 + i].shape = in_memory(tf_op->program, types[1 + i].shape);
    }
    Node *collected = call_results(ROUTINE_COLLECT, &ticket, 1, types, 1 + count);
    checked_report(collected);
    for (int i = 0; i < count; i++)
        output_stored(tf_op, i, &call->results[i], collected->results.items[1 + i]);
}

bool lower_call_out(TfOp *tf_op)
{
    const StepfuseOptions *options = &tf_op->program->options;
    const GraphNode *node = tf_op->node;
    CallOut call = {tf_op, .results = NEW(tf_op->context, Result, node->output_count)};
    /* XLA has kernels of its own. */
    if (!options->find_kernel || options->uses_xla || !ask_host(&call))
        return false;
    Node *definition = read_definition(&call);
    lay_out(&call, node->input_count);
    lay_out(&call, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        add_operand(&call, i);
    for (int i = 0; i < node->output_count; i++)
        add_result(&call, i);
    collect_results(&call, run_kernel(&call, definition));
    return true;
}
