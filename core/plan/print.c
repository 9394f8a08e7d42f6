/* The plan as text. Values have the numbers that they have in the IR's text. */
#include "plan/plan.h"

static void print_sequence(Text *text, Plan *plan, const Sequence *sequence);

/* A scratch offset counts from the start of the frame of the loop or branch that owns the memory.
 */
static void print_tensor(Text *text, Plan *plan, Node *tensor)
{
    static const char *const kinds[] = {
        [STORAGE_SCRATCH] = "scratch+", [STORAGE_BUFFER] = "buffer",     [STORAGE_INPUT] = "input",
        [STORAGE_OUTPUT] = "output",    [STORAGE_CONSTANT] = "constant",
    };
    const Storage *storage = storage_of(plan, tensor);
    append(text, " %%%d@%s%lld", tensor->id, kinds[storage->kind], (long long)storage->number);
}

static void print_memory(Text *text, Plan *plan, const Step *step)
{
    List read = {0};
    FOR_EACH (Read, each, step->reads)
        if (each->tensor->note->step != step && list_find(&read, each->tensor) < 0)
            list_push(plan->context, &read, each->tensor);
    append(text, "%s", read.count ? " reads" : "");
    FOR_EACH (Node, tensor, read)
        print_tensor(text, plan, tensor);
    append(text, "%s", step->defines.count ? " writes" : "");
    FOR_EACH (Node, tensor, step->defines)
        print_tensor(text, plan, tensor);
}

static void print_kernel(Text *text, const Kernel *kernel)
{
    append(text, "[");
    print_values(text, kernel->domain.extents, kernel->domain.rank);
    append(text, "] lanes=%d", kernel->lanes);
    if (kernel->interleave_count > 1)
        append(text, " interleave=%d", kernel->interleave_count);
    if (kernel->share_count > 1)
        append(text, " threads=%d", kernel->share_count);
    if (kernel->share_count > 1 && kernel->split_level)
        append(text, " split=%d", kernel->split_level);
    FOR_EACH (Store, store, kernel->stores)
        if (store->is_reduction)
            append(text, " reduces=%s%s", op_info[store->combiner].name,
                   store->held_count ? ",in_locals" : "");
}

/* A tensor that the routine reads where it lies is followed by its strides. */
static void print_call(Text *text, const Step *step)
{
#define AS_ROUTINE_NAME(constant, name, flags) #name,
    static const char *const names[] = {ROUTINES(AS_ROUTINE_NAME)};
    append(text, "call %s(", names[step->call->number]);
    FOR_EACH (Operand, operand, step->operands) {
        append(text, "%s", operand_index ? ", " : "");
        print_value(text, operand->load ? operand->load->inputs[LOAD_TENSOR] : operand->scalar);
        if (operand->load && routine_flags(step->call) & ROUTINE_STRIDED) {
            append(text, "[");
            print_values(text, operand->strides, operand->rank);
            append(text, "]");
        }
    }
    append(text, ")%s%s", step->only_adds ? " accumulates" : "", step->kernel ? " epilogue " : "");
}

static void print_control(Text *text, const Step *step)
{
    append(text, "%s %%%d", step->node->op == OP_LOOP ? "loop" : "branch", step->node->id);
    if (step->is_parallel)
        append(text, " parallel teams=%d", step->share_count);
    if (step->partitions)
        append(text, " partitions=%d private_copies=%d", step->partitions->count,
               step->partitions->private_copies.count);
}

static void print_step(Text *text, Plan *plan, const Step *step)
{
    append(text, "%*s", 2 * step->sequence->block->depth, "");
    switch (step->kind) {
    case STEP_SCALAR: append(text, "scalar %%%d", step->node->id); break;
    case STEP_CHECK: append(text, "check \"%s\"", step->node->message); break;
    case STEP_STREAM: append(text, "advance stream %lld", (long long)step->node->number); break;
    case STEP_DECLARE: append(text, "allocate"); break;
    case STEP_CONTROL: print_control(text, step); break;
    case STEP_COMMIT: append(text, "commit\n"); return;
    case STEP_COMPUTE:
        if (step->call)
            print_call(text, step);
        else
            append(text, step->moved ? "copy " : "kernel ");
        if (step->kernel)
            print_kernel(text, step->kernel);
    }
    print_memory(text, plan, step);
    append(text, "\n");
    for (int i = 0; step->kind == STEP_CONTROL && i < step->node->bodies.count; i++) {
        if (i)
            append(text, "%*selse\n", 2 * step->sequence->block->depth, "");
        print_sequence(text, plan, ((Block *)step->node->bodies.items[i])->sequence);
    }
}

static void print_sequence(Text *text, Plan *plan, const Sequence *sequence)
{
    FOR_EACH (Step, step, sequence->steps)
        if (!step->is_gone)
            print_step(text, plan, step);
}

const char *print_plan(Plan *plan)
{
    Text text = {.context = plan->context};
    append(&text, "program threads=%d scratch_bytes=%lld buffers=%lld functions=%d\n",
           plan->program->options.thread_count, (long long)plan->frame_bytes,
           (long long)plan->buffer_count, plan->function_count);
    print_sequence(&text, plan, plan->program->root->sequence);
    return text_string(&text);
}
