/* Ops that are linear in their complex operands, and so come from their real forms. */
#include <string.h>

#include "frontend/lower.h"
#include "frontend/ops/math/complex.h"

/* Lowers the real form on one part of the first operand, and one of each other complex operand. */
static Value **on_parts(const TfOp *tf_op, int first_part, int other_part)
{
    const Rule *rule = find_rule(tf_op->node->op + strlen(COMPLEX_FORM));
    TfOp real = *tf_op;
    real.variant = rule->variant;
    real.inputs = NEW(tf_op->context, Value *, tf_op->node->input_count);
    real.outputs = NEW(tf_op->context, Value *, tf_op->node->output_count);
    for (int i = 0; i < tf_op->node->input_count; i++) {
        Value *operand = tf_op->inputs[i];
        bool is_complex = operand->kind == VALUE_COMPLEX;
        real.inputs[i] = is_complex ? operand->parts.items[i ? other_part : first_part] : operand;
    }
    rule->lower(&real);
    return real.outputs;
}

static Node *result_of(const TfOp *tf_op, Value **results, int index)
{
    if (index >= tf_op->node->output_count || !results[index] ||
        results[index]->kind != VALUE_TENSOR)
        decline(tf_op->context, DECLINE_MALFORMED, "%s lacks result %d", tf_op->node->op, index);
    return results[index]->node;
}

/* The variant tells whether the result is conjugated. */
static void lower_linear(TfOp *tf_op)
{
    Value **real = on_parts(tf_op, 0, 0), **imaginary = on_parts(tf_op, 1, 1);
    for (int i = 0; i < tf_op->node->output_count; i++) {
        Complex z = {result_of(tf_op, real, i), result_of(tf_op, imaginary, i)};
        output_complex(tf_op, i, tf_op->variant ? conjugate(z) : z);
    }
}

static void lower_measure(TfOp *tf_op)
{
    tf_op->outputs = on_parts(tf_op, 0, 0);
}

/* The product of a part of each operand. An adjoint's imaginary part has the other sign. */
static Node *term(const TfOp *tf_op, int first_part, int second_part)
{
    Node *product = result_of(tf_op, on_parts(tf_op, first_part, second_part), 0);
    bool first_flips = first_part && int_attribute(tf_op, "adj_x", false);
    bool second_flips = second_part && int_attribute(tf_op, "adj_y", false);
    return first_flips == second_flips ? product : unary(OP_NEGATE, product);
}

static void lower_product(TfOp *tf_op)
{
    if (tf_op->node->input_count == 1) {
        lower_linear(tf_op);
        return;
    }
    Node *real = term(tf_op, 0, 0), *imaginary = term(tf_op, 0, 1);
    real = subtract(real, term(tf_op, 1, 1));
    output_complex(tf_op, 0, (Complex){real, add(imaginary, term(tf_op, 1, 0))});
}

const Rule complex_linear_rules[] = {
    {COMPLEX_FORM "Add", lower_linear},
    {COMPLEX_FORM "AddN", lower_linear},
    {COMPLEX_FORM "AddV2", lower_linear},
    {COMPLEX_FORM "BatchMatMulV2", lower_product},
    {COMPLEX_FORM "BroadcastTo", lower_linear},
    {COMPLEX_FORM "ConcatV2", lower_linear},
    {COMPLEX_FORM "ConjugateTranspose", lower_linear, true},
    {COMPLEX_FORM "Cumsum", lower_linear},
    {COMPLEX_FORM "Diag", lower_linear},
    {COMPLEX_FORM "DiagPart", lower_linear},
    {COMPLEX_FORM "DynamicStitch", lower_linear},
    {COMPLEX_FORM "Einsum", lower_product},
    {COMPLEX_FORM "EnsureShape", lower_linear},
    {COMPLEX_FORM "ExpandDims", lower_linear},
    {COMPLEX_FORM "Fill", lower_linear},
    {COMPLEX_FORM "GatherNd", lower_linear},
    {COMPLEX_FORM "GatherV2", lower_linear},
    {COMPLEX_FORM "MatMul", lower_product},
    {COMPLEX_FORM "MatrixBandPart", lower_linear},
    {COMPLEX_FORM "MatrixDiagPartV3", lower_linear},
    {COMPLEX_FORM "MatrixDiagV3", lower_linear},
    {COMPLEX_FORM "Mean", lower_linear},
    {COMPLEX_FORM "Neg", lower_linear},
    {COMPLEX_FORM "Pack", lower_linear},
    {COMPLEX_FORM "Pad", lower_linear},
    {COMPLEX_FORM "Rank", lower_measure},
    {COMPLEX_FORM "Reshape", lower_linear},
    {COMPLEX_FORM "ReverseV2", lower_linear},
    {COMPLEX_FORM "Roll", lower_linear},
    {COMPLEX_FORM "ScatterNd", lower_linear},
    {COMPLEX_FORM "Select", lower_linear},
    {COMPLEX_FORM "SelectV2", lower_linear},
    {COMPLEX_FORM "Shape", lower_measure},
    {COMPLEX_FORM "ShapeN", lower_measure},
    {COMPLEX_FORM "Size", lower_measure},
    {COMPLEX_FORM "Slice", lower_linear},
    {COMPLEX_FORM "Split", lower_linear},
    {COMPLEX_FORM "SplitV", lower_linear},
    {COMPLEX_FORM "Squeeze", lower_linear},
    {COMPLEX_FORM "StridedSlice", lower_linear},
    {COMPLEX_FORM "StridedSliceGrad", lower_linear},
    {COMPLEX_FORM "Sub", lower_linear},
    {COMPLEX_FORM "Sum", lower_linear},
    {COMPLEX_FORM "Tile", lower_linear},
    {COMPLEX_FORM "Transpose", lower_linear},
    {COMPLEX_FORM "Unpack", lower_linear},
    {COMPLEX_FORM "UnsortedSegmentSum", lower_linear},
    {COMPLEX_FORM "ZerosLike", lower_linear},
    {0},
};
