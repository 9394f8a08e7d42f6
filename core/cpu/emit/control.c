/* Prints loops and branches. Each is a function with a frame of its own, which returns a status. */
#include "cpu/emit/scope.h"

#define FRAME_PARAMETERS                                                                           \
    "const sf_run *run, char *scratch, sf_buffer *buffers, sf_argument *arguments"

enum { LONGEST_INLINED_BYTES = 4000 };

static bool is_live_scalar(Node *node)
{
    return note_of(node)->is_live && !node->shape.rank;
}

/* Hands back the step's scalar results, from the values that stand for them. */
static void print_results(Scope *scope, const Step *step, const List *values)
{
    int next = 0;
    FOR_EACH (Node, result, step->node->results)
        if (is_live_scalar(result))
            line(scope, "arguments[%d].%s = %s;", next++, argument_field(result->dtype),
                 scalar_text(scope, node_at(values, result_index)));
}

static void print_branch(Scope *scope, const Step *step)
{
    const char *selector = scalar_text(scope, step->node->inputs[0]);
    FOR_EACH (Block, body, step->node->bodies) {
        if (body_index + 1 < step->node->bodies.count)
            line(scope, "if (%s == %d) {", selector, body_index);
        print_sequence(scope, body->sequence);
        print_results(scope, step, &body->yields);
        if (body_index + 1 < step->node->bodies.count) {
            line(scope, "return SF_OK;");
            line(scope, "}");
        }
    }
}

static void print_loop(Scope *scope, const Step *step)
{
    const Block *body = step->node->bodies.items[0];
    FOR_EACH (Node, parameter, body->parameters)
        if (is_live_scalar(parameter)) {
            const char *first = scalar_text(scope, step->node->inputs[1 + parameter_index]);
            line(scope, "%s %s = %s;", c_type(parameter->dtype), declare(scope, parameter), first);
        }
    line(scope, "for (int goes_on = %s; goes_on;) {", scalar_text(scope, step->node->inputs[0]));
    print_sequence(scope, body->sequence);
    line(scope, "goes_on = %s;", scalar_text(scope, node_at(&body->yields, 0)));
    FOR_EACH (Node, parameter, body->parameters)
        if (is_live_scalar(parameter))
            line(scope, "const %s next%d = %s;", c_type(parameter->dtype), parameter_index,
                 scalar_text(scope, next_value(parameter)));
    FOR_EACH (Node, parameter, body->parameters)
        if (is_live_scalar(parameter))
            line(scope, "%s = next%d;", scalar_text(scope, parameter), parameter_index);
    line(scope, "}");
}

static void move_private_copies(Scope *scope, const Partitions *partitions, bool is_start)
{
    scope->privatized = NULL;
    FOR_EACH (PrivateCopy, copy, partitions->private_copies) {
        long long bytes = copy->bytes;
        const char *own =
                       formatted(scope->context, "scratch + %lld", (long long)copy->frame_offset),
                   *shared = formatted(scope->context, "%s + %s * %lld",
                                       storage_text(scope, copy->storage),
                                       scalar_text(scope, partitions->number), bytes);
        line(scope, "__builtin_memcpy(%s, %s, %lld);", is_start ? own : shared,
             is_start ? shared : own, bytes);
    }
    scope->privatized = is_start ? partitions : NULL;
}

/* Every partition comes to the same scalars, so the first hands them back. */
static void print_some_partitions(Scope *scope, const Step *step)
{
    const char *partition = declare(scope, step->partitions->number);
    line(scope, "/* partitions */");
    line(scope, "for (sf_int64 %s = first; %s < end; %s++) {", partition, partition, partition);
    move_private_copies(scope, step->partitions, true);
    print_loop(scope, step);
    move_private_copies(scope, step->partitions, false);
    line(scope, "if (%s == 0) {", partition);
    print_results(scope, step, &((Block *)step->node->bodies.items[0])->parameters);
    line(scope, "}");
    line(scope, "}");
}

/* Such a loop's scalars all count, and their last values are worked out without it. */
static void print_some_iterations(Scope *scope, const Step *step)
{
    const Block *body = step->node->bodies.items[0];
    line(scope, "for (sf_int64 iteration = first; iteration < end; iteration++) {");
    FOR_EACH (Node, counter, body->parameters)
        if (is_live_scalar(counter)) {
            const char *first = scalar_text(scope, step->node->inputs[1 + counter_index]);
            line(scope, "const %s %s = %s + iteration * %s;", c_type(counter->dtype),
                 declare(scope, counter), first, literal(counter_step(counter)));
        }
    print_sequence(scope, body->sequence);
    line(scope, "}");
}

static const char *print_function(Scope *caller, Scope *inner, const Step *step)
{
    bool has_range = step->partitions || step->is_parallel || step->cut;
    if (has_range) {
        (step->partitions ? print_some_partitions : print_some_iterations)(inner, step);
    } else if (step->node->op == OP_LOOP) {
        print_loop(inner, step);
        print_results(inner, step, &((Block *)step->node->bodies.items[0])->parameters);
    } else {
        print_branch(inner, step);
    }
    line(inner, "return SF_OK;");
    bool is_apart = !step->sequence->owner || inner->body.length > LONGEST_INLINED_BYTES;
    return finish_function(
        caller, inner, "int",
        has_range ? FRAME_PARAMETERS ", sf_int64 first, sf_int64 end" : FRAME_PARAMETERS, is_apart);
}

/* The last arguments of a loop whose iterations are cut into partitions. */
static const char *partition_of_iterations(Scope *scope, const Step *step)
{
    long long length = step->node->iterations->number / step->cut->count;
    const char *partition = scalar_text(scope, step->cut->number);
    return formatted(scope->context, ", %s * %lld, (%s + 1) * %lld", partition, length, partition,
                     length);
}

static const char *call_text(Scope *scope, const Step *step, const char *name)
{
    long long offset = step->frame_offset, first_buffer = step->first_buffer;
    if (!step->is_parallel && !step->partitions)
        return formatted(scope->context, "%s(run, scratch + %lld, buffers + %lld, values%s)", name,
                         offset, first_buffer,
                         step->cut ? partition_of_iterations(scope, step) : "");
    return formatted(
        scope->context,
        "sf_share_iterations(run, (sf_iterations){%s, scratch + %lld, %lld, buffers + %lld, "
        "%lld, values, %s, %d})",
        name, offset, (long long)step->frame_bytes, first_buffer, (long long)step->buffer_count,
        step->partitions ? formatted(scope->context, "%d", step->partitions->count)
                         : scalar_text(scope, step->node->iterations),
        step->partitions ? step->partitions->count : step->share_count);
}

void print_control(Scope *scope, const Step *step)
{
    Scope *inner = scope_new(scope->emitter);
    List results = {0};
    FOR_EACH (Node, result, step->node->results)
        if (is_live_scalar(result))
            list_push(scope->context, &results, result);
    inner->result_count = results.count;
    const char *name = print_function(scope, inner, step);

    FOR_EACH (Node, result, results)
        line(scope, "%s %s;", c_type(result->dtype), declare(scope, result));
    line(scope, "{");
    print_arguments(scope, inner);
    line(scope, "const int status = %s;", call_text(scope, step, name));
    if (step->may_fail)
        line(scope, "if (status) return status;");
    FOR_EACH (Node, result, results)
        line(scope, "%s = values[%d].%s;", scalar_text(scope, result), result_index,
             argument_field(result->dtype));
    line(scope, "}");
}
