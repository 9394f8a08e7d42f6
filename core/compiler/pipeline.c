/* Every pass of the compiler, in order. */
#include "compiler/pipeline.h"

#include "frontend/lower.h"
#include "opt/loop_sums.h"

/* On the IR of each loop, as soon as the front end has lowered its body. */
static const LoopPass loop_passes[] = {
    stack_loop_sums, /* a small matmul summed over iterations becomes one large matmul afterwards */
    privatize_loop_sums, /* failing that, each worker sums its own rows of the batch */
    NULL,
};

/* On the plan of the whole program. */
static void (*const passes[])(Plan *) = {
    mark_live,           /* which nodes matter */
    simplify_carried,    /* loop state that need not be filled, or carried */
    mark_live,           /* which still matter */
    choose_materialized, /* which tensors go to memory */
    make_steps,          /* a kernel for each of those, and a step for each scalar */
    connect_steps,       /* what must come before what */
    schedule_steps,      /* a first order, which the next two passes keep valid */
    order_overwrites,    /* readers before writers, so that updates can be in place */
    fuse_steps,          /* kernels into one another, and into routines */
    schedule_steps,      /* the final order */
    nest_loops,          /* each kernel's loops and vectors */
    plan_threads,        /* which kernels share the cores */
    place_totals,        /* where reductions accumulate */
    share_storage,       /* which tensors share memory, and so which copies vanish */
    mark_additions,      /* which products go straight into a total */
    parallelize_loops,   /* which loops share the cores by their iterations */
    partition_batches,   /* and which by their rows */
    pack_memory,         /* offsets */
};

Plan *plan_graph(Context *context, const char *text, size_t length, const StepfuseOptions *options)
{
    Plan *plan = NEW(context, Plan, 1);
    *plan = (Plan){.program = program_new(context, options), .context = context};
    lower_graph(plan->program, read_graph(context, text, length), loop_passes);
    verify_program(plan->program);
    for (size_t i = 0; i < sizeof passes / sizeof *passes; i++)
        passes[i](plan);
    if (options->verifies_plan)
        verify_plan(plan);
    return plan;
}
