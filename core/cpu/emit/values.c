/* Prints the nodes of a kernel, as scalars or as vectors. */
#include "cpu/emit/nest.h"

static int level_of_axis(const Kernel *kernel, int axis)
{
    int level = 0;
    while (kernel->levels[level].last_axis < axis)
        level++;
    return level;
}

/* The innermost loop that the node varies with, or -1. */
static int level_of(const Nest *nest, const Node *node)
{
    return node->index_mask
               ? level_of_axis(nest->kernel, 31 - __builtin_clz((unsigned)node->index_mask))
               : -1;
}

static bool is_vector(const Nest *nest, const Node *node)
{
    return nest->kernel->lanes > 1 && level_of(nest, node) == nest->innermost;
}

static const char *name_text(const Nest *nest, Node *node)
{
    const char *name = dtype_in(node->dtype, FLOATS) ? settable_text(nest->scope, node)
                                                     : scalar_text(nest->scope, node);
    return nest->vector && is_vector(nest, node)
               ? formatted(nest->context, "%s_%d", name, nest->vector)
               : name;
}

static const char *declare_for_vector(const Nest *nest, Node *node)
{
    return nest->vector ? name_text(nest, node) : declare(nest->scope, node);
}

static const char *counter_text(const Nest *nest, int level)
{
    return nest->vector && level == nest->innermost
               ? formatted(nest->context, "(i%d + %d)", level, nest->vector * nest->kernel->lanes)
               : formatted(nest->context, "i%d", level);
}

static const char *vector_text(const Nest *nest, Node *node)
{
    const char *name = name_text(nest, node);
    if (is_vector(nest, node))
        return name;
    return formatted(nest->context, "sf_splat_%s(%s%s)", vector_name(node->dtype),
                     node->dtype == BOOL ? "-" : "", name);
}

const char *value_text(const Nest *nest, Node *node, bool as_vector)
{
    return as_vector ? vector_text(nest, node) : name_text(nest, node);
}

const char *element_address(const Nest *nest, const char *base, const Node *load)
{
    Text text = {.context = nest->context};
    append(&text, "%s", base);
    if (load->inputs[LOAD_VARYING]->index_mask)
        append(&text, " + %s", scalar_text(nest->scope, load->inputs[LOAD_VARYING]));
    for (int level = 0; level <= nest->innermost; level++) {
        Node *stride = load_stride(load, nest->kernel->levels[level].last_axis);
        if (is_filled_with(stride, 1))
            append(&text, " + %s", counter_text(nest, level));
        else if (!is_filled_with(stride, 0))
            append(&text, " + %s * %s", counter_text(nest, level),
                   level < nest->innermost ? settable_text(nest->scope, stride)
                                           : scalar_text(nest->scope, stride));
    }
    return text_string(&text);
}

const char *tensor_address(const Nest *nest, const Node *load)
{
    const char *base =
        import_address(nest->scope, load->inputs[LOAD_TENSOR], load->inputs[LOAD_OFFSET]);
    return element_address(nest, base, load);
}

static const char *load_text(const Nest *nest, Node *load)
{
    Node *tensor = load->inputs[LOAD_TENSOR];
    bool is_own = !is_memory_load(nest->step, load), as_vector = is_vector(nest, load);
    if (is_own && tensor->op != OP_RESULT)
        return value_text(nest, store_of(nest->kernel, tensor)->expression, as_vector);
    const char *address =
        is_own ? formatted(nest->context, "results + %s", counter_text(nest, nest->innermost))
               : tensor_address(nest, load);
    const char *name = dtype_info[load->dtype].name;
    if (!as_vector)
        return formatted(nest->context, "*(%s)", address);
    Node *stride = load_stride(load, nest->kernel->domain.rank - 1);
    if (is_filled_with(stride, 1))
        return formatted(nest->context, "sf_load_%s(%s, n)", name, address);
    return formatted(nest->context, "sf_load_strided_%s(%s, %s, n)", name, address,
                     scalar_text(nest->scope, stride));
}

static const char *index_text(const Nest *nest, const Node *index)
{
    const char *counter = counter_text(nest, level_of(nest, index));
    if (!is_vector(nest, index))
        return counter;
    return formatted(nest->context, "SF_LANE_NUMBERS_%d + (%s)%s",
                     8 * dtype_info[index->dtype].bytes, c_type(index->dtype), counter);
}

static void print_lane_by_lane(const Nest *nest, Node *node)
{
    const char *operands[SF_MAX_RANK];
    for (int i = 0; i < node->input_count; i++)
        operands[i] = formatted(nest->context, "%s%s", name_text(nest, node->inputs[i]),
                                is_vector(nest, node->inputs[i]) ? "[lane]" : "");
    const char *name = declare_for_vector(nest, node);
    line(nest->scope, "sf_%s %s = {0};", vector_name(node->dtype), name);
    line(nest->scope, "for (int lane = 0; lane < n; lane++) %s[lane] = (%s)%s;", name,
         c_type(node->dtype), spell_scalar(node, operands));
}

static void print_node(const Nest *nest, Node *node)
{
    bool as_vector = is_vector(nest, node);
    const char *operands[SF_MAX_RANK], *text;
    for (int i = 0; i < op_info[node->op].arity; i++)
        operands[i] = value_text(nest, node->inputs[i], as_vector);
    if (node->op == OP_LOAD)
        text = load_text(nest, node);
    else if (node->op == OP_INDEX)
        text = index_text(nest, node);
    else
        text = as_vector ? spell_vector(node, operands) : spell_scalar(node, operands);
    if (!text)
        print_lane_by_lane(nest, node);
    else if (as_vector)
        line(nest->scope, "const sf_%s %s = %s;", vector_name(node->dtype),
             declare_for_vector(nest, node), text);
    else
        line(nest->scope, "const %s %s = %s;", c_type(node->dtype), declare(nest->scope, node),
             text);
}

void print_nodes(const Nest *nest, int level, int interleave_count)
{
    FOR_EACH (Node, node, nest->kernel->nodes)
        if (level_of(nest, node) == level)
            for (Nest each = *nest; each.vector < interleave_count; each.vector++)
                print_node(&each, node);
}
