/* The rewrites by which XLA's algebraic simplifier changes results: identities of real numbers that
 * move an overflow, a cancellation or a NaN. They match on how each operand was made. */
#include "frontend/ops/formulas.h"
#include "frontend/rewrites/xla.h"

/* From this release on XLA leaves exponentials and roots of squares alone. */
enum { KEEPS_EXPONENTIALS = 222 };

static bool rewrites_exponentials(const Value *value)
{
    return program_of(value->node)->options.tensorflow_release < KEEPS_EXPONENTIALS;
}

static Value *made(Op op, Node *node, Value *a, Value *b)
{
    Origin origin = {
        .op = op, .operands = {a, b}, .is_folded = is_folded(a) && (!b || is_folded(b))};
    return tensor_from(node, origin);
}

static Value *constant_like(const Value *model, double number)
{
    return tensor_from(like(model->node, number), (Origin){.is_folded = true});
}

static Value *plain(Op op, Value *a, Value *b)
{
    return made(op, b ? binary(op, a->node, b->node) : unary(op, a->node), a, b);
}

/* The operand of an op that only moves its elements, or does nothing. Otherwise NULL. */
static const Value *viewed(const Value *value)
{
    const Value *source = value->origin ? value->origin->operands[0] : NULL;
    if (!source || source->kind != VALUE_TENSOR || value->origin->op != OP_NONE)
        return NULL;
    Op op = value->node->op;
    bool is_view = op == OP_RESHAPE || op == OP_TRANSPOSE || op == OP_BROADCAST;
    return source->node == value->node || (is_view && source->node->dtype == value->node->dtype)
               ? source
               : NULL;
}

static bool is_stretched(const Value *value, const Value *other)
{
    Shape whole = broadcast_shapes(&value->node->shape, &(other ? other : value)->node->shape);
    return !same_shape(&value->node->shape, &whole);
}

/* The operands of the `op` that made this value, unless it is a constant, or is broadcast to meet
 * the `other` operand. */
static Value *const *operands_of(Op op, const Value *value, const Value *other)
{
    if (is_folded(value) || is_stretched(value, other))
        return NULL;
    while (viewed(value) && viewed(value)->node == value->node)
        value = viewed(value);
    return value->origin && value->origin->op == op ? value->origin->operands : NULL;
}

/* The same for an op behind views, which XLA may or may not move out of the way. */
static Value *const *hidden_operands_of(Op op, const Value *value, const Value *other)
{
    if (operands_of(op, value, other) || is_stretched(value, other))
        return NULL;
    while (viewed(value))
        value = viewed(value);
    return operands_of(op, value, NULL);
}

/* A hidden op gives one result either way, unless something has overflowed or vanished. */
static void guard(Op op, const Value *value, const Value *other, const Value *result)
{
    if (!hidden_operands_of(op, value, other) || (op == OP_EXP && !rewrites_exponentials(value)))
        return;
    required_finite(value->node);
    required_finite(result->node);
    if (op == OP_EXP)
        require(less(like(value->node, 0), value->node), "an exponential has vanished");
}

static Value *const *exponent_of(const Value *value, const Value *other)
{
    return rewrites_exponentials(value) ? operands_of(OP_EXP, value, other) : NULL;
}

/* ---- Sums and products with two constants ---- */

static Value *with_constant(Op op, Value *x, Value *constant)
{
    Value *const *inner = operands_of(op, x, constant);
    if (inner && is_folded(inner[0]) != is_folded(inner[1]))
        return plain(op, inner[is_folded(inner[0])],
                     plain(op, inner[is_folded(inner[1])], constant));
    inner = op == OP_ADD ? operands_of(OP_SUBTRACT, x, constant) : NULL;
    if (inner && is_folded(inner[0]))
        return plain(OP_SUBTRACT, plain(OP_ADD, inner[0], constant), inner[1]);
    for (Op outer = OP_ADD; op == OP_ADD && outer <= OP_SUBTRACT; outer++) {
        inner = hidden_operands_of(outer, x, constant);
        if (inner && (is_folded(inner[0]) || is_folded(inner[1])))
            decline(context_of(x->node), DECLINE_VALUE, "XLA may join constants across a reshape");
    }
    return plain(op, x, constant);
}

static Value *sum(Value *a, Value *b)
{
    if (is_folded(a) == is_folded(b))
        return plain(OP_ADD, a, b);
    return is_folded(b) ? with_constant(OP_ADD, a, b) : with_constant(OP_ADD, b, a);
}

static Value *difference(Value *a, Value *b)
{
    return is_folded(b) ? sum(a, plain(OP_NEGATE, b, NULL)) : plain(OP_SUBTRACT, a, b);
}

/* ---- Products, quotients and powers ---- */

/* Which factor of a product is a constant scalar, or -1. XLA moves it to a smaller operand. */
static int scale_of(Value *const *factors)
{
    for (int side = 0; factors && side < 2; side++)
        if (is_folded(factors[side]) && !factors[side]->node->shape.rank)
            return side;
    return -1;
}

static Value *product(Value *a, Value *b)
{
    Value *sides[] = {a, b};
    for (int side = 0; side < 2; side++) {
        Value *const *flag = operands_of(OP_CAST, sides[side], sides[!side]);
        if (flag)
            return tensor_value(choose(flag[0]->node, sides[!side]->node, like(a->node, 0)));
    }
    if (exponent_of(a, b) && exponent_of(b, a))
        return plain(OP_EXP, sum(exponent_of(a, b)[0], exponent_of(b, a)[0]), NULL);
    if (is_folded(a) != is_folded(b))
        return with_constant(OP_MULTIPLY, sides[is_folded(a)], sides[is_folded(b)]);
    for (int side = 0; side < 2; side++) {
        Value *const *factors = operands_of(OP_MULTIPLY, sides[side], sides[!side]);
        int scale = is_stretched(sides[!side], sides[side]) ? scale_of(factors) : -1;
        if (scale >= 0)
            return plain(OP_MULTIPLY, factors[!scale], product(sides[!side], factors[scale]));
    }
    Value *result = plain(OP_MULTIPLY, a, b);
    for (int side = 0; side < 2; side++) {
        guard(OP_CAST, sides[side], sides[!side], result);
        if (hidden_operands_of(OP_EXP, sides[!side], sides[side]))
            guard(OP_EXP, sides[side], sides[!side], result);
    }
    return result;
}

static Value *quotient(Value *a, Value *b)
{
    if (exponent_of(a, b) && exponent_of(b, a))
        return plain(OP_EXP, difference(exponent_of(a, b)[0], exponent_of(b, a)[0]), NULL);
    if (exponent_of(b, a))
        return product(a, plain(OP_EXP, plain(OP_NEGATE, exponent_of(b, a)[0], NULL), NULL));
    bool is_inverted_first = is_folded(b) || (is_stretched(b, a) && !rewrites_exponentials(b));
    if (is_inverted_first && !is_folded(a))
        return product(a, plain(OP_DIVIDE, constant_like(b, 1), b));
    Value *const *above = operands_of(OP_DIVIDE, a, b);
    Value *const *below = operands_of(OP_DIVIDE, b, a);
    if (above && below)
        return quotient(product(above[0], below[1]), product(above[1], below[0]));
    if (above)
        return quotient(above[0], product(above[1], b));
    if (below)
        return quotient(product(a, below[1]), below[0]);
    Value *result = plain(OP_DIVIDE, a, b);
    guard(OP_EXP, b, a, result);
    guard(OP_DIVIDE, a, b, result);
    guard(OP_DIVIDE, b, a, result);
    return result;
}

static Value *logarithm(Value *x)
{
    if (exponent_of(x, NULL))
        return exponent_of(x, NULL)[0];
    Value *const *power = operands_of(OP_POWER, x, NULL);
    if (power) {
        Node *exponent = power[1]->node, *zero = like(exponent, 0);
        Node *scaled = multiply(unary(OP_LOG, magnitude(power[0]->node)), exponent);
        return tensor_value(choose(equal(exponent, zero), zero, scaled));
    }
    Value *result = plain(OP_LOG, x, NULL);
    guard(OP_EXP, x, NULL, result);
    guard(OP_POWER, x, NULL, result);
    return result;
}

static Value *root(Value *x)
{
    Value *const *factors = rewrites_exponentials(x) ? operands_of(OP_MULTIPLY, x, NULL) : NULL;
    if (factors && factors[0]->node == factors[1]->node)
        return plain(OP_MAGNITUDE, factors[0], NULL);
    Value *result = plain(OP_SQRT, x, NULL);
    guard(OP_MULTIPLY, x, NULL, result);
    return result;
}

/* NULL if it stays a power. */
static Value *power(Value *x, Value *y)
{
    if (exponent_of(x, y))
        return plain(OP_EXP, product(exponent_of(x, y)[0], y), NULL);
    if (is_stretched(x, y) || !is_folded(y))
        return NULL;
    if (is_filled_with(y->node, 1))
        return x;
    if (is_filled_with(y->node, 2))
        return product(x, x);
    if (is_filled_with(y->node, 0.5) && operands_of(OP_MULTIPLY, x, NULL))
        return root(x);
    if (is_filled_with(y->node, 3))
        return product(x, product(x, x));
    return is_filled_with(y->node, -1) ? quotient(constant_like(x, 1), x) : NULL;
}

static Value *zero_where_zero(const Value *tested, const Value *value)
{
    Node *zero = like(tested->node, 0);
    return tensor_value(choose(equal(tested->node, zero), zero, value->node));
}

/* ---- Fused multiply-add ---- */

/* Whether this op alone reads the value, and whatever the value is merely another name for. */
static bool is_only_read_here(const TfOp *tf_op, const Value *value)
{
    for (; value && value->origin; value = viewed(value))
        if (!has_one_reader(tf_op, value))
            return false;
    return true;
}

/* XLA's exponential ends in a product too. */
static bool may_be_product(const Node *node)
{
    while (is_view(node->op) || node->op == OP_GATHER)
        node = node->inputs[0];
    return node->op == OP_MULTIPLY || node->op == OP_EXP;
}

/* Whether XLA fuses such a product depends on how it groups the ops. That changes only a last bit,
 * unless the product has overflowed and the other term is large enough to bring it back. */
static void guard_overflow(Node *term, Node *other, Op op)
{
    double large = term->dtype == F32 ? 1e30 : 1e290;
    Node *against = multiply(other, op == OP_ADD ? unary(OP_NEGATE, sign(term)) : sign(term));
    Node *has_overflowed = equal(magnitude(term), infinity_like(term));
    require(logical_not(both(has_overflowed, less(like(term, large), against))),
            "a product has overflowed");
}

/* XLA rounds a product and the sum that alone reads it once, where the processor can. */
static Value *contracted(const TfOp *tf_op, Value *result)
{
    Op op = result->origin ? result->origin->op : OP_NONE;
    if ((op != OP_ADD && op != OP_SUBTRACT) || is_folded(result))
        return result;
    Value *const *terms = result->origin->operands;
    for (int side = 0; side < 2; side++) {
        Value *term = terms[side], *other = terms[!side];
        Value *const *factors = operands_of(OP_MULTIPLY, term, other);
        if (factors && term->node != other->node && is_only_read_here(tf_op, term)) {
            Node *operands[] = {factors[0]->node, factors[1]->node, other->node};
            Node **subtracted = &operands[side ? 0 : 2];
            if (op == OP_SUBTRACT)
                *subtracted = unary(OP_NEGATE, *subtracted);
            Node *fused = elementwise(OP_MULTIPLY_ADD, result->node->dtype, operands);
            return tensor_from(fused, *result->origin);
        }
        if (may_be_product(term->node) && !is_folded(term))
            guard_overflow(term->node, other->node, op);
    }
    return result;
}

/* ---- The ops ---- */

/* Makes the value this op's result, whose readers can then be counted. */
static void output_formula(TfOp *tf_op, Value *value)
{
    if (value->origin && !value->origin->invocation) {
        value = tensor_from(value->node, *value->origin);
        value->origin->invocation = tf_op->invocation;
        value->origin->node_number = tf_op->node_number;
    }
    output_value(tf_op, 0, value);
}

/* Defines the lowering of an op on floats from its operands `x` and, if it has two, `y`. */
#define XLA_FORMULA(name, expression)                                                              \
    static void name(TfOp *tf_op)                                                                  \
    {                                                                                              \
        Value *x = input_of_kind(tf_op, 0, VALUE_TENSOR);                                          \
        Value *y = input_of_kind(tf_op, tf_op->node->input_count > 1, VALUE_TENSOR);               \
        if (dtype_in(x->node->dtype, FLOATS) && y->node->dtype == x->node->dtype)                  \
            output_formula(tf_op, expression);                                                     \
        else                                                                                       \
            lower_as_usual(tf_op);                                                                 \
    }

static Value *usual_result(TfOp *tf_op, Op op)
{
    lower_as_usual(tf_op);
    tf_op->outputs[0]->origin->op = op;
    return tf_op->outputs[0];
}

static Value *any_power(TfOp *tf_op, Value *x, Value *y)
{
    Value *result = power(x, y);
    if (!result)
        guard(OP_EXP, x, y, result = usual_result(tf_op, OP_POWER));
    return result;
}

static Value *squared(Value *x)
{
    return product(x, x);
}

XLA_FORMULA(lower_sum, contracted(tf_op, sum(x, y)))
XLA_FORMULA(lower_difference, contracted(tf_op, difference(x, y)))
XLA_FORMULA(lower_product, product(x, y))
XLA_FORMULA(lower_quotient, quotient(x, y))
XLA_FORMULA(lower_floor_quotient, plain(OP_FLOOR, quotient(x, y), NULL))
XLA_FORMULA(lower_reciprocal, quotient(constant_like(x, 1), x))
XLA_FORMULA(lower_square, squared(x))
XLA_FORMULA(lower_squared_difference, squared(contracted(tf_op, difference(x, y))))
XLA_FORMULA(lower_exponential, plain(OP_EXP, x, NULL))
XLA_FORMULA(lower_logarithm, logarithm(x))
XLA_FORMULA(lower_root, root(x))
XLA_FORMULA(lower_power, any_power(tf_op, x, y))
XLA_FORMULA(lower_divide_no_nan, zero_where_zero(y, quotient(x, y)))
XLA_FORMULA(lower_multiply_no_nan, zero_where_zero(y, product(x, y)))
XLA_FORMULA(lower_xdivy, zero_where_zero(x, quotient(x, y)))
XLA_FORMULA(lower_xlogy, zero_where_zero(x, product(x, logarithm(y))))

/* To XLA a bias and a sum of many are plain sums, from left to right. */
static void lower_long_sum(TfOp *tf_op)
{
    lower_as_usual(tf_op); /* It checks the shapes. */
    const Value *usual = tf_op->outputs[0];
    if (usual->kind != VALUE_TENSOR || !dtype_in(usual->node->dtype, FLOATS))
        return;
    if (string_attribute(tf_op, "data_format", "NHWC")[1] == 'C') {
        if (is_folded(tf_op->inputs[0]) || is_folded(tf_op->inputs[1]))
            decline(tf_op->context, DECLINE_VALUE, "XLA may join a constant bias with others");
        if (may_be_product(tf_op->inputs[0]->node))
            required_finite(tf_op->inputs[0]->node);
        return;
    }
    Value *total = tf_op->inputs[0];
    for (int i = 1; i < tf_op->node->input_count; i++)
        total = contracted(tf_op, sum(total, tf_op->inputs[i]));
    output_formula(tf_op, total);
}

const Rule xla_algebra_rules[] = {
    {"Add", lower_sum},
    {"AddN", lower_long_sum},
    {"AddV2", lower_sum},
    {"BiasAdd", lower_long_sum},
    {"Div", lower_quotient},
    {"DivNoNan", lower_divide_no_nan},
    {"Exp", lower_exponential},
    {"FloorDiv", lower_floor_quotient},
    {"Inv", lower_reciprocal},
    {"Log", lower_logarithm},
    {"Mul", lower_product},
    {"MulNoNan", lower_multiply_no_nan},
    {"Pow", lower_power},
    {"RealDiv", lower_quotient},
    {"Reciprocal", lower_reciprocal},
    {"Sqrt", lower_root},
    {"Square", lower_square},
    {"SquaredDifference", lower_squared_difference},
    {"Sub", lower_difference},
    {"Xdivy", lower_xdivy},
    {"Xlogy", lower_xlogy},
    {0},
};
