#include "frontend/edges.h"

#include "frontend/encodings.h"

enum { SYMBOL_LIMIT = 4096 };

static Node *input_extent(Program *program, int64_t extent)
{
    if (extent >= 0)
        return index_constant(program, extent);
    if (extent < -SYMBOL_LIMIT)
        decline(program->context, DECLINE_TOO_LARGE, "over %d run-time extents", SYMBOL_LIMIT);
    Node *symbol =
        intern(program, (Node){.op = OP_EXTENT, .dtype = I64, .number = -1 - extent}, PLACE_FREELY);
    symbol->is_extent = true;
    program->symbol_count = -extent > program->symbol_count ? (int)-extent : program->symbol_count;
    return symbol;
}

static Input *declare_input(Program *program, const GraphInput *declared)
{
    Input *input = NEW(program->context, Input, 1);
    input->is_variable = declared->is_variable;
    input->tensorflow_dtype = (int)declared->dtype;
    for (int axis = 0; axis < declared->rank; axis++)
        shape_append(&input->shape, input_extent(program, declared->extents[axis]));
    bool is_address = declared->dtype == STRING_DTYPE || declared->dtype == RESOURCE_DTYPE;
    if (is_address && (input->is_variable || (declared->dtype == RESOURCE_DTYPE && declared->rank)))
        decline(program->context, DECLINE_DTYPE, "a variable of strings, or several handles");
    Shape shape = declared->rank && !is_address ? input->shape : SHAPE(index_constant(program, 1));
    input->node = intern(program,
                         (Node){.op = OP_INPUT,
                                .dtype = stored_dtype(program->context, declared->dtype),
                                .shape = shape,
                                .number = program->inputs.count},
                         PLACE_FREELY);
    return input;
}

static Node *first_value(const Input *input)
{
    if (input->tensorflow_dtype != STRING_DTYPE)
        return decoded(reshape(input->node, input->shape), input->tensorflow_dtype);
    Node *address = scalar_at(input->node, 0), *step = like(address, SF_STRING_BYTES);
    int rank = input->shape.rank;
    for (int axis = rank - 1; axis >= 0; axis--) {
        address = add(address, multiply(iota(input->shape.extents[axis], axis, rank), step));
        step = multiply(step, input->shape.extents[axis]);
    }
    return broadcast_to(address, input->shape);
}

void declare_inputs(Lowering *lowering)
{
    Program *program = lowering->program;
    const List *inputs = &lowering->graph->inputs;
    lowering->inputs = NEW(program->context, Node *, inputs->count);
    lowering->variables = NEW(program->context, Node *, inputs->count);
    FOR_EACH (GraphInput, declared, *inputs) {
        Input *input = declare_input(program, declared);
        list_push(program->context, &program->inputs, input);
        lowering->inputs[declared_index] = first_value(input);
        if (input->is_variable)
            lowering->variables[declared_index] = lowering->inputs[declared_index];
    }
}

void declare_outputs(const Lowering *lowering, const GraphFunction *entry, const List *results)
{
    Program *program = lowering->program;
    Context *context = program->context;
    const Graph *graph = lowering->graph;
    program->output_dtypes = NEW(context, int, results->count);
    FOR_EACH (Value, result, *results) {
        const GraphNode *producer = entry->nodes.items[entry->results[result_index].node];
        context->origin = producer->origin;
        int64_t dtype = result_index < graph->output_count ? graph->output_dtypes[result_index] : 0;
        if (result->kind != VALUE_TENSOR || dtype == RESOURCE_DTYPE)
            decline(context, DECLINE_VALUE, "a list, optional or handle leaves the program");
        dtype = dtype ? dtype : dtype_info[result->node->dtype].tensorflow_number;
        program->output_dtypes[result_index] = (int)dtype;
        list_push(context, &program->root->yields, encoded(result->node, dtype));
    }
    context->origin = -1;
    FOR_EACH (Input, input, program->inputs) {
        Node *last = lowering->variables[input_index];
        if (input->is_variable && last != lowering->inputs[input_index])
            input->final_value = encoded(last, input->tensorflow_dtype);
    }
}
