/* Prints the whole source: the functions, dealt into parts that compile side by side, the entry,
 * and the description that the runtime loads. */
#include <string.h>

#include "cpu/emit/emit.h"
#include "cpu/emit/scope.h"

enum {
    PART_BYTES = 6000,        /* less than this does not repay starting another compiler */
    LONG_ENTRY_BYTES = 12000, /* straight-line code runs once a call, and is slow to optimize */
    UNOPTIMIZED_DISCOUNT = 4,
    MOST_PARTS = 64,
    MOST_STEPS_WITHOUT_TABLES = 200,
};

static const char *print_entry(Scope *scope)
{
    const Emitter *emitter = scope->emitter;
    scope->widest_call = 1;
    scope->has_tables =
        emitter->plan->program->root->sequence->steps.count > MOST_STEPS_WITHOUT_TABLES;
    line(scope, "char *const scratch = run->scratch;");
    line(scope, "sf_buffer *const buffers = run->buffers;");
    FOR_EACH (Node, output, emitter->plan->outputs)
        if (!needs_allocation(emitter->plan, output))
            print_output_allocation(scope, output_index);
    print_sequence(scope, emitter->plan->program->root->sequence);
    line(scope, "return SF_OK;");
    return formatted(emitter->context, "    sf_argument values[%d], operands[%d];\n%s",
                     scope->widest_call, scope->widest_call, text_string(&scope->body));
}

static size_t inlined_weight(const List *callees)
{
    size_t weight = 0;
    FOR_EACH (Function, callee, *callees)
        weight += callee->is_apart ? 0 : callee->weight;
    return weight;
}

static int heavier_first(const void *a, const void *b)
{
    const Function *first = *(Function *const *)a, *second = *(Function *const *)b;
    if (first->weight != second->weight)
        return first->weight > second->weight ? -1 : 1;
    return strcmp(first->name, second->name);
}

/* Each function that can stand apart goes to the part with the least text so far. */
static int deal_parts(const Emitter *emitter, size_t entry_weight)
{
    List apart = {0};
    size_t total = 0;
    FOR_EACH (Function, function, emitter->functions) {
        function->weight = strlen(function->text) + inlined_weight(&function->callees);
        if (function->is_apart) {
            list_push(emitter->context, &apart, function);
            total += function->weight;
        }
    }
    list_sort(&apart, heavier_first);
    size_t sizes[MOST_PARTS] = {entry_weight};
    int count = 1, most = emitter->plan->program->options.thread_count;
    while (count < most && count < MOST_PARTS && count <= apart.count &&
           (size_t)count * PART_BYTES <= total)
        count++;
    FOR_EACH (Function, function, apart) {
        for (int part = 1; part < count; part++)
            function->part = sizes[part] < sizes[function->part] ? part : function->part;
        sizes[function->part] += function->weight;
    }
    return count;
}

/* A function that is not apart is printed in each part that calls it. */
static uint64_t holding_parts(const Function *function)
{
    return function->is_apart ? (uint64_t)1 << function->part : function->calling_parts;
}

static void find_calling_parts(const Emitter *emitter, const Scope *entry)
{
    FOR_EACH (Function, callee, entry->callees)
        callee->calling_parts |= 1;
    for (int i = emitter->functions.count; i-- > 0;) {
        const Function *caller = emitter->functions.items[i];
        FOR_EACH (Function, callee, caller->callees)
            callee->calling_parts |= holding_parts(caller);
    }
}

static void print_functions(Text *source, const Emitter *emitter, int part)
{
    uint64_t bit = (uint64_t)1 << part;
    FOR_EACH (Function, function, emitter->functions) {
        bool is_private = !function->is_apart || function->calling_parts == bit;
        if (holding_parts(function) & bit)
            append(source, "%s%s %s%s\n", is_private ? "static " : "", function->result,
                   function->name, function->text);
        else if (function->calling_parts & bit)
            append(source, "%s %s%.*s;\n\n", function->result, function->name,
                   (int)strcspn(function->text, "\n"), function->text);
    }
}

static void print_constants(Text *source, const Emitter *emitter)
{
    FOR_EACH (Storage, storage, emitter->constants) {
        const Node *table = storage->tensor;
        append(source, "static %s constant%d[] = {", c_type(table->dtype), storage_index);
        for (int i = 0; i < table->input_count; i++)
            append(source, "%s, ", literal(table->inputs[i]));
        append(source, "};\n\n");
    }
}

static void print_tensor_type(Text *source, int dtype, const Shape *shape, const Input *input)
{
    append(source, "    {%d, %d, %d, %d, {", dtype, shape->rank, input && input->is_variable,
           input && input->final_value);
    for (int axis = 0; axis < shape->rank; axis++) {
        const Node *extent = shape->extents[axis];
        append(source, "%lld, ",
               (long long)(is_constant(extent) ? extent->number
                           : input             ? -1 - extent->number
                                               : -1));
    }
    append(source, "%s}},\n", shape->rank ? "" : "0");
}

static void print_description(Text *source, const Plan *plan)
{
    const Program *program = plan->program;
    append(source, "static const sf_tensor_type types[] = {\n");
    FOR_EACH (Input, input, program->inputs)
        print_tensor_type(source, input->tensorflow_dtype, &input->shape, input);
    FOR_EACH (Node, output, program->root->yields)
        print_tensor_type(source, program->output_dtypes[output_index], &output->shape, NULL);
    append(source, "    {0},\n};\n\n");
    append(source,
           "__attribute__((visibility(\"default\"))) const sf_program stepfuse_program = {\n"
           "    entry, types, types + %d, %d, %d, %d, %lld, %d, %d, SF_VECTOR_BYTES, %lld,\n};\n",
           program->inputs.count, program->inputs.count, program->root->yields.count,
           program->symbol_count, (long long)plan->buffer_count, program->seeds.count,
           program->options.thread_count, (long long)plan->frame_bytes);
}

void emit_program(Plan *plan, StepfuseCompilation *compilation)
{
    Emitter *emitter = NEW(plan->context, Emitter, 1);
    emitter->plan = plan;
    emitter->context = plan->context;
    Scope *scope = scope_new(emitter);
    const char *entry = print_entry(scope);
    set_kernels(emitter);
    bool is_long = strlen(entry) > LONG_ENTRY_BYTES;
    compilation->part_count =
        deal_parts(emitter, strlen(entry) / (is_long ? UNOPTIMIZED_DISCOUNT : 1));
    find_calling_parts(emitter, scope);

    Text source = {.context = plan->context};
    append(&source,
           "#define SF_VECTOR_BYTES %d\n#include \"cpu/kernels/prelude.h\"\n\n#if SF_PART == 0\n",
           plan->program->options.vector_bytes);
    print_constants(&source, emitter);
    print_functions(&source, emitter, 0);
    append(&source, "%sstatic sf_int32 entry(const sf_run *run)\n{\n%s}\n\n",
           is_long ? "SF_UNOPTIMIZED " : "", entry);
    print_description(&source, plan);
    for (int part = 1; part < compilation->part_count; part++) {
        append(&source, "#elif SF_PART == %d\n", part);
        print_functions(&source, emitter, part);
    }
    append(&source, "#endif\n");
    compilation->source = text_string(&source);
}
