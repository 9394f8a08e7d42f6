/* The plan's verifier accepts what the passes make, and refuses each kind of damage to that. */
#include <string.h>

#include "compiler/pipeline.h"
#include "tests/expect.h"

#define INPUT(index) "node _Input 0 1 0 1 index ints 1 " #index "\n"
#define ARGUMENT(index) "node _Argument 0 1 0 1 index ints 1 " #index "\n"
#define INTEGER(hex) "node Const 0 1 0 1 value tensor 3 0 x" hex "\n"
#define SQUARE "input tensor 1 2 64 64\n"

/* clang-format off */
static const char three_matmuls[] =
    SQUARE "function\n" INPUT(0)
    "node MatMul 1 1 2 0:0 0:0 0\n"
    "node MatMul 2 1 2 1:0 1:0 0\n"
    "node MatMul 3 1 2 1:0 2:0 0\n"
    "return 1 3:0\n";
static const char one_sum[] =
    SQUARE "function\n" INPUT(0) "node L2Loss 1 1 1 0:0 0\nreturn 1 1:0\n";
/* for _ in range(9): x = tanh(transpose(x) @ x) */
static const char mixing_loop[] =
    SQUARE
    "function\n" ARGUMENT(0) ARGUMENT(1) INTEGER("09000000")
    "node Less 1 1 2 0:0 2:0 0\nreturn 1 3:0\n"
    "function\n" ARGUMENT(0) ARGUMENT(1) INTEGER("01000000")
    "node AddV2 2 1 2 0:0 2:0 0\n"
    "node MatMul 3 1 2 1:0 1:0 1 transpose_a ints 1 1\n"
    "node Tanh 4 1 1 4:0 0\nreturn 2 3:0 5:0\n"
    "function\n" INPUT(0) INTEGER("00000000")
    "node While 5 2 2 1:0 0:0 2 cond functions 1 0 body functions 1 1\nreturn 1 2:1\n";
/* clang-format on */

static void overlap_scratch(Plan *plan)
{
    FOR_EACH (Storage, storage, plan->storages)
        if (storage->kind == STORAGE_SCRATCH)
            storage->number = 0;
}

static void join_scratch(Plan *plan)
{
    Storage *first = NULL;
    FOR_EACH (Storage, storage, plan->storages)
        if (storage->kind == STORAGE_SCRATCH && !storage->joined) {
            storage->joined = first;
            first = first ? first : storage;
        }
}

static void share_kernels(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        if (step->kernel && step->kernel->level_count)
            step->kernel->share_count = 2;
}

static void parallelize_all(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        step->is_parallel = step->kind == STEP_CONTROL;
}

static void partition_all(Plan *plan)
{
    static Partitions partitions = {.count = 2};
    FOR_EACH_STEP (step, plan)
        step->partitions = step->kind == STEP_CONTROL ? &partitions : NULL;
}

static void damage_and_verify(Context *context, const char *text, void (*damage)(Plan *))
{
    StepfuseOptions options = {.vector_bytes = 32, .thread_count = 2, .verifies_plan = 1};
    Plan *plan = plan_graph(context, text, strlen(text), &options);
    failures--; /* The sound plan has passed. */
    damage(plan);
    verify_plan(plan);
}

static bool is_refused(const char *text, void (*damage)(Plan *), const char *fault)
{
    static Context context;
    context = (Context){0};
    failures++;
    if (setjmp(context.escape) == 0)
        damage_and_verify(&context, text, damage);
    bool matches = context.reason && strstr(context.detail, fault);
    context_release(&context);
    return matches;
}

int main(void)
{
    EXPECT(is_refused(three_matmuls, overlap_scratch, "has been overwritten"));
    EXPECT(is_refused(three_matmuls, join_scratch, "overwrit"));
    EXPECT(is_refused(one_sum, share_kernels, "write one element"));
    EXPECT(is_refused(mixing_loop, parallelize_all, "another iteration may write"));
    EXPECT(is_refused(mixing_loop, partition_all, "whole in every partition"));
    return failures > 0;
}
