/* Follows a value through identities, into calls and out of them. */
#include "frontend/rewrites/uses.h"

/* A search that goes further than these takes whatever it has not seen to be used. */
enum { MOST_HANDOVERS = 256, MOST_DEPTH = 128, MOST_VISITS = 200000 };

typedef struct {
    Context *context;
    const Graph *graph;
    int handovers, depth, visits;
    const GraphNode *reader; /* the first found */
} Search;

bool reads_known_shape(const GraphNode *node)
{
    return find_attribute(node, "_known_shape", ATTRIBUTE_INTS);
}

bool is_inlined(const GraphNode *node)
{
    return IS_ONE_OF(node, "PartitionedCall", "StatefulPartitionedCall") &&
           !find_attribute(node, "_noinline", ATTRIBUTE_INTS);
}

static bool is_branch(const GraphNode *node)
{
    return IS_ONE_OF(node, "If", "StatelessIf", "Case", "StatelessCase");
}

static const GraphNode *node_at(const Invocation *invocation, int number)
{
    return invocation->function->nodes.items[number];
}

Invocation *invocation_new(Context *context, const Graph *graph, const GraphFunction *function,
                           Invocation *caller, int call)
{
    const GraphNode *node = caller ? node_at(caller, call) : NULL;
    bool is_pruned =
        node && node->output_count == function->result_count &&
        (is_inlined(node) || is_branch(node) || callee_of(graph, node, "body") == function);
    Invocation *invocation = NEW(context, Invocation, 1);
    *invocation = (Invocation){function, is_pruned ? caller : NULL, call};
    return invocation;
}

/* The text holds a node that nothing reads only for its effects. */
static bool is_node_live(const GraphNode *node, const bool *is_output_live)
{
    for (int i = 0; i < node->output_count; i++)
        if (is_output_live[i])
            return true;
    return (!node->readers.count && !node->is_result) ||
           IS_ONE_OF(node, "StatefulPartitionedCall", "If", "Case", "While");
}

static Invocation *with_liveness(Search *search, Invocation *invocation);

/* Marks the inputs that a callee needs. Its arguments start at the input `first`. */
static void mark_arguments(Search *search, Invocation *callee, bool *is_input_live, int first,
                           int count)
{
    search->depth++;
    with_liveness(search, callee);
    search->depth--;
    FOR_EACH (GraphNode, node, callee->function->nodes) {
        int64_t place = argument_place(node);
        if (place >= 0 && first + place < count && node->output_count)
            is_input_live[first + place] |= callee->is_live[node_index][0];
    }
}

/* Which inputs a call, branch or loop needs. NULL for any other node, or if in doubt. */
static bool *live_inputs(Search *search, Invocation *invocation, const GraphNode *node)
{
    bool is_loop = callee_of(search->graph, node, "body");
    if (!(is_loop || is_branch(node) || is_inlined(node)) || !node->input_count ||
        search->depth == MOST_DEPTH || search->visits > MOST_VISITS)
        return NULL;
    bool *is_live = NEW(search->context, bool, node->input_count);
    is_live[0] = is_branch(node);
    for (Attribute *at = node->attributes; at < node->attributes + node->attribute_count; at++)
        for (int i = 0; at->kind == ATTRIBUTE_FUNCTIONS && i < at->count; i++) {
            const GraphFunction *function = search->graph->functions.items[at->numbers[i]];
            mark_arguments(
                search,
                invocation_new(search->context, search->graph, function, invocation, node->number),
                is_live, is_branch(node), node->input_count);
        }
    /* A loop may end at once. */
    for (int i = 0; is_loop && i < node->input_count && i < node->output_count; i++)
        is_live[i] |= invocation->is_live[node->number][i];
    return is_live;
}

static bool needs_input(const Invocation *invocation, const GraphNode *node, int place)
{
    const bool *is_input_live = invocation->is_input_live[node->number];
    return !reads_known_shape(node) && is_node_live(node, invocation->is_live[node->number]) &&
           (!is_input_live || is_input_live[place]);
}

/* Marks all that the live results and the effects are computed from. */
static void spread_liveness(Search *search, Invocation *invocation)
{
    const GraphFunction *function = invocation->function;
    bool **is_live = invocation->is_live;
    for (int i = 0; i < function->result_count; i++)
        is_live[function->results[i].node][function->results[i].output] |=
            invocation->is_result_live[i];
    for (int number = function->nodes.count - 1; number >= 0; number--) {
        const GraphNode *node = node_at(invocation, number);
        if (!is_node_live(node, is_live[number]))
            continue;
        invocation->is_input_live[number] = live_inputs(search, invocation, node);
        for (int i = 0; i < node->input_count; i++)
            is_live[node->inputs[i].node][node->inputs[i].output] |=
                needs_input(invocation, node, i);
    }
    search->visits += function->nodes.count;
}

/* Marks the results of a loop's body that `reader` needs in the next turn. Whether any is new. */
static bool mark_carried(Invocation *body, const Invocation *reader)
{
    bool has_grown = false;
    FOR_EACH (GraphNode, node, reader->function->nodes) {
        int64_t place = argument_place(node);
        if (place >= 0 && place < body->function->result_count && node->output_count &&
            reader->is_live[node_index][0] && !body->is_result_live[place])
            has_grown = body->is_result_live[place] = true;
    }
    return has_grown;
}

static Invocation *with_liveness(Search *search, Invocation *invocation)
{
    if (invocation->is_live)
        return invocation;
    const GraphFunction *function = invocation->function;
    Invocation *caller = invocation->caller;
    invocation->is_live = NEW(search->context, bool *, function->nodes.count);
    FOR_EACH (GraphNode, node, function->nodes)
        invocation->is_live[node_index] = NEW(search->context, bool, node->output_count);
    invocation->is_input_live = NEW(search->context, bool *, function->nodes.count);
    invocation->is_result_live = NEW(search->context, bool, function->result_count);
    for (int i = 0; i < function->result_count; i++)
        invocation->is_result_live[i] =
            !caller || with_liveness(search, caller)->is_live[invocation->call][i];
    const GraphFunction *condition =
        caller ? callee_of(search->graph, node_at(caller, invocation->call), "cond") : NULL;
    if (condition)
        mark_carried(invocation, with_liveness(search, &(Invocation){condition}));
    do
        spread_liveness(search, invocation);
    while (condition && mark_carried(invocation, invocation));
    return invocation;
}

/* These return true as soon as a second reader is found. */
static bool follow(Search *search, Invocation *invocation, Reference value);

static bool follow_into_callee(Search *search, Invocation *caller, const GraphNode *call, int place)
{
    const GraphFunction *function = callee_of(search->graph, call, "f");
    if (!function)
        return true;
    Invocation *callee =
        invocation_new(search->context, search->graph, function, caller, call->number);
    FOR_EACH (GraphNode, node, function->nodes)
        if (argument_place(node) == place)
            return follow(search, callee, (Reference){node_index, 0});
    return false;
}

static bool follow_input(Search *search, Invocation *invocation, const GraphNode *node, int place)
{
    if (!needs_input(with_liveness(search, invocation), node, place))
        return false;
    if (IS_ONE_OF(node, "Identity", "IdentityN", "StopGradient"))
        return follow(search, invocation, (Reference){node->number, place});
    if (is_inlined(node))
        return follow_into_callee(search, invocation, node, place);
    bool is_second = search->reader && search->reader != node;
    search->reader = node;
    return is_second;
}

static bool follow_result(Search *search, Invocation *invocation, int index)
{
    if (invocation->caller && is_inlined(node_at(invocation->caller, invocation->call)))
        return follow(search, invocation->caller, (Reference){invocation->call, index});
    return with_liveness(search, invocation)->is_result_live[index];
}

static bool is_same(Reference a, Reference b)
{
    return a.node == b.node && a.output == b.output;
}

static bool follow(Search *search, Invocation *invocation, Reference value)
{
    if (++search->handovers > MOST_HANDOVERS)
        return true;
    const GraphFunction *function = invocation->function;
    const GraphNode *maker = node_at(invocation, value.node);
    FOR_EACH (GraphNode, node, maker->readers)
        for (int i = 0; i < node->input_count; i++)
            if (is_same(node->inputs[i], value) && follow_input(search, invocation, node, i))
                return true;
    for (int i = 0; maker->is_result && i < function->result_count; i++)
        if (is_same(function->results[i], value) && follow_result(search, invocation, i))
            return true;
    return false;
}

bool has_several_readers(Context *context, const Graph *graph, Invocation *invocation,
                         Reference value)
{
    return follow(&(Search){context, graph}, invocation, value);
}
