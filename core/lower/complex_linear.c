/* Ops that are linear in their complex operands, and so come from their real forms. */
#include <string.h>

#include "lower/complex.h"
#include "lower/lower.h"

/* Lowers the real form on one part of the first operand, and one of each other complex operand. */
static Value **on_parts(const Site *site, int first_part, int other_part)
{
    const Rule *rule = find_rule(site->node->op + strlen(COMPLEX_FORM));
    Site real = *site;
    real.variant = rule->variant;
    real.inputs = NEW(site->context, Value *, site->node->input_count);
    real.outputs = NEW(site->context, Value *, site->node->output_count);
    for (int i = 0; i < site->node->input_count; i++) {
        Value *operand = site->inputs[i];
        bool is_complex = operand->kind == VALUE_COMPLEX;
        real.inputs[i] = is_complex ? operand->parts.items[i ? other_part : first_part] : operand;
    }
    rule->lower(&real);
    return real.outputs;
}

static Node *result_of(const Site *site, Value **results, int index)
{
    if (index >= site->node->output_count || !results[index] ||
        results[index]->kind != VALUE_TENSOR)
        decline(site->context, DECLINE_MALFORMED, "%s lacks result %d", site->node->op, index);
    return results[index]->node;
}

/* The variant tells whether the result is conjugated. */
static void lower_linear(Site *site)
{
    Value **real = on_parts(site, 0, 0), **imaginary = on_parts(site, 1, 1);
    for (int i = 0; i < site->node->output_count; i++) {
        Complex z = {result_of(site, real, i), result_of(site, imaginary, i)};
        output_complex(site, i, site->variant ? conjugate(z) : z);
    }
}

static void lower_measure(Site *site)
{
    site->outputs = on_parts(site, 0, 0);
}

/* The product of a part of each operand. An adjoint's imaginary part has the other sign. */
static Node *term(const Site *site, int first_part, int second_part)
{
    Node *product = result_of(site, on_parts(site, first_part, second_part), 0);
    bool first_flips = first_part && int_attribute(site, "adj_x", false);
    bool second_flips = second_part && int_attribute(site, "adj_y", false);
    return first_flips == second_flips ? product : unary(OP_NEGATE, product);
}

static void lower_product(Site *site)
{
    if (site->node->input_count == 1) {
        lower_linear(site);
        return;
    }
    Node *real = term(site, 0, 0), *imaginary = term(site, 0, 1);
    real = subtract(real, term(site, 1, 1));
    output_complex(site, 0, (Complex){real, add(imaginary, term(site, 1, 0))});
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
