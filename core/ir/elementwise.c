/* Builds elementwise nodes. Each operand of one is a scalar or has the node's own shape. */
#include "ir/build.h"

enum { MOST_OPERANDS = 3 };

static void check_dtypes(Op op, Node *const *operands)
{
    const OpInfo *info = &op_info[op];
    const Node *last = operands[info->arity - 1];
    if (!dtype_in(last->dtype, info->dtypes))
        decline(context_of(last), DECLINE_DTYPE, "%s has no %s form", info->name,
                dtype_info[last->dtype].name);
    for (int i = 0; i < info->arity; i++)
        if (operands[i]->dtype != (op == OP_SELECT && i == 0 ? BOOL : last->dtype))
            decline(context_of(last), DECLINE_DTYPE, "the operands of %s differ in dtype",
                    info->name);
}

/* Whether an operand, aligned at its last axis, is the same all along `axis` of rank `rank`. */
static bool is_uniform_along(const Node *operand, int axis, int rank)
{
    int own_axis = axis - (rank - operand->shape.rank);
    return own_axis < 0 || is_filled_with(operand->shape.extents[own_axis], 1);
}

/* The smallest shape that holds every distinct result. */
static Shape distinct_shape(const Shape *shape, Node *const *operands, int count)
{
    Shape distinct = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        bool is_uniform = true;
        for (int i = 0; i < count; i++)
            is_uniform &= is_uniform_along(operands[i], axis, shape->rank);
        if (is_uniform)
            distinct.extents[axis] = like(shape->extents[axis], 1);
    }
    return static_size(&distinct) == 1 ? SCALAR_SHAPE : distinct;
}

static bool is_commutative(Op op)
{
    return op == OP_ADD || op == OP_MULTIPLY || op == OP_AND || op == OP_OR || op == OP_XOR ||
           op == OP_EQUAL || op == OP_NOT_EQUAL || op == OP_MAXIMUM || op == OP_MINIMUM;
}

/* Constants go second, and otherwise the older operand first. */
static void order_operands(Node **operands)
{
    Node *a = operands[0], *b = operands[1];
    if (is_constant(a) != is_constant(b) ? is_constant(a) : a->id > b->id) {
        operands[0] = b;
        operands[1] = a;
    }
}

static Node *build_aligned(Op op, Dtype dtype, Node **operands, Shape shape)
{
    Program *program = program_of(operands[0]);
    if (is_commutative(op))
        order_operands(operands);
    Node draft = {.op = op,
                  .dtype = dtype,
                  .shape = shape,
                  .input_count = op_info[op].arity,
                  .inputs = operands};
    Node *folded = evaluate(op, dtype, operands);
    if (!folded)
        folded = simplify(op, dtype, operands, &shape);
    if (!folded)
        folded = unroll(program, &draft);
    return folded ? folded : intern(program, draft, PLACE_FREELY);
}

Node *elementwise(Op op, Dtype dtype, Node *const *operands)
{
    int count = op_info[op].arity;
    check_dtypes(op, operands);
    Shape shape = SCALAR_SHAPE;
    Node *sources[MOST_OPERANDS] = {operands[0]};
    for (int i = 0; i < count; i++) {
        Node *operand = operands[i];
        shape = broadcast_shapes(&shape, &operand->shape);
        sources[i] = operand->op == OP_BROADCAST ? operand->inputs[0] : operand;
    }
    if (static_size(&shape) == 0)
        return zeros(program_of(operands[0]), dtype, shape);
    Shape distinct = distinct_shape(&shape, sources, count);
    for (int i = 0; i < count; i++)
        sources[i] = static_size(&sources[i]->shape) == 1 ? reshape(sources[i], SCALAR_SHAPE)
                                                          : broadcast_to(sources[i], distinct);
    return broadcast_to(build_aligned(op, dtype, sources, distinct), shape);
}

/* Simplifying may build further arithmetic, which stands for this one op and is not rounded. */
static Node *rounded_step(Op op, Dtype dtype, Node **operands)
{
    Program *program = program_of(operands[0]);
    Op rounding = program->rounding;
    if (rounding == OP_NONE || operands[0]->dtype != F32)
        return elementwise(op, dtype, operands);
    program->rounding = OP_NONE;
    for (int i = 0; i < op_info[op].arity; i++)
        if (is_constant(operands[i]))
            operands[i] = unary(rounding, operands[i]);
    Node *result = elementwise(op, dtype, operands);
    bool is_exact = dtype != F32 || op == OP_MAXIMUM || op == OP_MINIMUM || op == OP_NEGATE ||
                    op == OP_MAGNITUDE;
    for (int i = 0; i < op_info[op].arity; i++)
        is_exact |= result == operands[i];
    result = is_exact ? result : unary(rounding, result);
    program->rounding = rounding;
    return result;
}

Node *unary(Op op, Node *a)
{
    return rounded_step(op, a->dtype, &a);
}

Node *binary(Op op, Node *a, Node *b)
{
    return rounded_step(op, is_comparison(op) ? BOOL : a->dtype, (Node *[]){a, b});
}

Node *choose(Node *condition, Node *a, Node *b)
{
    return elementwise(OP_SELECT, a->dtype, (Node *[]){condition, a, b});
}

Node *cast(Node *a, Dtype dtype)
{
    Program *program = program_of(a);
    if (a->dtype == dtype)
        return a;
    if (dtype == BOOL)
        return not_equal(a, like(a, 0));
    if (a->dtype == BOOL)
        return choose(a, integer_constant(program, dtype, 1), integer_constant(program, dtype, 0));
    /* As on x86, where TensorFlow keeps the low bits of the int32. */
    if (dtype_in(a->dtype, FLOATS) && dtype_info[dtype].bytes < 4)
        a = cast(a, I32);
    return elementwise(OP_CAST, dtype, &a);
}

Node *bitcast(Node *a, Dtype dtype)
{
    if (dtype == BOOL || dtype_info[dtype].bytes != dtype_info[a->dtype].bytes)
        decline(context_of(a), DECLINE_DTYPE, "a bitcast changes the width of its elements");
    if (dtype == a->dtype || (dtype_in(dtype, INTEGERS) && dtype_in(a->dtype, INTEGERS)))
        return cast(a, dtype);
    return elementwise(OP_BITCAST, dtype, &a);
}

Node *logical_not(Node *a)
{
    return binary(OP_XOR, a, like(a, 1));
}
