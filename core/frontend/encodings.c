#include "frontend/encodings.h"

#include <math.h>
#include <string.h>

#include "frontend/rewrites/uses.h"

Op rounding_of(int64_t tensorflow_dtype)
{
    return tensorflow_dtype == FLOAT16_DTYPE    ? OP_TO_FLOAT16
           : tensorflow_dtype == BFLOAT16_DTYPE ? OP_TO_BFLOAT16
                                                : OP_NONE;
}

Dtype stored_dtype(Context *context, int64_t tensorflow_dtype)
{
    return rounding_of(tensorflow_dtype) ? U16 : dtype_of_number(context, tensorflow_dtype);
}

/* ---- The bits of 16-bit floats ---- */

/* Of float16: its least normal and its infinity, and what float32's exponent has over its own. */
enum { NORMAL = 0x400, INFINITE = 0x7C00, SIGN = 0x8000, BIAS = 112 << 10, SPARE_BITS = 13 };

static Node *shifted(Node *bits, int places)
{
    return binary(places < 0 ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT, bits,
                  like(bits, fabs((double)places)));
}

static Node *bias_where(Node *is_finite, Node *model)
{
    return choose(is_finite, like(model, BIAS), like(model, 2 * BIAS));
}

static Node *float16_value(Node *bits)
{
    Node *size = both(bits, like(bits, SIGN - 1)), *tiny = cast(size, F32);
    Node *wide = shifted(add(size, bias_where(less(size, like(size, INFINITE)), size)), SPARE_BITS);
    wide = choose(less(size, like(size, NORMAL)), bitcast(multiply(tiny, like(tiny, 0x1p-24)), I32),
                  wide);
    return bitcast(either(wide, shifted(both(bits, like(bits, SIGN)), 16)), F32);
}

static Node *float16_bits(Node *value)
{
    Node *size = unary(OP_MAGNITUDE, value), *bits = shifted(bitcast(size, I32), -SPARE_BITS);
    bits = choose(less(size, like(size, 0x1p-14)), cast(multiply(size, like(size, 0x1p24)), I32),
                  subtract(bits, bias_where(less(size, like(size, INFINITY)), bits)));
    return either(bits, both(shifted(bitcast(value, I32), -16), like(bits, SIGN)));
}

Node *decoded(Node *stored, int64_t tensorflow_dtype)
{
    if (!rounding_of(tensorflow_dtype))
        return stored;
    Node *bits = cast(stored, I32);
    return tensorflow_dtype == FLOAT16_DTYPE ? float16_value(bits)
                                             : bitcast(shifted(bits, 16), F32);
}

Node *encoded(Node *value, int64_t tensorflow_dtype)
{
    if (value->dtype != dtype_of_number(context_of(value), tensorflow_dtype))
        decline(context_of(value), DECLINE_DTYPE, "a value is not of its declared type");
    if (!rounding_of(tensorflow_dtype))
        return value;
    return cast(tensorflow_dtype == FLOAT16_DTYPE ? float16_bits(value)
                                                  : shifted(bitcast(value, I32), -16),
                U16);
}

double decoded_number(uint16_t bits, int64_t tensorflow_dtype)
{
    int places = fraction_places(tensorflow_dtype), top = (SIGN - 1) >> places;
    int exponent = bits >> places & top, fraction = bits & ((1 << places) - 1);
    double size = exponent == top ? (fraction ? NAN : INFINITY)
                  : exponent      ? ldexp(fraction + (1 << places), exponent - top / 2 - places)
                                  : ldexp(fraction, 1 - top / 2 - places);
    return bits & SIGN ? -size : size;
}

/* ---- Which rules hold for these types. Each list has a space on both sides of each op. ---- */

/* These only move elements, or count them. So do the ops on lists and optionals. */
static const char MOVING[] =
    " _Argument _Input Assert BatchToSpaceND BroadcastTo Case Concat ConcatV2 Const DeepCopy"
    " DepthToSpace DynamicPartition DynamicStitch EnsureShape ExpandDims FakeParam Fill Gather"
    " GatherNd GatherV2 Identity IdentityN If MirrorPad OneHot Pack Pad PadV2 PartitionedCall"
    " PlaceholderWithDefault PreventGradient RaggedGather RaggedTensorToSparse"
    " RaggedTensorToTensor Rank ReadVariableOp Reshape ResourceGather ReverseSequence ReverseV2"
    " Roll Select SelectV2 Shape ShapeN Size Slice Snapshot SpaceToBatchND SpaceToDepth"
    " SparseFillEmptyRows SparseToDense Split SplitV Squeeze StatefulPartitionedCall StatelessCase"
    " StatelessIf StatelessWhile StopGradient StridedSlice StridedSliceGrad Tile Transpose Unpack"
    " While ZerosLike ";

/* TensorFlow rounds each step of these formulas to 16 bits. */
static const char STEPWISE[] =
    " Abs Add AddN AddV2 BiasAdd Ceil ClipByValue Cos Div DivNoNan Elu EluGrad Equal Erf Exp Expm1"
    " Floor Greater GreaterEqual IsFinite IsInf IsNan LeakyRelu LeakyReluGrad Less LessEqual Log"
    " Log1p Maximum Minimum Mul MulNoNan Neg NotEqual OnesLike RealDiv Reciprocal ReciprocalGrad"
    " Relu Relu6 Relu6Grad ReluGrad RsqrtGrad Selu Sigmoid SigmoidGrad Sign Sin SoftplusGrad "
    "Softsign"
    " SoftsignGrad Sqrt Square SquaredDifference Sub Tanh TanhGrad ";

/* These are computed in float32 or better, and rounded once. Other ops keep running sums in 16
 * bits, in an order that only their kernels know. */
static const char ROUNDED_ONCE[] =
    " ArgMax ArgMin AssignAddVariableOp AssignSubVariableOp AssignVariableOp Cast Conv2D"
    " FusedBatchNormGradV3 FusedBatchNormV3 Max MaxPool Min Pow RandomStandardNormal RandomUniform"
    " Rsqrt StatelessRandomNormalV2 StatelessRandomUniformV2 StatelessTruncatedNormalV2"
    " TruncatedNormal ";
static const char PRODUCTS[] = " BatchMatMulV2 BatchMatMulV3 MatMul ";
static const char ONCE_IN_FLOAT16[] = " BiasAddGrad ";
static const char ONCE_IN_BFLOAT16[] = " Mean Sum ";
static const char ONCE_IN_ONEDNN[] =
    " AvgPool Conv2DBackpropFilter Conv2DBackpropInput DepthwiseConv2dNative"
    " DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput Einsum MaxPoolGrad"
    " Softmax ";

static bool is_among(const TfOp *tf_op, const char *ops)
{
    return strstr(ops, formatted(tf_op->context, " %s ", tf_op->node->op)) != NULL;
}

static bool is_on_container(const TfOp *tf_op)
{
    return strstr(tf_op->node->op, "TensorList") || strstr(tf_op->node->op, "Optional");
}

/* The rounding of the op's 16-bit types, or OP_NONE if strings are among them. */
static Op rounding_among(const Attribute *dtypes)
{
    Op rounding = OP_NONE;
    for (int i = 0; i < dtypes->count; i++) {
        if (dtypes->numbers[i] == STRING_DTYPE)
            return OP_NONE;
        rounding = rounding ? rounding : rounding_of(dtypes->numbers[i]);
    }
    return rounding;
}

static bool is_rounded_once(const TfOp *tf_op, Op rounding)
{
    if (is_among(tf_op, ROUNDED_ONCE) || is_among(tf_op, PRODUCTS))
        return true;
    if (rounding == OP_TO_FLOAT16)
        return is_among(tf_op, ONCE_IN_FLOAT16);
    return is_among(tf_op, ONCE_IN_BFLOAT16) ||
           (tf_op->program->options.onednn_bfloat16 && is_among(tf_op, ONCE_IN_ONEDNN));
}

/* Whether Grappler hands oneDNN this op and the addition of its bias as one. */
static bool takes_its_bias(const TfOp *tf_op)
{
    const GraphNode *node = tf_op->node;
    const StepfuseOptions *options = &tf_op->program->options;
    if (!options->graph_rewrites || !IS_ONE_OF(node, "MatMul", "Conv2D", "DepthwiseConv2dNative"))
        return false;
    bool is_biased = false;
    FOR_EACH (GraphNode, reader, node->readers)
        is_biased |= IS_ONE_OF(reader, "BiasAdd") && reader->inputs[0].node == node->number;
    return is_biased && !has_several_readers(tf_op->context, tf_op->lowering->graph,
                                             tf_op->invocation, (Reference){node->number, 0});
}

static Node *rounded_result(const TfOp *tf_op, Op rounding, Node *result)
{
    if (rounding == OP_TO_BFLOAT16 && tf_op->program->options.onednn_bfloat16)
        return takes_its_bias(tf_op) ? result : unary(rounding, result);
    if (rounding != OP_TO_BFLOAT16 || !is_among(tf_op, PRODUCTS))
        return unary(rounding, result);
    Node *bits = bitcast(result, I32); /* Eigen's product is cut short. */
    return bitcast(both(bits, like(bits, -(1 << 16))), F32);
}

static void round_outputs(TfOp *tf_op, const Attribute *dtypes)
{
    for (int i = 0; i < tf_op->node->output_count && i < dtypes->count; i++) {
        Op rounding = rounding_of(dtypes->numbers[i]);
        Value *result = tf_op->outputs[i];
        if (rounding && result && result->kind == VALUE_TENSOR && result->node->dtype == F32) {
            tf_op->outputs[i] = value_new(tf_op->context, *result);
            tf_op->outputs[i]->node = rounded_result(tf_op, rounding, result->node);
        }
    }
}

void lower_encoded(TfOp *tf_op, const Rule *rule)
{
    const Attribute *dtypes = attribute(tf_op, "_dtypes", ATTRIBUTE_INTS);
    Op rounding = rounding_among(dtypes);
    bool is_stepwise = rounding && is_among(tf_op, STEPWISE);
    bool computes = is_stepwise || (rounding && is_rounded_once(tf_op, rounding));
    /* XLA keeps more bits between ops, where it sees fit. */
    computes &= !tf_op->program->options.uses_xla && !int_attribute(tf_op, "Truncate", false);
    if (!computes && !is_among(tf_op, MOVING) && !is_on_container(tf_op))
        decline(tf_op->context, DECLINE_DTYPE, "%s of %s", tf_op->node->op,
                rounding ? "16-bit floats" : "strings");
    tf_op->program->rounding = is_stepwise ? rounding : OP_NONE;
    rule->lower(tf_op);
    tf_op->program->rounding = OP_NONE;
    /* A list of gradients may hold a sum. */
    if ((computes && !is_stepwise) || is_on_container(tf_op))
        round_outputs(tf_op, dtypes);
}
