/* Prints loops and branches. Each is a function with a frame of its own, which returns a status. */
#include "emit/scope.h"

#define FRAME_PARAMETERS                                                                           \
    "const sf_run *run, char *scratch, sf_buffer *buffers, sf_argument *arguments"

static bool is_live_scalar(Node *node)
{
    return note_of(node)->is_live && !node->shape.rank;
}

/* Hands back the step's scalar results, from the values that stand for them. */
static void print_return(Scope *scope, const Step *step, const List *values)
{
    int next = 0;
    FOR_EACH (Node, result, step->node->results)
        if (is_live_scalar(result))
            line(scope, "arguments[%d].%s = %s;", next++, argument_field(result->dtype),
                 scalar_text(scope, node_at(values, result_index)));
    line(scope, "return SF_OK;");
}

static void print_branch(Scope *scope, const Step *step)
{
    const char *selector = scalar_text(scope, step->node->inputs[0]);
    FOR_EACH (Block, body, step->node->bodies) {
        if (body_index + 1 < step->node->bodies.count)
            line(scope, "if (%s == %d) {", selector, body_index);
        print_sequence(scope, body->sequence);
        print_return(scope, step, &body->yields);
        if (body_index + 1 < step->node->bodies.count)
            line(scope, "}");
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
                 scalar_text(scope, node_at(&body->yields, 1 + parameter_index)));
    FOR_EACH (Node, parameter, body->parameters)
        if (is_live_scalar(parameter))
            line(scope, "%s = next%d;", scalar_text(scope, parameter), parameter_index);
    line(scope, "}");
    print_return(scope, step, &body->parameters);
}

static const char *counter_text(Scope *scope, const Step *step, Node *counter, const char *trip)
{
    return formatted(scope->context, "%s + %s * %s",
                     scalar_text(scope, step->node->inputs[1 + counter->number]), trip,
                     literal(counter_step(counter)));
}

static void print_some_trips(Scope *scope, const Step *step)
{
    line(scope, "for (sf_int64 trip = first; trip < end; trip++) {");
    FOR_EACH (Node, counter, step->parallel->counters) {
        const char *value = counter_text(scope, step, counter, "trip");
        line(scope, "const %s %s = %s;", c_type(counter->dtype), declare(scope, counter), value);
    }
    print_sequence(scope, ((Block *)step->node->bodies.items[0])->sequence);
    line(scope, "}");
    line(scope, "return SF_OK;");
}

static void print_parallel_call(Scope *scope, const Step *step, const char *name)
{
    line(scope, "sf_int64 trips = %s ? __INT64_MAX__ : 0;",
         scalar_text(scope, step->node->inputs[0]));
    FOR_EACH (Node, bound, step->parallel->bounds) {
        const char *limit = scalar_text(scope, bound->inputs[1]);
        Node *first = step->node->inputs[1 + bound->inputs[0]->inputs[0]->number];
        line(scope, "trips = SF_MINIMUM(trips, SF_MAXIMUM(1, ((sf_int64)%s - %s)));", limit,
             scalar_text(scope, first));
    }
    line(scope,
         "const int status = sf_share_trips(run, (sf_trips){%s, scratch + %lld, %lld, buffers + "
         "%lld, "
         "%lld, values, trips});",
         name, (long long)step->frame_offset, (long long)step->frame_bytes,
         (long long)step->first_buffer, (long long)step->buffer_count);
}

static const char *result_text(Scope *scope, const Step *step, const Node *result, int position)
{
    if (!step->parallel)
        return formatted(scope->context, "values[%d].%s", position, argument_field(result->dtype));
    const Block *body = step->node->bodies.items[0];
    return counter_text(scope, step, node_at(&body->parameters, result->number), "trips");
}

void print_control(Scope *scope, const Step *step)
{
    Scope *inner = scope_new(scope->emitter);
    List results = {0};
    FOR_EACH (Node, result, step->node->results)
        if (is_live_scalar(result))
            list_push(scope->context, &results, result);
    inner->result_count = results.count;
    (step->parallel              ? print_some_trips
     : step->node->op == OP_LOOP ? print_loop
                                 : print_branch)(inner, step);
    const char *name = finish_function(
        inner, "int",
        step->parallel ? FRAME_PARAMETERS ", sf_int64 first, sf_int64 end" : FRAME_PARAMETERS,
        false);

    FOR_EACH (Node, result, results)
        line(scope, "%s %s;", c_type(result->dtype), declare(scope, result));
    line(scope, "{");
    print_arguments(scope, inner);
    if (step->parallel)
        print_parallel_call(scope, step, name);
    else
        line(scope, "const int status = %s(run, scratch + %lld, buffers + %lld, values);", name,
             (long long)step->frame_offset, (long long)step->first_buffer);
    if (step->may_fail)
        line(scope, "if (status) return status;");
    FOR_EACH (Node, result, results) {
        const char *value = result_text(scope, step, result, result_index);
        line(scope, "%s = %s;", scalar_text(scope, result), value);
    }
    line(scope, "}");
}
