/* Prints a sequence, step by step. */
#include "cpu/emit/scope.h"

static void print_scalar(Scope *scope, Node *node)
{
    const char *operands[SF_MAX_RANK], *text;
    for (int i = 0; i < op_info[node->op].arity; i++)
        operands[i] = scalar_text(scope, node->inputs[i]);
    if (node->note->alias)
        text = scalar_text(scope, node->note->alias);
    else if (node->op == OP_EXTENT)
        text = formatted(scope->context, "run->extents[%lld]", (long long)node->number);
    else if (node->op == OP_LOAD)
        text = formatted(scope->context, "*%s",
                         address_text(scope, node->inputs[LOAD_TENSOR], node->inputs[LOAD_OFFSET]));
    else
        text = spell_scalar(node, operands);
    line(scope, "const %s %s = %s;", c_type(node->dtype), declare(scope, node), text);
}

static void print_check(Scope *scope, Node *node)
{
    line(scope, "if (__builtin_expect(!%s, 0)) return SF_CHECK_FAILED;",
         scalar_text(scope, node->inputs[0]));
}

static void print_stream(Scope *scope, Node *node)
{
    const char *stream = formatted(scope->context, "run->streams[%lld]", (long long)node->number);
    const char *blocks = scalar_text(scope, node->inputs[0]);
    line(scope, "const sf_uint64 %s = %s.key;", declare(scope, node_at(&node->results, 0)), stream);
    line(scope, "const sf_uint64 %s = __atomic_fetch_add(&%s.position, %s, __ATOMIC_RELAXED);",
         declare(scope, node_at(&node->results, 1)), stream, blocks);
    line(scope, "const sf_uint64 %s = %s.counter_high;", declare(scope, node_at(&node->results, 2)),
         stream);
}

void print_output_allocation(Scope *scope, int64_t number)
{
    const Shape *shape = &node_at(&scope->emitter->plan->program->root->yields, number)->shape;
    Text extents = {.context = scope->context};
    for (int axis = 0; axis < shape->rank; axis++)
        append(&extents, "%s, ", scalar_text(scope, shape->extents[axis]));
    line(scope, "char *const output%lld = run->allocate_output(run, %lld, (sf_int64[]){%s0});",
         (long long)number, (long long)number, text_string(&extents));
    line(scope, "if (!output%lld) return SF_OUT_OF_MEMORY;", (long long)number);
}

static void print_allocation(Scope *scope, Node *tensor)
{
    Storage *storage = storage_of(scope->emitter->plan, tensor);
    if (storage->kind == STORAGE_OUTPUT) {
        print_output_allocation(scope, storage->number);
        return;
    }
    long long known = dtype_info[tensor->dtype].bytes;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        known *= is_constant(tensor->shape.extents[axis]) ? tensor->shape.extents[axis]->number : 1;
    const char *bytes = formatted(scope->context, "%lld", known);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!is_constant(tensor->shape.extents[axis]))
            bytes = formatted(scope->context, "sf_times(%s, %s)", bytes,
                              scalar_text(scope, tensor->shape.extents[axis]));
    line(scope, "if (!sf_reserve(run, %s, %s)) return SF_OUT_OF_MEMORY;",
         buffer_text(scope, storage), bytes);
}

static void print_step(Scope *scope, const Step *step)
{
    FOR_EACH (Node, tensor, step->defines)
        if (step->kind != STEP_CONTROL && tensor->op != OP_UPDATE && tensor->op != OP_SCATTER &&
            needs_allocation(scope->emitter->plan, tensor))
            print_allocation(scope, tensor);
    switch (step->kind) {
    case STEP_SCALAR: print_scalar(scope, step->node); break;
    case STEP_CHECK: print_check(scope, step->node); break;
    case STEP_STREAM: print_stream(scope, step->node); break;
    case STEP_COMPUTE: print_compute(scope, step); break;
    case STEP_CONTROL: print_control(scope, step); break;
    case STEP_DECLARE:
    case STEP_COMMIT: break;
    }
}

void print_sequence(Scope *scope, Sequence *sequence)
{
    sequence->scope = scope;
    FOR_EACH (Step, step, sequence->steps)
        if (!step->is_gone)
            print_step(scope, step);
}
