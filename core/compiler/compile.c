/* The compiler's public entry. pipeline.c lists its passes. */
#include <stdlib.h>

#include "compiler/pipeline.h"
#include "cpu/emit/emit.h"
#include "frontend/lower.h"
#include "frontend/tf_op.h"

typedef struct {
    StepfuseCompilation result;
    Context context;
} Compilation;

static void check_options(Context *context, const StepfuseOptions *options)
{
    enum { MOST_THREADS = 1024 };
    int bytes = options->vector_bytes;
    if ((bytes != 16 && bytes != 32 && bytes != 64) || options->thread_count < 1 ||
        options->thread_count > MOST_THREADS)
        decline(context, DECLINE_MALFORMED, "the options are out of range");
}

static StepfuseKnownOutput known_output(Node *output)
{
    StepfuseKnownOutput known = {.rank = output->shape.rank};
    known.count = known_integers(output, known.values);
    return known.count < 0 ? (StepfuseKnownOutput){.rank = -1} : known;
}

static void describe_outputs(const Program *program, StepfuseCompilation *result)
{
    result->output_count = program->root->yields.count;
    StepfuseKnownOutput *outputs = NEW(program->context, StepfuseKnownOutput, result->output_count);
    FOR_EACH (Node, output, program->root->yields)
        outputs[output_index] = known_output(output);
    result->outputs = outputs;
}

static void compile(Compilation *compilation, const char *text, size_t length,
                    const StepfuseOptions *options)
{
    Context *context = &compilation->context;
    StepfuseCompilation *result = &compilation->result;
    check_options(context, options);
    Plan *plan = plan_graph(context, text, length, options);
    describe_outputs(plan->program, result);
    emit_program(plan, result);

    StepfuseSeed *seeds = NEW(context, StepfuseSeed, plan->program->seeds.count);
    FOR_EACH (StepfuseSeed, seed, plan->program->seeds)
        seeds[seed_index] = *seed;
    result->seeds = seeds;
    result->seed_count = plan->program->seeds.count;
    if (options->prints_text) {
        result->ir_text = print_program(plan->program, &plan->live);
        result->plan_text = print_plan(plan);
    }
    result->operation_count = plan->operation_count;
    result->byte_count = plan->byte_count;
    result->call_out_count = plan->call_out_count;
}

static void compile_or_decline(Compilation *compilation, const char *text, size_t length,
                               const StepfuseOptions *options)
{
    Context *context = &compilation->context;
    context->origin = -1;
    if (setjmp(context->escape) == 0)
        compile(compilation, text, length, options);
    else
        compilation->result = (StepfuseCompilation){.decline_reason = context->reason,
                                                    .decline_detail = context->detail};
    compilation->result.decline_origin = context->origin;
}

StepfuseCompilation *stepfuse_compile(const char *graph_text, size_t length,
                                      const StepfuseOptions *options)
{
    Compilation *compilation = calloc(1, sizeof *compilation);
    if (!compilation)
        return NULL;
    compile_or_decline(compilation, graph_text, length, options);
    return &compilation->result;
}

void stepfuse_compilation_free(StepfuseCompilation *compilation)
{
    if (compilation)
        context_release(&((Compilation *)compilation)->context);
    free(compilation);
}

const char *stepfuse_op_name(int32_t index)
{
    const Rule *rule = index < 0 ? NULL : rule_at(index);
    return rule ? rule->op : NULL;
}
