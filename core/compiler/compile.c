/* The compiler from end to end. */
#include <stdlib.h>

#include "emit/emit.h"
#include "lower/lower.h"
#include "lower/site.h"

static void (*const passes[])(Plan *) = {
    mark_live,         /* which nodes matter */
    simplify_slots,    /* loop state that need not be filled, or carried */
    mark_live,         /* which still matter */
    choose_stored,     /* which tensors go to memory */
    make_steps,        /* a kernel for each of those, and a step for each scalar */
    connect_steps,     /* what must come before what */
    schedule_steps,    /* a first order, which the next two passes keep valid */
    order_overwrites,  /* readers before writers, so that updates can be in place */
    fuse_steps,        /* kernels into one another, and into routines */
    schedule_steps,    /* the final order */
    nest_loops,        /* each kernel's loops and vectors */
    plan_threads,      /* which kernels share the cores */
    place_totals,      /* where reductions accumulate */
    share_storage,     /* which tensors share memory, and so which copies vanish */
    mark_additions,    /* which products go straight into a total */
    parallelize_loops, /* which loops share the cores by their trips */
    band_loops,        /* and which by their rows */
    mark_uncached,     /* which stores go past the caches */
    pack_memory,       /* offsets */
};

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
    StepfuseKnownOutput known = {.rank = output->shape.rank}, unknown = {.rank = -1};
    int64_t count = static_size(&output->shape);
    bool is_short = known.rank <= 1 && count >= 0 && count <= SF_MAX_RANK;
    if (!is_short || !dtype_in(output->dtype, SIGNED) || (count && !is_listed(output)))
        return unknown;
    for (; known.count < count; known.count++) {
        const Node *element = scalar_at(output, known.count);
        if (!is_constant(element))
            return unknown;
        known.values[known.count] = element->number;
    }
    return known;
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
    Plan plan = {.program = program_new(context, options), .context = context};
    lower_graph(plan.program, read_graph(context, text, length));
    describe_outputs(plan.program, result);
    verify_program(plan.program);
    for (size_t i = 0; i < sizeof passes / sizeof *passes; i++)
        passes[i](&plan);
    emit_program(&plan, result);

    StepfuseSeed *seeds = NEW(context, StepfuseSeed, plan.program->seeds.count);
    FOR_EACH (StepfuseSeed, seed, plan.program->seeds)
        seeds[seed_index] = *seed;
    result->seeds = seeds;
    result->seed_count = plan.program->seeds.count;
    result->ir_text = print_program(plan.program, &plan.live);
    result->operation_count = plan.operation_count;
    result->byte_count = plan.byte_count;
    result->huge_product_operations = plan.huge_product_operations;
}

static void compile_or_decline(Compilation *compilation, const char *text, size_t length,
                               const StepfuseOptions *options)
{
    Context *context = &compilation->context;
    context->origin = context->entry_origin = -1;
    if (setjmp(context->escape) == 0)
        compile(compilation, text, length, options);
    else
        compilation->result = (StepfuseCompilation){.decline_reason = context->reason,
                                                    .decline_detail = context->detail};
    compilation->result.decline_origin = context->origin;
    compilation->result.decline_entry_origin = context->entry_origin;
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
