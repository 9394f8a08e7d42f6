/* Algebra on elementwise nodes. Every rule shrinks the program, and keeps NaN and infinities. */
#include <math.h>

#include "ir/build.h"

static bool is_nonnegative(const Node *node, int depth)
{
    if (is_constant(node))
        return node->number >= 0;
    if (node->is_extent || node->op == OP_INDEX)
        return true;
    if (depth == 0)
        return false;
    switch (node->op) {
    case OP_CAST: return dtype_info[node->dtype].bytes >= 4 && node->inputs[0]->is_extent;
    case OP_MAXIMUM:
        return is_nonnegative(node->inputs[0], depth - 1) ||
               is_nonnegative(node->inputs[1], depth - 1);
    case OP_ADD:
    case OP_MULTIPLY:
    case OP_QUOTIENT:
    case OP_MINIMUM:
        return node->dtype == I64 && node->inputs[0]->is_extent &&
               is_nonnegative(node->inputs[1], depth - 1);
    default: return false;
    }
}

static bool is_natural(const Node *node)
{
    return dtype_in(node->dtype, SIGNED) && is_nonnegative(node, 3);
}

/* What a comparison or extreme of two integers gives, when their signs or identity settle it. */
static Node *simplify_order(Op op, Node *a, Node *b)
{
    Program *program = program_of(a);
    bool a_is_above = is_natural(a) && is_constant(b) && b->number < 0;
    bool a_is_below = is_natural(b) && is_constant(a) && a->number < 0;
    bool a_is_no_less = a == b || a_is_above || (is_natural(a) && is_filled_with(b, 0));
    bool a_is_no_more = a == b || a_is_below || (is_natural(b) && is_filled_with(a, 0));
    switch (op) {
    case OP_MAXIMUM: return a_is_no_less ? a : NULL;
    case OP_MINIMUM: return a_is_no_less ? b : NULL;
    case OP_LESS:
        return a_is_no_less || a_is_below ? integer_constant(program, BOOL, a_is_below) : NULL;
    case OP_LESS_EQUAL:
        return a_is_no_more || a_is_above ? integer_constant(program, BOOL, a_is_no_more) : NULL;
    default:
        return a == b || a_is_above ? integer_constant(program, BOOL, (a == b) == (op == OP_EQUAL))
                                    : NULL;
    }
}

static Node *simplify_integer_sum(Node *a, Node *b)
{
    if (is_filled_with(b, 0))
        return a;
    if (a->op == OP_ADD && is_constant(a->inputs[1]) && is_constant(b))
        return add(a->inputs[0], add(a->inputs[1], b));
    if (a->op == OP_RANGE && !b->shape.rank)
        return range(add(a->inputs[0], b), a->inputs[1], a->shape.extents[0]);
    if (b->op == OP_RANGE && !a->shape.rank)
        return simplify_integer_sum(b, a);
    return NULL;
}

static Node *simplify_integer_difference(Node *a, Node *b)
{
    if (a == b)
        return like(a, 0);
    if (is_constant(b))
        return add(a, unary(OP_NEGATE, b));
    if (a->op == OP_ADD && (a->inputs[0] == b || a->inputs[1] == b))
        return a->inputs[a->inputs[0] == b];
    return NULL;
}

static Node *simplify_integers(Op op, Node *a, Node *b)
{
    bool is_all_ones = a->dtype == BOOL && is_filled_with(b, 1);
    switch (op) {
    case OP_ADD: return simplify_integer_sum(a, b);
    case OP_SUBTRACT: return simplify_integer_difference(a, b);
    case OP_MULTIPLY:
        if (is_filled_with(b, 0))
            return b;
        if (a->op == OP_MULTIPLY && is_constant(a->inputs[1]) && is_constant(b))
            return multiply(a->inputs[0], multiply(a->inputs[1], b));
        return NULL;
    case OP_QUOTIENT: return is_filled_with(b, 1) ? a : NULL;
    case OP_REMAINDER: return is_filled_with(b, 1) ? like(a, 0) : NULL;
    case OP_AND: return is_filled_with(b, 0) ? b : a == b || is_all_ones ? a : NULL;
    case OP_OR: return is_all_ones ? b : a == b || is_filled_with(b, 0) ? a : NULL;
    case OP_XOR: return a->op == OP_XOR && a->inputs[1] == b ? a->inputs[0] : NULL;
    default:
        return is_comparison(op) || op == OP_MAXIMUM || op == OP_MINIMUM ? simplify_order(op, a, b)
                                                                         : NULL;
    }
}

static Node *simplify_cast(Dtype dtype, Node *a)
{
    bool is_position = dtype == I32 || dtype == I64;
    if (a->op == OP_INDEX && is_position)
        return intern(
            program_of(a),
            (Node){
                .op = OP_INDEX, .dtype = dtype, .number = a->number, .index_mask = a->index_mask},
            PLACE_FREELY);
    if (a->op == OP_RANGE && is_position && (a->dtype == I32 || a->dtype == I64))
        return range(cast(a->inputs[0], dtype), cast(a->inputs[1], dtype), a->shape.extents[0]);
    if (a->op != OP_CAST)
        return NULL;
    Node *source = a->inputs[0];
    if (source->is_extent && a->dtype == I32)
        return cast(source, dtype);
    bool was_exact = dtype_info[a->dtype].bytes > dtype_info[source->dtype].bytes &&
                     (dtype_in(source->dtype, SIGNED)   ? dtype_in(a->dtype, SIGNED | FLOATS)
                      : dtype_in(source->dtype, FLOATS) ? dtype_in(a->dtype, FLOATS)
                                                        : true);
    return was_exact && source->dtype == dtype ? source : NULL;
}

/* A gradient that is zero outside a box, or outside some rows, is added there alone. */
static Node *add_sparse(Node *sum, Node *term)
{
    bool is_placed = term->op == OP_UPDATE || term->op == OP_SCATTER;
    if (!is_placed || !is_filled_with(term->inputs[0], 0))
        return NULL;
    if (term->op == OP_SCATTER)
        return term->combiner == OP_ADD ? scatter(sum, term->inputs[1], term->inputs + 2, OP_ADD)
                                        : NULL;
    if (term->combiner != OP_NONE && term->combiner != OP_ADD)
        return NULL;
    Box box = {.shape = term->inputs[1]->shape};
    for (int axis = 0; axis < box.shape.rank; axis++) {
        box.starts[axis] = term->inputs[2 + axis];
        box.steps[axis] = term->inputs[2 + box.shape.rank + axis];
    }
    return update_box(sum, term->inputs[1], &box, OP_ADD);
}

static Node *simplify_accumulation(Node *a, Node *b)
{
    if (!a->shape.rank || !b->shape.rank)
        return NULL;
    Node *sum = add_sparse(a, b);
    sum = sum ? sum : add_sparse(b, a);
    sum = sum ? sum : add_inside_branch(a, b);
    return sum ? sum : add_inside_branch(b, a);
}

Node *simplify(Op op, Dtype dtype, Node *const *operands, const Shape *shape)
{
    Node *a = operands[0], *b = operands[op_info[op].arity - 1];
    if (op == OP_SELECT && (is_constant(a) || operands[1] == b))
        return is_filled_with(a, 0) ? b : operands[1];
    if (op == OP_CAST)
        return simplify_cast(dtype, a);
    if (op == OP_NEGATE && a->op == OP_NEGATE)
        return a->inputs[0];
    if (is_rounding(op) && a->op == op)
        return a;
    if (op_info[op].arity != 2)
        return NULL;
    if ((op == OP_MULTIPLY || op == OP_DIVIDE) && is_filled_with(b, 1))
        return a;
    if (!dtype_in(a->dtype, FLOATS))
        return simplify_integers(op, a, b);
    /* Adding zero changes only the sign of a zero, and Grappler drops it as well. */
    if ((op == OP_ADD || op == OP_SUBTRACT) && is_filled_with(b, 0) &&
        (program_of(a)->options.graph_rewrites || (signbit(real_value(b)) != 0) == (op == OP_ADD)))
        return a;
    return op == OP_ADD && shape->rank ? simplify_accumulation(a, b) : NULL;
}
