/* If and Case, and the optionals by which their gradients see into them. */
#include "frontend/control/control_flow.h"

/* What one branch leaves behind: its results, then every variable. */
typedef struct {
    Block *body;
    List values;
} Arm;

static List lower_choice(const TfOp *tf_op, int index)
{
    List arguments = {(void **)tf_op->inputs + 1, tf_op->node->input_count - 1, 0};
    int outer_arm = tf_op->lowering->arm;
    tf_op->lowering->arm = index;
    List results = tf_op->variant
                       ? lower_callee(tf_op, "branches", index, &arguments)
                       : lower_callee(tf_op, index ? "then_branch" : "else_branch", 0, &arguments);
    tf_op->lowering->arm = outer_arm;
    return results;
}

static Arm lower_arm(const TfOp *tf_op, int index, const List *variables)
{
    Program *program = tf_op->program;
    Arm arm = {.body = block_open(program, false)};
    restore_variables(tf_op->lowering, variables, 0);
    arm.values = lower_choice(tf_op, index);
    if (arm.values.count != tf_op->node->output_count)
        decline(tf_op->context, DECLINE_MALFORMED, "a branch has the wrong number of results");
    collect_variables(tf_op->lowering, &arm.values);
    program->current = arm.body->parent;
    return arm;
}

static bool are_alike(const Arm *arms, int count, int position)
{
    for (int i = 1; i < count; i++)
        if (!same_structure(arms[0].values.items[position], arms[i].values.items[position]))
            return false;
    return true;
}

/* The first arm learns the structure of a value from all the others, and then teaches it. */
static void exchange_structure(Program *program, Arm *arms, int count, int position)
{
    Block *outside = program->current;
    for (int turn = 1; turn < 2 * count - 1; turn++) {
        Arm *learner = &arms[turn < count ? 0 : turn - count + 1];
        const Arm *teacher = &arms[turn < count ? turn : 0];
        program->current = learner->body;
        learner->values.items[position] =
            widen(program, learner->values.items[position], teacher->values.items[position]);
    }
    program->current = outside;
}

/* An arm that cannot see the one element of another's list makes rows, which all must then have. */
static void reconcile(Program *program, Arm *arms, int count, int position)
{
    exchange_structure(program, arms, count, position);
    if (!are_alike(arms, count, position))
        exchange_structure(program, arms, count, position);
}

static Value *merge_arms(Node *branch, const Arm *arms, int count, int position)
{
    Context *context = context_of(branch);
    List *leaves = NEW(context, List, count);
    for (int i = 0; i < count; i++)
        collect_leaves(context, arms[i].values.items[position], &leaves[i]);
    Node **merged = NEW(context, Node *, leaves[0].count), **choices = NEW(context, Node *, count);
    for (int leaf = 0; leaf < leaves[0].count; leaf++) {
        for (int i = 0; i < count; i++)
            choices[i] = leaves[i].items[leaf];
        merged[leaf] = branch_result(branch, choices);
    }
    return with_leaves(context, arms[0].values.items[position], &merged);
}

static List lower_arms(const TfOp *tf_op, Node *selector, int count)
{
    List variables = {0}, bodies = {0}, merged = {0};
    collect_variables(tf_op->lowering, &variables);
    Arm *arms = NEW(tf_op->context, Arm, count);
    for (int i = 0; i < count; i++) {
        arms[i] = lower_arm(tf_op, i, &variables);
        list_push(tf_op->context, &bodies, arms[i].body);
    }
    for (int position = 0; position < arms[0].values.count; position++)
        reconcile(tf_op->program, arms, count, position);
    Node *branch = control_new(OP_BRANCH, &selector, 1, &bodies);
    for (int position = 0; position < arms[0].values.count; position++)
        list_push(tf_op->context, &merged, merge_arms(branch, arms, count, position));
    restore_variables(tf_op->lowering, &merged, tf_op->node->output_count);
    merged.count = tf_op->node->output_count;
    return merged;
}

static void lower_branch(TfOp *tf_op)
{
    int count = tf_op->variant ? attribute(tf_op, "branches", ATTRIBUTE_FUNCTIONS)->count : 2;
    if (count == 0)
        decline(tf_op->context, DECLINE_MALFORMED, "a Case has no branches");
    Node *selector =
        tf_op->variant ? as_index(scalar_input(tf_op, 0)) : as_condition(input(tf_op, 0));
    if (tf_op->variant) {
        Node *last = like(selector, count - 1);
        selector = choose(less(selector, like(selector, 0)), last, minimum(selector, last));
    }
    List results = is_constant(selector) ? lower_choice(tf_op, (int)selector->number)
                                         : lower_arms(tf_op, selector, count);
    FOR_EACH (Value, result, results)
        output_value(tf_op, result_index, result);
}

static void lower_optional(TfOp *tf_op)
{
    int label = tf_op->variant ? 1 + tf_op->lowering->arm : 0;
    Value optional = {.kind = VALUE_OPTIONAL, .node = integer_constant(tf_op->program, I32, label)};
    Value contents = {.kind = VALUE_CONTENTS,
                      .label = label,
                      .parts = {(void **)tf_op->inputs, tf_op->node->input_count, 0}};
    if (label)
        list_push(tf_op->context, &optional.parts, value_new(tf_op->context, contents));
    output_value(tf_op, 0, value_new(tf_op->context, optional));
}

static void lower_has_value(TfOp *tf_op)
{
    output(tf_op, 0, cast(input_of_kind(tf_op, 0, VALUE_OPTIONAL)->node, BOOL));
}

/* A gradient's branch reads what the forward branch of the same number left. */
static void lower_get_value(TfOp *tf_op)
{
    const Value *optional = input_of_kind(tf_op, 0, VALUE_OPTIONAL);
    const Value *contents = optional->parts.count == 1 ? optional->parts.items[0]
                            : tf_op->program->current->parent
                                ? find_contents(optional, 1 + tf_op->lowering->arm)
                                : NULL;
    if (!contents || contents->parts.count != tf_op->node->output_count)
        decline(tf_op->context, DECLINE_VALUE, "what an optional holds is known only at run time");
    require(equal(optional->node, like(optional->node, contents->label)),
            "The given optional does not have a value.");
    FOR_EACH (Value, part, contents->parts)
        output_value(tf_op, part_index, part);
}

static void lower_fake_parameter(TfOp *tf_op)
{
    const Attribute *declared = attribute(tf_op, "shape", ATTRIBUTE_SHAPES);
    Shape shape = {0};
    for (int axis = 0; axis < declared->count; axis++) {
        int64_t extent = declared->numbers[axis];
        shape_append(&shape, index_constant(tf_op->program, extent < 0 ? 0 : extent));
    }
    output(tf_op, 0,
           undefined(tf_op->program, dtype_attribute(tf_op, "dtype", DTYPE_COUNT), shape));
}

const Rule branch_rules[] = {
    {"If", lower_branch, false},
    {"StatelessIf", lower_branch, false},
    {"Case", lower_branch, true},
    {"StatelessCase", lower_branch, true},
    {"OptionalFromValue", lower_optional, true},
    {"OptionalNone", lower_optional, false},
    {"OptionalHasValue", lower_has_value},
    {"OptionalGetValue", lower_get_value},
    {"FakeParam", lower_fake_parameter},
    {0},
};
