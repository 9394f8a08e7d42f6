/* If and Case, and the optionals by which their gradients see into them. */
#include "lower/control_flow.h"

/* What one branch leaves behind: its results, then every variable. */
typedef struct {
    Block *body;
    List values;
} Arm;

static List lower_choice(const Site *site, int index)
{
    List arguments = {(void **)site->inputs + 1, site->node->input_count - 1, 0};
    int outer_arm = site->lowering->arm;
    site->lowering->arm = index;
    List results = site->variant
                       ? lower_callee(site, "branches", index, &arguments)
                       : lower_callee(site, index ? "then_branch" : "else_branch", 0, &arguments);
    site->lowering->arm = outer_arm;
    return results;
}

static Arm lower_arm(const Site *site, int index, const List *variables)
{
    Program *program = site->program;
    Arm arm = {.body = block_open(program, false)};
    restore_variables(site->lowering, variables, 0);
    arm.values = lower_choice(site, index);
    if (arm.values.count != site->node->output_count)
        decline(site->context, DECLINE_MALFORMED, "a branch has the wrong number of results");
    collect_variables(site->lowering, &arm.values);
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

static List lower_arms(const Site *site, Node *selector, int count)
{
    List variables = {0}, bodies = {0}, merged = {0};
    collect_variables(site->lowering, &variables);
    Arm *arms = NEW(site->context, Arm, count);
    for (int i = 0; i < count; i++) {
        arms[i] = lower_arm(site, i, &variables);
        list_push(site->context, &bodies, arms[i].body);
    }
    for (int position = 0; position < arms[0].values.count; position++)
        reconcile(site->program, arms, count, position);
    Node *branch = control_new(OP_BRANCH, &selector, 1, &bodies);
    for (int position = 0; position < arms[0].values.count; position++)
        list_push(site->context, &merged, merge_arms(branch, arms, count, position));
    restore_variables(site->lowering, &merged, site->node->output_count);
    merged.count = site->node->output_count;
    return merged;
}

static void lower_branch(Site *site)
{
    int count = site->variant ? attribute(site, "branches", ATTRIBUTE_FUNCTIONS)->count : 2;
    if (count == 0)
        decline(site->context, DECLINE_MALFORMED, "a Case has no branches");
    Node *selector = site->variant ? as_index(scalar_input(site, 0)) : as_condition(input(site, 0));
    if (site->variant) {
        Node *last = like(selector, count - 1);
        selector = choose(less(selector, like(selector, 0)), last, minimum(selector, last));
    }
    List results = is_constant(selector) ? lower_choice(site, (int)selector->number)
                                         : lower_arms(site, selector, count);
    FOR_EACH (Value, result, results)
        output_value(site, result_index, result);
}

static void lower_optional(Site *site)
{
    int label = site->variant ? 1 + site->lowering->arm : 0;
    Value optional = {.kind = VALUE_OPTIONAL, .node = integer_constant(site->program, I32, label)};
    Value contents = {.kind = VALUE_CONTENTS,
                      .label = label,
                      .parts = {(void **)site->inputs, site->node->input_count, 0}};
    if (label)
        list_push(site->context, &optional.parts, value_new(site->context, contents));
    output_value(site, 0, value_new(site->context, optional));
}

static void lower_has_value(Site *site)
{
    output(site, 0, cast(input_of_kind(site, 0, VALUE_OPTIONAL)->node, BOOL));
}

/* A gradient's branch reads what the forward branch of the same number left. */
static void lower_get_value(Site *site)
{
    const Value *optional = input_of_kind(site, 0, VALUE_OPTIONAL);
    const Value *contents = optional->parts.count == 1 ? optional->parts.items[0]
                            : site->program->current->parent
                                ? find_contents(optional, 1 + site->lowering->arm)
                                : NULL;
    if (!contents || contents->parts.count != site->node->output_count)
        decline(site->context, DECLINE_VALUE, "what an optional holds is known only at run time");
    require(equal(optional->node, like(optional->node, contents->label)),
            "The given optional does not have a value.");
    FOR_EACH (Value, part, contents->parts)
        output_value(site, part_index, part);
}

static void lower_fake_parameter(Site *site)
{
    const Attribute *declared = attribute(site, "shape", ATTRIBUTE_SHAPES);
    Shape shape = {0};
    for (int axis = 0; axis < declared->count; axis++) {
        int64_t extent = declared->numbers[axis];
        shape_append(&shape, index_constant(site->program, extent < 0 ? 0 : extent));
    }
    output(site, 0, undefined(site->program, dtype_attribute(site, "dtype", DTYPE_COUNT), shape));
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
