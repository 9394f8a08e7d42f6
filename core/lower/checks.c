/* Ops whose job is to raise an error. */
#include "lower/formulas.h"

static void lower_assert(Site *site)
{
    Text message = {.context = site->context};
    append(&message, "assertion failed:");
    for (int i = 1; i < site->node->input_count; i++)
        if (site->inputs[i]->kind == VALUE_TEXT)
            append(&message, " [%s]", site->inputs[i]->text);
    require(cast(scalar_input(site, 0), BOOL), text_string(&message));
}

static void lower_check_numerics(Site *site)
{
    Node *x = input(site, 0);
    require(is_finite(x), formatted(site->context, "%s : Tensor had NaN or Inf values",
                                    string_attribute(site, "message", "")));
    output(site, 0, x);
}

static void lower_ensure_shape(Site *site)
{
    const Attribute *declared = attribute(site, "shape", ATTRIBUTE_SHAPES);
    Node *x = input(site, 0);
    Shape shape = x->shape;
    if (declared->count >= 0)
        expect_rank(x, declared->count);
    for (int axis = 0; axis < declared->count; axis++)
        if (declared->numbers[axis] >= 0)
            shape.extents[axis] = index_constant(site->program, declared->numbers[axis]);
    output(site, 0, conform(x, shape));
}

const Rule check_rules[] = {
    {"Assert", lower_assert},
    {"CheckNumerics", lower_check_numerics},
    {"CheckNumericsV2", lower_check_numerics},
    {"EnsureShape", lower_ensure_shape},
    {0},
};
