#include "frontend/rewrites/grappler.h"

#include "frontend/ops/formulas.h"

/* Of sums inside one another that a constant is moved through. It bounds the recursion. */
enum { MOST_MOVES = 64 };

bool makes_rewrites(const Program *program, int kind)
{
    return program->options.graph_rewrites && !(program->options.skipped_rewrites & kind);
}

/* Grappler replaces no op whose result a session fetches. */
static bool may_replace(const TfOp *tf_op)
{
    return makes_rewrites(tf_op->program, STEPFUSE_FUSING) &&
           !int_attribute(tf_op, "_fetched", false);
}

/* ---- Constants move toward the leaves of sums and products ---- */

typedef struct {
    Value *value;
    bool is_inverse; /* it is subtracted, or divided by */
} Term;

static Op group_of(Op op)
{
    return op == OP_SUBTRACT ? OP_ADD : op == OP_DIVIDE ? OP_MULTIPLY : op;
}

static Value *combined(Op op, Value *a, Value *b)
{
    Origin origin = {.op = op, .operands = {a, b}, .is_folded = is_folded(a) && is_folded(b)};
    return tensor_from(binary(op, a->node, b->node), origin);
}

/* What is left of an op that changes nothing. It has readers of its own. */
static Value *passed_on(const TfOp *tf_op, const Value *kept)
{
    Origin origin = {.is_folded = is_folded(kept)};
    if (kept->origin && kept->origin->op != OP_NONE && has_one_reader(tf_op, kept))
        origin = *kept->origin;
    origin.invocation = NULL;
    return tensor_from(kept->node, origin);
}

static Value *moved(const TfOp *tf_op, Op op, Value *a, Value *b, int moves);

/* The two terms, or if both are inverse, the inverse of that. */
static Term joined(const TfOp *tf_op, Op group, Term a, Term b, int moves)
{
    Op inverse = group == OP_ADD ? OP_SUBTRACT : OP_DIVIDE;
    if (a.is_inverse == b.is_inverse)
        return (Term){moved(tf_op, group, a.value, b.value, moves), a.is_inverse};
    return (Term){a.is_inverse ? moved(tf_op, inverse, b.value, a.value, moves)
                               : moved(tf_op, inverse, a.value, b.value, moves)};
}

static bool is_neutral(const Value *value, Op group)
{
    return is_folded(value) && is_filled_with(value->node, group == OP_MULTIPLY);
}

/* In a product, meeting anything but another constant would change only last bits. */
static bool can_meet(const Value *constant, const Value *leaf, Op group)
{
    int64_t size = static_size(&leaf->node->shape);
    return is_folded(leaf) ||
           (group == OP_ADD && (size < 0 || static_size(&constant->node->shape) <= size));
}

/* Where one operand is a constant, and the other a like op that nothing else reads, the constant
 * joins that op's constant operand, or else its second. */
static Value *moved(const TfOp *tf_op, Op op, Value *a, Value *b, int moves)
{
    Op group = group_of(op);
    if (is_neutral(b, group) || (op == group && is_neutral(a, group))) {
        Value *kept = is_neutral(b, group) ? a : b;
        if (binary(op, a->node, b->node) == kept->node)
            return passed_on(tf_op, kept);
    }
    if (is_folded(a) == is_folded(b) || moves == MOST_MOVES)
        return combined(op, a, b);
    if (op == OP_DIVIDE && is_folded(b))
        return moved(tf_op, OP_MULTIPLY, a,
                     tensor_from(reciprocal(b->node), (Origin){.is_folded = true}), moves);

    Term outer[] = {{a}, {b, op != group}};
    Term constant = outer[is_folded(b)], child = outer[is_folded(a)];
    const Origin *inner = child.value->origin;
    if (!inner || group_of(inner->op) != group)
        return combined(op, a, b);
    Term leaves[] = {{inner->operands[0], child.is_inverse},
                     {inner->operands[1], child.is_inverse != (inner->op != group)}};
    int met = !is_folded(leaves[0].value);
    if (!can_meet(constant.value, leaves[met].value, group) || !has_one_reader(tf_op, child.value))
        return combined(op, a, b);
    Term pair = joined(tf_op, group, constant, leaves[met], moves + 1);
    return joined(tf_op, group, leaves[!met], pair, moves + 1).value;
}

Value *regrouped(const TfOp *tf_op, Op op)
{
    Value *a = input_of_kind(tf_op, 0, VALUE_TENSOR), *b = input_of_kind(tf_op, 1, VALUE_TENSOR);
    Value *result = makes_rewrites(tf_op->program, STEPFUSE_FOLDING) ? moved(tf_op, op, a, b, 0)
                                                                     : combined(op, a, b);
    result->origin->invocation = tf_op->invocation;
    result->origin->node_number = tf_op->node_number;
    return result;
}

/* ---- Two ops become one ---- */

static bool is_made_by(const Value *value, const char *op)
{
    return maker_of(value) && IS_ONE_OF(maker_of(value), op) && value->origin->operands[0];
}

static bool is_ones_for(const Value *ones, const Value *other, const Node *result)
{
    return is_neutral(ones, OP_MULTIPLY) && same_shape(&other->node->shape, &result->shape);
}

Node *fused_logarithm(const TfOp *tf_op)
{
    const Value *x = input_of_kind(tf_op, 0, VALUE_TENSOR);
    if (!may_replace(tf_op) || !x->origin || is_folded(x))
        return NULL;
    Value *const *operands = x->origin->operands;
    if (is_made_by(x, "Softmax") && has_one_reader(tf_op, x))
        return log_softmax(operands[0]->node);
    for (int side = 0; x->origin->op == OP_ADD && side < 2; side++)
        if (is_ones_for(operands[!side], operands[side], x->node))
            return unary(OP_LOG1P, operands[side]->node);
    return NULL;
}

Node *fused_difference(const TfOp *tf_op)
{
    const Value *x = input_of_kind(tf_op, 0, VALUE_TENSOR),
                *y = input_of_kind(tf_op, 1, VALUE_TENSOR);
    if (!may_replace(tf_op) || !is_made_by(x, "Exp") || is_folded(x) ||
        !is_ones_for(y, x, subtract(x->node, y->node)))
        return NULL;
    return unary(OP_EXPM1, x->origin->operands[0]->node);
}

/* ---- Extremes are sought before a monotonic function ---- */

static bool is_falling(const GraphNode *node)
{
    return IS_ONE_OF(node, "Acos", "Erfc", "Neg", "Rsqrt");
}

/* A ReLU that can be fused into the op before it stays where it is. */
static bool is_rising(const GraphNode *node, const GraphNode *before)
{
    if (IS_ONE_OF(node, "Relu", "Relu6"))
        return !before || !IS_ONE_OF(before, "BiasAdd", "BiasAddV1", "FusedBatchNorm",
                                     "FusedBatchNormV2", "FusedBatchNormV3");
    return IS_ONE_OF(node, "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Elu", "Erf", "Exp",
                     "Expm1", "Floor", "Log", "Log1p", "Rint", "Selu", "Sigmoid", "Sign", "Sinh",
                     "Softplus", "Softsign", "Sqrt", "Tanh");
}

/* From TensorFlow 2.22 on, a position is sought before only these, which merge no two values. */
static bool keeps_positions(const TfOp *tf_op, const GraphNode *function)
{
    return tf_op->program->options.tensorflow_release < 222 ||
           IS_ONE_OF(function, "Acosh", "Asin", "Asinh", "Log", "Log1p", "Neg", "Rsqrt", "Sqrt");
}

bool skip_monotonic(const TfOp *tf_op, TfOp *skipping)
{
    const Value *x = input_of_kind(tf_op, 0, VALUE_TENSOR);
    const GraphNode *function = maker_of(x);
    if (!may_replace(tf_op) || !function || is_folded(x) || function->input_count != 1 ||
        tf_op->node->input_count != 2 || tf_op->skipped_count == MOST_MOVES)
        return false;
    if (IS_ONE_OF(tf_op->node, "ArgMax", "ArgMin") && !keeps_positions(tf_op, function))
        return false;
    Value *operand = x->origin->operands[0];
    if (!(is_falling(function) || is_rising(function, maker_of(operand))) ||
        !has_one_reader(tf_op, x))
        return false;
    *skipping = *tf_op;
    skipping->inputs = NEW(tf_op->context, Value *, 2);
    skipping->inputs[0] = operand;
    skipping->inputs[1] = tf_op->inputs[1];
    skipping->skipped_count++;
    if (is_falling(function))
        skipping->variant = tf_op->variant == OP_MAXIMUM ? OP_MINIMUM : OP_MAXIMUM;
    return true;
}

void apply_skipped(TfOp *tf_op, const TfOp *skipping)
{
    TfOp applying = *tf_op;
    applying.node = maker_of(tf_op->inputs[0]);
    applying.variant = applying.node->rule->variant;
    applying.inputs = (Value *[]){skipping->outputs[0]};
    applying.node->rule->lower(&applying);
}
