/* While. The body is lowered on the guess that little changes between iterations, and again with a
 * weaker guess until the guess holds. What never changes is then not carried at all: it stays the
 * node that it was outside, with its constant shape and value. */
#include "frontend/control/control_flow.h"

typedef struct {
    bool varies;
    int varying_axes;
} Guess;

/* One loop variable, or one of the program's variables. */
typedef struct {
    Value *first;   /* as it came in */
    Value *start;   /* the same, in a structure that every iteration fits */
    List leaves;    /* of `start` */
    Guess *guesses; /* for each leaf */
    bool has_room;  /* a list that holds from the start all that the loop will push */
    Value *argument, *result;
} Carried;

typedef struct {
    TfOp *tf_op;
    Context *context;
    int count;
    Carried *carried;
    Block *body;
    Node *node;
    List inputs;
} Loop;

static void start_from(Loop *loop, Carried *carried, Value *start)
{
    carried->start = start;
    carried->has_room = false;
    carried->leaves = (List){0};
    collect_leaves(loop->context, start, &carried->leaves);
    carried->guesses = NEW(loop->context, Guess, carried->leaves.count);
}

/* Whether the body plainly returns its argument. If not, guessing so would only waste a pass. */
static bool is_passed_on(const TfOp *tf_op, int index)
{
    const GraphFunction *body = callee_of(tf_op->lowering->graph, tf_op->node, "body");
    if (!body || body->result_count != tf_op->node->input_count)
        decline(tf_op->context, DECLINE_MALFORMED, "a loop's body has the wrong number of results");
    const GraphNode *source = body->nodes.items[body->results[index].node];
    while (IS_ONE_OF(source, "Identity") && source->input_count)
        source = body->nodes.items[source->inputs[0].node];
    return argument_place(source) == index;
}

static Node *new_parameter(Loop *loop, Node *first, Shape shape)
{
    list_push(loop->context, &loop->inputs, first);
    return parameter_new(loop->body, first->dtype, shape);
}

static Node *new_result(Loop *loop, Node *first, Shape shape)
{
    Node *result = result_new(loop->node, first->dtype, shape),
         *iterations = loop->node->iterations;
    Node *step = iterations ? counter_step(loop->body->parameters.items[result->number]) : NULL;
    return step ? add(first, multiply(cast(iterations, first->dtype), step)) : result;
}

/* The carried value with a new carried value for each extent and leaf that varies, extents first.
 */
static Value *with_carried(Loop *loop, const Carried *carried, Node *(*make)(Loop *, Node *, Shape))
{
    Node **leaves = NEW(loop->context, Node *, carried->leaves.count);
    bool varies = false;
    FOR_EACH (Node, leaf, carried->leaves) {
        Guess guess = carried->guesses[leaf_index];
        Shape shape = leaf->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            if (guess.varying_axes >> axis & 1)
                shape.extents[axis] = make(loop, shape.extents[axis], SCALAR_SHAPE);
        leaves[leaf_index] = guess.varies ? make(loop, leaf, shape) : leaf;
        varies |= guess.varies;
    }
    return varies ? with_leaves(loop->context, carried->start, &leaves) : carried->start;
}

static void yield_carried(Loop *loop, const Carried *carried)
{
    List leaves = {0};
    collect_leaves(loop->context, carried->result, &leaves);
    FOR_EACH (Node, leaf, leaves) {
        Guess guess = carried->guesses[leaf_index];
        for (int axis = 0; axis < leaf->shape.rank; axis++)
            if (guess.varying_axes >> axis & 1)
                list_push(loop->context, &loop->body->yields, leaf->shape.extents[axis]);
        if (guess.varies)
            list_push(loop->context, &loop->body->yields, leaf);
    }
}

static Node *lower_condition(const TfOp *tf_op, const List *values)
{
    List results = lower_callee(tf_op, "cond", 0, values);
    Value *result = results.count == 1 ? results.items[0] : NULL;
    if (!result || result->kind != VALUE_TENSOR)
        decline(tf_op->context, DECLINE_MALFORMED, "a loop's condition is not one tensor");
    return as_condition(result->node);
}

static void lower_iteration(Loop *loop)
{
    TfOp *tf_op = loop->tf_op;
    List arguments = {0};
    loop->inputs.count = 1;
    loop->body = block_open(tf_op->program, true);
    for (Carried *carried = loop->carried; carried < loop->carried + loop->count; carried++) {
        carried->argument = with_carried(loop, carried, new_parameter);
        list_push(loop->context, &arguments, carried->argument);
        FOR_EACH (Value, column, carried->argument->parts)
            if (carried->has_room)
                column->room = carried->argument->node;
    }
    restore_variables(tf_op->lowering, &arguments, tf_op->node->input_count);
    List results = lower_callee(tf_op, "body", 0, &arguments);
    list_push(loop->context, &loop->body->yields, lower_condition(tf_op, &results));
    collect_variables(tf_op->lowering, &results);
    for (int i = 0; i < loop->count; i++)
        loop->carried[i].result = results.items[i];
    tf_op->program->current = loop->body->parent;
}

/* Weakens the guesses about one value to fit the last pass. Returns whether any was wrong. */
static bool revise(Loop *loop, Carried *carried)
{
    Program *program = loop->tf_op->program;
    Value *wider = widen(program, carried->start, carried->result);
    bool is_wrong = !same_structure(wider, carried->start);
    if (is_wrong) {
        start_from(loop, carried, widen(program, carried->first, wider));
        carried->argument = carried->start;
    }
    program->current = loop->body;
    carried->result = widen(program, carried->result, carried->start);
    program->current = loop->body->parent;
    List before = {0}, after = {0};
    collect_leaves(loop->context, carried->argument, &before);
    collect_leaves(loop->context, carried->result, &after);
    FOR_EACH (Node, leaf, after) {
        const Node *earlier = before.items[leaf_index];
        Guess *guess = &carried->guesses[leaf_index], old = *guess;
        guess->varies |= leaf != earlier;
        for (int axis = 0; axis < leaf->shape.rank; axis++)
            guess->varying_axes |= (leaf->shape.extents[axis] != earlier->shape.extents[axis])
                                   << axis;
        is_wrong |= guess->varies != old.varies || guess->varying_axes != old.varying_axes;
    }
    return is_wrong;
}

/* How many lists lie one inside another in the value. */
static int list_depth(const Value *value)
{
    if (value->kind == VALUE_LIST)
        return 1 + (value->element ? list_depth(value->element) : 0);
    int deepest = 0;
    FOR_EACH (Value, part, value->parts) {
        int depth = list_depth(part);
        deepest = depth > deepest ? depth : deepest;
    }
    return deepest;
}

/* A list's form follows from what is written to it. So lists are settled after tensors, and lists
 * of lists after those: each starts afresh while anything simpler is wrong. */
static bool revise_all(Loop *loop)
{
    int *depths = NEW(loop->context, int, loop->count);
    for (int i = 0; i < loop->count; i++)
        depths[i] = list_depth(loop->carried[i].result);
    bool was_wrong = false;
    for (int depth = 0, left = loop->count; left; depth++) {
        bool starts_afresh = was_wrong;
        for (int i = 0; i < loop->count; i++) {
            if (depths[i] != depth)
                continue;
            if (starts_afresh)
                start_from(loop, &loop->carried[i], loop->carried[i].first);
            else
                was_wrong |= revise(loop, &loop->carried[i]);
            left--;
        }
    }
    return was_wrong;
}

/* Returns the loop's iterations, if they are known. */
static Node *settle(Loop *loop)
{
    do
        lower_iteration(loop);
    while (revise_all(loop));
    for (int i = 0; i < loop->count; i++)
        yield_carried(loop, &loop->carried[i]);
    return count_iterations(loop->body, (Node **)loop->inputs.items);
}

static bool pushes_once(const Carried *carried)
{
    const Value *before = carried->argument, *after = carried->result;
    const Node *step = before->kind == VALUE_LIST && carried->guesses[0].varies
                           ? counter_step(before->node)
                           : NULL;
    bool has_rows = false;
    for (int i = 0; step && i < before->parts.count; i++) {
        const Value *column = before->parts.items[i];
        const Node *rows = ((Value *)after->parts.items[i])->node;
        if (column->kind != COLUMN_ROWS)
            continue;
        if (rows->op != OP_UPDATE || rows->inputs[0]->op != OP_RESIZE ||
            rows->inputs[0]->inputs[0] != column->node)
            return false;
        has_rows = true;
    }
    return has_rows && step->number == 1;
}

/* A list that gains an element on each of a known number of iterations gets its full size at once.
 */
static void make_room(Loop *loop, Carried *carried, Node *iterations)
{
    Value *start = value_new(loop->context, *carried->start);
    Guess *guesses = carried->guesses;
    List leaves = {0};
    list_push(loop->context, &leaves, start->node);
    FOR_EACH (Value, column, start->parts) {
        if (column->kind == COLUMN_ROWS) {
            guesses[leaves.count].varying_axes &= ~1;
            start->parts.items[column_index] =
                column_new(COLUMN_ROWS, resize(column->node, add(start->node, iterations)));
        }
        collect_leaves(loop->context, column, &leaves);
    }
    start_from(loop, carried, start);
    carried->guesses = guesses;
    carried->has_room = true;
}

static Node *settle_with_room(Loop *loop)
{
    Node *iterations = settle(loop);
    bool has_changed = false;
    for (int i = 0; iterations && i < loop->count; i++)
        if (pushes_once(&loop->carried[i])) {
            make_room(loop, &loop->carried[i], iterations);
            has_changed = true;
        }
    if (has_changed && settle(loop) != iterations)
        decline(loop->context, DECLINE_INTERNAL, "a loop's iterations depend on its lists' room");
    return iterations;
}

/* A counter that was pushed on every iteration is a range, in which the gradient's loop can count
 * too.
 */
static void recognize_ranges(const Loop *loop, const Carried *carried, Value *list)
{
    FOR_EACH (Value, column, carried->result->parts) {
        const Node *rows = column->node;
        bool is_scalars = column->kind == COLUMN_ROWS && rows->shape.rank == 1 &&
                          rows->op == OP_UPDATE && rows->inputs[1]->op == OP_BROADCAST;
        const Node *item = is_scalars ? rows->inputs[1]->inputs[0] : rows;
        Node *step = item->block == loop->body ? counter_step(item) : NULL;
        if (step)
            list->parts.items[column_index] =
                column_new(COLUMN_ROWS, range(loop->node->inputs[1 + item->number], step,
                                              loop->node->iterations));
    }
}

/* The value, with the loop's results in it replaced by any that `replacements` has for them. */
static Value *with_replacements(const Loop *loop, Value *value, Node *const *replacements)
{
    List leaves = {0};
    collect_leaves(loop->context, value, &leaves);
    bool has_changed = false;
    FOR_EACH (Node, leaf, leaves)
        if (leaf->op == OP_RESULT && leaf->inputs[0] == loop->node && replacements[leaf->number]) {
            leaves.items[leaf_index] = replacements[leaf->number];
            has_changed = true;
        }
    Node **next = (Node **)leaves.items;
    return has_changed ? with_leaves(loop->context, value, &next) : value;
}

static void run_loop_passes(const LoopPass *passes, OpenLoop *open)
{
    Program *program = open->body->program;
    program->current = open->body;
    for (; *passes; passes++)
        (*passes)(open);
    program->current = open->body->parent;
}

/* Makes the results of what the passes added. Returns each older result's replacement, or NULL. */
static Node **build_replacements(Node *loop, const OpenLoop *open)
{
    Node **built = NEW(context_of(loop), Node *, loop->results.count);
    FOR_EACH (Node, parameter, open->body->parameters)
        if (parameter_index == loop->results.count)
            result_new(loop, parameter->dtype, parameter->shape);
    FOR_EACH (Replacement, each, open->replacements)
        built[each->parameter->number] = each->build(each->state, each->parameter, &loop->results);
    return built;
}

static List run_loop(TfOp *tf_op, Node *starts, const List *values)
{
    Loop loop = {.tf_op = tf_op, .context = tf_op->context, .count = values->count};
    loop.carried = NEW(loop.context, Carried, loop.count);
    list_push(loop.context, &loop.inputs, starts);
    FOR_EACH (Value, value, *values) {
        Carried *carried = &loop.carried[value_index];
        carried->first = value;
        start_from(&loop, carried, value);
        if (value_index < tf_op->node->input_count && !is_passed_on(tf_op, value_index) &&
            value->kind == VALUE_TENSOR)
            carried->guesses[0].varies = true;
    }
    Node *iterations = settle_with_room(&loop);

    OpenLoop open = {loop.body, iterations, &loop.inputs};
    run_loop_passes(tf_op->lowering->loop_passes, &open);
    List bodies = {0}, results = {0};
    list_push(loop.context, &bodies, loop.body);
    loop.node = control_new(OP_LOOP, (Node **)loop.inputs.items, loop.inputs.count, &bodies);
    loop.node->iterations = iterations;
    for (const Carried *carried = loop.carried; carried < loop.carried + loop.count; carried++) {
        Value *result = with_carried(&loop, carried, new_result);
        if (carried->has_room && is_filled_with(carried->start->node, 0))
            recognize_ranges(&loop, carried, result);
        list_push(loop.context, &results, result);
    }
    Node **replacements = build_replacements(loop.node, &open);
    FOR_EACH (Value, result, results)
        results.items[result_index] = with_replacements(&loop, result, replacements);
    restore_variables(tf_op->lowering, &results, tf_op->node->input_count);
    return results;
}

static void lower_while(TfOp *tf_op)
{
    List values = {0};
    for (int i = 0; i < tf_op->node->input_count; i++)
        list_push(tf_op->context, &values, tf_op->inputs[i]);
    Node *starts = lower_condition(tf_op, &values);
    collect_variables(tf_op->lowering, &values);
    if (!is_filled_with(starts, 0) && tf_op->node->input_count)
        values = run_loop(tf_op, starts, &values);
    else if (!is_filled_with(starts, 0))
        decline(tf_op->context, DECLINE_MALFORMED, "a loop has no variables");
    for (int i = 0; i < tf_op->node->input_count; i++)
        output_value(tf_op, i, values.items[i]);
}

const Rule loop_rules[] = {
    {"While", lower_while},
    {"StatelessWhile", lower_while},
    {0},
};
