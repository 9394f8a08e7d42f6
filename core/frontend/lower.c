/* Runs a graph symbolically: calls are inlined, and each op's rule builds its IR. */
#include "frontend/lower.h"

#include <string.h>

#include "frontend/call_outs.h"
#include "frontend/edges.h"
#include "frontend/encodings.h"
#include "frontend/rewrites/xla.h"

enum { CALL_DEPTH_LIMIT = 128, STREAM_LIMIT = 100000 };
static const int64_t LOWERED_LIMIT = 3000000;

static const GraphFunction *function_at(const Graph *graph, int64_t number)
{
    return graph->functions.items[number];
}

/* The streams of the node's callees, up to the one numbered `index` in the attribute `last`. */
static int64_t streams_before(const Graph *graph, const GraphNode *node, const Attribute *last,
                              int index)
{
    int64_t count = 0;
    for (const Attribute *at = node->attributes; at < node->attributes + node->attribute_count;
         at++)
        for (int i = 0; at->kind == ATTRIBUTE_FUNCTIONS && i < at->count; i++) {
            if (at == last && i == index)
                return count;
            count += function_at(graph, at->numbers[i])->stream_count;
        }
    return count;
}

/* TensorFlow inlines calls, so each call op has streams of its own. They are numbered by the
 * graph's structure alone, and so are the same in every specialization. */
static void number_streams(Context *context, Graph *graph)
{
    FOR_EACH (GraphFunction, function, graph->functions)
        FOR_EACH (GraphNode, node, function->nodes) {
            int64_t count = streams_before(graph, node, NULL, 0);
            /* Under XLA only unseeded draws are taken, and any stream serves those. */
            if (count && find_attribute(node, "_noinline", ATTRIBUTE_INTS) &&
                !find_attribute(node, "_xla", ATTRIBUTE_INTS))
                decline(context, DECLINE_ATTRIBUTE,
                        "calls that are not inlined share their streams");
            count += node->rule && node->rule->has_stream;
            if (count + function->stream_count > STREAM_LIMIT)
                decline(context, DECLINE_TOO_LARGE, "over %d random ops", STREAM_LIMIT);
            node->first_stream = function->stream_count;
            function->stream_count += (int)count;
        }
}

static void collect_seeds(Program *program, const Graph *graph, const GraphFunction *function,
                          int depth)
{
    if (depth > CALL_DEPTH_LIMIT)
        decline(program->context, DECLINE_TOO_DEEP, "calls nest over %d deep", CALL_DEPTH_LIMIT);
    FOR_EACH (GraphNode, node, function->nodes) {
        if (node->rule && node->rule->has_stream) {
            TfOp tf_op = {.node = node};
            StepfuseSeed *seed = NEW(program->context, StepfuseSeed, 1);
            *seed =
                (StepfuseSeed){int_attribute(&tf_op, "seed", 0), int_attribute(&tf_op, "seed2", 0)};
            list_push(program->context, &program->seeds, seed);
        }
        for (Attribute *at = node->attributes; at < node->attributes + node->attribute_count; at++)
            for (int i = 0; at->kind == ATTRIBUTE_FUNCTIONS && i < at->count; i++)
                if (function_at(graph, at->numbers[i])->stream_count)
                    collect_seeds(program, graph, function_at(graph, at->numbers[i]), depth + 1);
    }
}

static Value *referenced(Context *context, Value ***outputs, Reference reference)
{
    Value *value = outputs[reference.node][reference.output];
    if (!value)
        decline(context, DECLINE_VALUE, "a result that we do not compute is used");
    return value;
}

static bool folds(const TfOp *tf_op)
{
    const GraphNode *node = tf_op->node;
    bool has_only_constants = node->input_count && !(node->rule && node->rule->has_stream);
    for (int i = 0; i < node->input_count; i++)
        has_only_constants &= is_folded(tf_op->inputs[i]);
    return has_only_constants || IS_ONE_OF(node, "Const") || reads_known_shape(node);
}

static const Rule *rule_under_xla(const GraphNode *node)
{
    const Rule *const tables[] = {xla_algebra_rules, xla_kernel_rules, xla_random_rules};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const Rule *rule = tables[i]; rule->op; rule++)
            if (IS_ONE_OF(node, rule->op))
                return rule;
    return node->rule;
}

static void lower_by_rule(TfOp *tf_op)
{
    const GraphNode *node = tf_op->node;
    if (!node->rule)
        decline(tf_op->context, DECLINE_OP, "%s", node->op);
    const Rule *rule = tf_op->program->options.uses_xla ? rule_under_xla(node) : node->rule;
    if (tf_op->program->options.uses_xla && rule->has_stream && has_seed(tf_op))
        decline(tf_op->context, DECLINE_XLA_RANDOM, "XLA keeps its own state for %s", node->op);
    tf_op->variant = rule->variant;
    if (find_attribute(node, "_dtypes", ATTRIBUTE_INTS))
        lower_encoded(tf_op, rule);
    else
        rule->lower(tf_op);
}

/* Returns false if the rule declines. The context then holds the reason. */
static bool try_rule(TfOp *tf_op)
{
    Context *const context = tf_op->context;
    Block *const block = tf_op->program->current;
    jmp_buf outer;
    memcpy(outer, context->escape, sizeof outer);
    volatile bool is_lowered = false;
    if (setjmp(context->escape) == 0) {
        lower_by_rule(tf_op);
        is_lowered = true;
    }
    memcpy(context->escape, outer, sizeof outer);
    tf_op->program->current = block;
    tf_op->program->rounding = OP_NONE;
    return is_lowered;
}

/* Whether such a decline says only that we lack this form of the op. */
static bool is_about_form(Reason cause)
{
    return cause == DECLINE_OP || cause == DECLINE_DTYPE || cause == DECLINE_ATTRIBUTE ||
           cause == DECLINE_NOT_CONSTANT || cause == DECLINE_TOO_LARGE;
}

static bool calls_functions(const GraphNode *node)
{
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].kind == ATTRIBUTE_FUNCTIONS)
            return true;
    return false;
}

static void lower_node(TfOp *tf_op, Value ***outputs)
{
    const GraphNode *node = tf_op->node;
    Context *context = tf_op->context;
    context->origin = node->origin;
    if (++tf_op->lowering->lowered_count > LOWERED_LIMIT)
        decline(context, DECLINE_TOO_LARGE, "the graph, with its calls inlined, is too large");
    if (tf_op->lowering->lowered_count == tf_op->program->options.most_lowered)
        decline(context, DECLINE_OVER_BUDGET, "lowering takes more work than was allowed");
    tf_op->inputs = NEW(context, Value *, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        tf_op->inputs[i] = referenced(context, outputs, node->inputs[i]);
    tf_op->outputs = NEW(context, Value *, node->output_count);
    tf_op->is_folded = folds(tf_op);
    if (calls_functions(node))
        lower_by_rule(tf_op);
    else if (!try_rule(tf_op) && !(is_about_form(context->cause) && lower_call_out(tf_op)))
        longjmp(context->escape, 1);
}

static List lower_function(Lowering *lowering, Invocation *invocation, const List *arguments,
                           int first_stream)
{
    const GraphFunction *function = invocation->function;
    Context *context = lowering->program->context;
    int caller_origin = context->origin;
    if (++lowering->call_depth > CALL_DEPTH_LIMIT)
        decline(context, DECLINE_TOO_DEEP, "calls nest over %d deep", CALL_DEPTH_LIMIT);
    Value ***outputs = NEW(context, Value **, function->nodes.count);
    FOR_EACH (GraphNode, node, function->nodes) {
        TfOp tf_op = {.lowering = lowering,
                      .program = lowering->program,
                      .context = context,
                      .invocation = invocation,
                      .node = node,
                      .node_number = node_index,
                      .stream = first_stream + node->first_stream,
                      .arguments = arguments};
        lower_node(&tf_op, outputs);
        outputs[node_index] = tf_op.outputs;
    }
    List results = {0};
    for (int i = 0; i < function->result_count; i++)
        list_push(context, &results, referenced(context, outputs, function->results[i]));
    lowering->call_depth--;
    context->origin = caller_origin;
    return results;
}

static List without_origins(Context *context, const List *values)
{
    List plain = {0};
    FOR_EACH (Value, value, *values)
        list_push(context, &plain, value->origin ? tensor_value(value->node) : value);
    return plain;
}

/* Rewrites reach through a call that is inlined, as XLA's own all are, but into no branch or loop.
 */
List lower_callee(const TfOp *tf_op, const char *name, int index, const List *arguments)
{
    const Graph *graph = tf_op->lowering->graph;
    const Attribute *callees = attribute(tf_op, name, ATTRIBUTE_FUNCTIONS);
    if (index >= callees->count)
        decline(tf_op->context, DECLINE_MALFORMED, "%s names no function", name);
    bool is_called_eagerly = tf_op->lowering->call_depth == tf_op->lowering->eager_depth;
    Invocation *callee =
        invocation_new(tf_op->context, graph, function_at(graph, callees->numbers[index]),
                       is_called_eagerly ? NULL : tf_op->invocation, tf_op->node_number);
    int stream = tf_op->stream + (int)streams_before(graph, tf_op->node, callees, index);
    bool is_inside_xla = tf_op->lowering->xla_depth < tf_op->lowering->call_depth &&
                         tf_op->program->options.uses_xla && !strcmp(name, "f");
    if (is_inside_xla || (is_inlined(tf_op->node) && !is_called_eagerly))
        return lower_function(tf_op->lowering, callee, arguments, stream);
    List given = without_origins(tf_op->context, arguments);
    List results = lower_function(tf_op->lowering, callee, &given, stream);
    return without_origins(tf_op->context, &results);
}

void lower_graph(Program *program, Graph *graph, const LoopPass *loop_passes)
{
    Context *context = program->context;
    const GraphFunction *entry = function_at(graph, graph->functions.count - 1);
    attach_rules(context, graph);
    number_streams(context, graph);
    collect_seeds(program, graph, entry, 0);
    Lowering lowering = {.program = program, .graph = graph, .loop_passes = loop_passes};
    declare_inputs(&lowering);
    List results =
        lower_function(&lowering, invocation_new(context, graph, entry, NULL, 0), &(List){0}, 0);
    declare_outputs(&lowering, entry, &results);
}
