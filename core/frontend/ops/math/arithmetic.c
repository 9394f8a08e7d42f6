/* Elementwise arithmetic, comparisons and logic. */
#include "frontend/ops/formulas.h"
#include "frontend/rewrites/grappler.h"

static bool is_float(const Node *x)
{
    return dtype_in(x->dtype, FLOATS);
}

static Node *zero_where_zero(Node *tested, Node *value)
{
    return choose(equal(tested, like(tested, 0)), like(value, 0), value);
}

static Node *clamp_shift(Node *amount)
{
    Node *most = like(amount, 8 * dtype_info[amount->dtype].bytes - 1);
    return minimum(maximum(amount, like(amount, 0)), most);
}

UNARY_FORMULA(lower_unary, unary((Op)tf_op->variant, x))
UNARY_FORMULA(lower_rounding, is_float(x) ? unary((Op)tf_op->variant, x) : x)
UNARY_FORMULA(lower_abs, dtype_in(x->dtype, UNSIGNED) ? x : magnitude(x))
UNARY_FORMULA(lower_sign, sign(x))
UNARY_FORMULA(lower_square, square(x))
UNARY_FORMULA(lower_reciprocal, reciprocal(x))
UNARY_FORMULA(lower_rsqrt, reciprocal(unary(OP_SQRT, x)))
UNARY_FORMULA(lower_is_nan, not_equal(x, x))
UNARY_FORMULA(lower_is_inf, equal(unary(OP_MAGNITUDE, x), infinity_like(x)))
UNARY_FORMULA(lower_is_finite, is_finite(x))
UNARY_FORMULA(lower_not, binary(OP_XOR, x, like(x, -1)))
BINARY_FORMULA(lower_binary, binary((Op)tf_op->variant, x, y))
BINARY_FORMULA(lower_mirrored, binary((Op)tf_op->variant, y, x))
BINARY_FORMULA(lower_atan2, flushed_binary(OP_ATAN2, x, y))
BINARY_FORMULA(lower_shift, binary((Op)tf_op->variant, x, clamp_shift(y)))
BINARY_FORMULA(lower_squared_difference, square(subtract(x, y)))
BINARY_FORMULA(lower_divide_no_nan, zero_where_zero(y, divide(x, y)))
BINARY_FORMULA(lower_multiply_no_nan, zero_where_zero(y, multiply(x, y)))
BINARY_FORMULA(lower_xdivy, zero_where_zero(x, divide(x, y)))
BINARY_FORMULA(lower_xlogy, zero_where_zero(x, multiply(x, unary(OP_LOG, y))))
BINARY_FORMULA(lower_xlog1py, zero_where_zero(x, multiply(x, unary(OP_LOG1P, y))))
/* In these three a zero gradient stays zero, even where the result was NaN or infinite. */
BINARY_FORMULA(lower_sqrt_gradient,
               zero_where_zero(y, divide(multiply(like(x, 0.5), conform(y, x->shape)), x)))
BINARY_FORMULA(lower_rsqrt_gradient,
               zero_where_zero(y, multiply(multiply(like(x, -0.5), square(x)),
                                           multiply(conform(y, x->shape), x))))
BINARY_FORMULA(lower_reciprocal_gradient,
               zero_where_zero(y, unary(OP_NEGATE, multiply(conform(y, x->shape), square(x)))))
BINARY_FORMULA(lower_approximately_equal, less(unary(OP_MAGNITUDE, subtract(x, y)),
                                               like(x, float_attribute(tf_op, "tolerance", 1e-5))))

/* In TensorFlow's wheels a negative float wraps. AVX-512's unsigned conversions would saturate. */
static Node *wrapped_unsigned(Node *x, Dtype dtype)
{
    Node *wrapped = cast(cast(x, I64), dtype);
    return dtype == U32 ? wrapped : choose(less(x, like(x, 0)), wrapped, cast(x, dtype));
}

static void lower_cast(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Dtype dtype = dtype_attribute(tf_op, "DstT", DTYPE_COUNT);
    if (int_attribute(tf_op, "Truncate", false) && x->dtype == F64 && dtype == F32)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "Truncate");
    /* TensorFlow's x86 wheels saturate whole vectors of these, and wrap the elements left over. */
    bool is_narrow = dtype_in(dtype, INTEGERS) && dtype_info[dtype].bytes < 4;
    if (is_float(x) && is_narrow)
        require_castable(x, dtype);
    if (is_float(x) && dtype_in(dtype, UNSIGNED) && !is_narrow)
        output(tf_op, 0, wrapped_unsigned(x, dtype));
    else
        output(tf_op, 0, cast(x, dtype));
}

static void lower_equality(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *y = input(tf_op, 1);
    bool always_fits = same_shape(&x->shape, &y->shape) || static_size(&x->shape) == 1 ||
                       static_size(&y->shape) == 1;
    bool is_static = static_size(&x->shape) >= 0 && static_size(&y->shape) >= 0;
    if (!int_attribute(tf_op, "incompatible_shape_error", true) && !always_fits && !is_static)
        decline(tf_op->context, DECLINE_ATTRIBUTE,
                "incompatible_shape_error, with run-time extents");
    output(tf_op, 0, binary((Op)tf_op->variant, x, y));
}

static void lower_arithmetic(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *y = input(tf_op, 1);
    if (!is_float(x) || y->dtype != x->dtype) {
        output(tf_op, 0, binary((Op)tf_op->variant, x, y));
        return;
    }
    Node *fused = tf_op->variant == OP_SUBTRACT ? fused_difference(tf_op) : NULL;
    if (fused) {
        output(tf_op, 0, fused);
        return;
    }
    output_value(tf_op, 0, regrouped(tf_op, (Op)tf_op->variant));
}

static void lower_log(TfOp *tf_op)
{
    Node *fused = fused_logarithm(tf_op);
    output(tf_op, 0, fused ? fused : unary(OP_LOG, input(tf_op, 0)));
}

static Node *integer_division(Op op, Node *x, Node *y)
{
    Node *result = binary(op, x, y);
    Node *is_empty = equal(size_of(result), index_constant(program_of(x), 0));
    require(either(is_empty, reduce_all(OP_AND, not_equal(y, like(y, 0)))),
            "integer division by zero");
    return result;
}

static Node *truncated_remainder(Node *x, Node *y)
{
    return is_float(x) ? binary(OP_FMOD, x, y) : integer_division(OP_REMAINDER, x, y);
}

/* Where rounding toward zero went up, so that flooring differs. */
static Node *rounded_up(Node *remainder, Node *y)
{
    Node *zero = like(y, 0);
    return both(not_equal(remainder, zero), not_equal(less(y, zero), less(remainder, zero)));
}

static void lower_divide(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *y = input(tf_op, 1);
    if (!is_float(x))
        output(tf_op, 0, integer_division(OP_QUOTIENT, x, y));
    else
        lower_arithmetic(tf_op);
}

static void lower_real_divide(TfOp *tf_op)
{
    if (!is_float(input(tf_op, 0)))
        decline(tf_op->context, DECLINE_DTYPE, "TensorFlow has no RealDiv of integers");
    lower_divide(tf_op);
}

static void lower_truncate_divide(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *y = input(tf_op, 1);
    if (!is_float(x)) {
        output(tf_op, 0, integer_division(OP_QUOTIENT, x, y));
        return;
    }
    Node *ratio = divide(x, y);
    output(tf_op, 0,
           choose(less(ratio, like(x, 0)), unary(OP_CEIL, ratio), unary(OP_FLOOR, ratio)));
}

static void lower_floor_divide(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *y = input(tf_op, 1);
    if (is_float(x)) {
        output(tf_op, 0, unary(OP_FLOOR, divide(x, y)));
        return;
    }
    Node *quotient = integer_division(OP_QUOTIENT, x, y);
    output(tf_op, 0, subtract(quotient, cast(rounded_up(binary(OP_REMAINDER, x, y), y), x->dtype)));
}

static void lower_floor_modulo(TfOp *tf_op)
{
    Node *y = input(tf_op, 1), *remainder = truncated_remainder(input(tf_op, 0), y);
    output(tf_op, 0, choose(rounded_up(remainder, y), add(remainder, y), remainder));
}

BINARY_FORMULA(lower_truncate_modulo, truncated_remainder(x, y))

/* Whole powers are multiplied out. Grappler also turns halves into square roots. */
static Node *constant_power(Node *x, double exponent)
{
    if (exponent == 0 || exponent == 1)
        return exponent == 0 ? broadcast_to(like(x, 1), x->shape) : x;
    if (exponent == 2 || exponent == 3 || exponent == 4)
        return multiply(square(x), constant_power(x, exponent - 2));
    if (exponent == -1 && is_float(x))
        return reciprocal(x);
    if ((exponent == 0.5 || exponent == -0.5) && makes_rewrites(program_of(x), STEPFUSE_FUSING))
        return exponent > 0 ? unary(OP_SQRT, x) : reciprocal(unary(OP_SQRT, x));
    return NULL;
}

static void lower_power(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *y = input(tf_op, 1);
    Node *exponent = y->op == OP_BROADCAST ? y->inputs[0] : y;
    Node *result = is_constant(exponent) ? constant_power(x, real_value(exponent)) : NULL;
    if (!result && !is_float(x))
        require(less_equal(like(y, 0), y), "Integers to negative integer powers are not allowed");
    if (!result)
        result = is_float(x) ? flushed_binary(OP_POWER, x, y) : binary(OP_INTEGER_POWER, x, y);
    output(tf_op, 0, broadcast_to(result, broadcast_shapes(&x->shape, &y->shape)));
}

static int compare_order(const void *a, const void *b)
{
    const Node *first = (*(Value *const *)a)->node, *second = (*(Value *const *)b)->node;
    return first->order != second->order ? first->order - second->order : first->id - second->id;
}

/* Terms are added as they become available, so that a running sum can move into branches. */
static void lower_add_n(TfOp *tf_op)
{
    List terms = {0}; /* a copy, since XLA's rule goes on to read the inputs in their order */
    for (int i = 0; i < tf_op->node->input_count; i++)
        list_push(tf_op->context, &terms, tf_op->inputs[i]);
    Value *sum = input_value(tf_op, 0);
    FOR_EACH (Value, term, terms)
        if (!term->node)
            decline(tf_op->context, DECLINE_VALUE, "handles or strings are added");
    if (sum->kind == VALUE_TENSOR)
        list_sort(&terms, compare_order);
    FOR_EACH (Value, term, terms)
        sum = term_index ? add_variants(tf_op->program, sum, term) : term;
    output_value(tf_op, 0, sum);
}

static void lower_select(TfOp *tf_op)
{
    Node *condition = input(tf_op, 0), *x = input(tf_op, 1), *y = input(tf_op, 2);
    if (!tf_op->variant) {
        Shape shape = x->shape;
        y = conform(y, shape);
        shape.rank = condition->shape.rank <= 1 && shape.rank ? condition->shape.rank : shape.rank;
        condition = conform(condition, shape);
        while (condition->shape.rank < x->shape.rank)
            condition = expand(condition, condition->shape.rank);
    }
    output(tf_op, 0, choose(condition, x, y));
}

/* Whether TensorFlow's kernel heeds a NaN bound depends on the bounds' shapes. */
static void lower_clip(TfOp *tf_op)
{
    Node *lowest = required_ordered(input(tf_op, 1)), *highest = required_ordered(input(tf_op, 2));
    output(tf_op, 0, maximum(minimum(input(tf_op, 0), highest), lowest));
}

/* Some releases give NaN for a float64 infinity. */
static void lower_erf(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    if (x->dtype == F64)
        require(not_equal(magnitude(x), infinity_like(x)), "the operand is infinite");
    lower_unary(tf_op);
}

const Rule arithmetic_rules[] = {
    {"Abs", lower_abs},
    {"Acos", lower_unary, OP_ACOS},
    {"Acosh", lower_unary, OP_ACOSH},
    {"Add", lower_arithmetic, OP_ADD},
    {"AddN", lower_add_n},
    {"AddV2", lower_arithmetic, OP_ADD},
    {"ApproximateEqual", lower_approximately_equal},
    {"Asin", lower_unary, OP_ASIN},
    {"Asinh", lower_unary, OP_ASINH},
    {"Atan", lower_unary, OP_ATAN},
    {"Atan2", lower_atan2},
    {"Atanh", lower_unary, OP_ATANH},
    {"BitwiseAnd", lower_binary, OP_AND},
    {"BitwiseOr", lower_binary, OP_OR},
    {"BitwiseXor", lower_binary, OP_XOR},
    {"Cast", lower_cast},
    {"Ceil", lower_rounding, OP_CEIL},
    {"ClipByValue", lower_clip},
    {"Cos", lower_unary, OP_COS},
    {"Cosh", lower_unary, OP_COSH},
    {"Div", lower_divide, OP_DIVIDE},
    {"DivNoNan", lower_divide_no_nan},
    {"Equal", lower_equality, OP_EQUAL},
    {"Erf", lower_erf, OP_ERF},
    {"Erfc", lower_unary, OP_ERFC},
    {"Exp", lower_unary, OP_EXP},
    {"Expm1", lower_unary, OP_EXPM1},
    {"Floor", lower_rounding, OP_FLOOR},
    {"FloorDiv", lower_floor_divide},
    {"FloorMod", lower_floor_modulo},
    {"Greater", lower_mirrored, OP_LESS},
    {"GreaterEqual", lower_mirrored, OP_LESS_EQUAL},
    {"Inv", lower_reciprocal},
    {"InvGrad", lower_reciprocal_gradient},
    {"Invert", lower_not},
    {"IsFinite", lower_is_finite},
    {"IsInf", lower_is_inf},
    {"IsNan", lower_is_nan},
    {"LeftShift", lower_shift, OP_SHIFT_LEFT},
    {"Less", lower_binary, OP_LESS},
    {"LessEqual", lower_binary, OP_LESS_EQUAL},
    {"Lgamma", lower_unary, OP_LGAMMA},
    {"Log", lower_log},
    {"Log1p", lower_unary, OP_LOG1P},
    {"LogicalAnd", lower_binary, OP_AND},
    {"LogicalNot", lower_not},
    {"LogicalOr", lower_binary, OP_OR},
    {"Maximum", lower_binary, OP_MAXIMUM},
    {"Minimum", lower_binary, OP_MINIMUM},
    {"Mod", lower_truncate_modulo},
    {"Mul", lower_arithmetic, OP_MULTIPLY},
    {"MulNoNan", lower_multiply_no_nan},
    {"Neg", lower_unary, OP_NEGATE},
    {"NotEqual", lower_equality, OP_NOT_EQUAL},
    {"Pow", lower_power},
    {"RealDiv", lower_real_divide, OP_DIVIDE},
    {"Reciprocal", lower_reciprocal},
    {"ReciprocalGrad", lower_reciprocal_gradient},
    {"RightShift", lower_shift, OP_SHIFT_RIGHT},
    {"Rint", lower_rounding, OP_RINT},
    {"Round", lower_rounding, OP_RINT},
    {"Rsqrt", lower_rsqrt},
    {"RsqrtGrad", lower_rsqrt_gradient},
    {"Select", lower_select, false},
    {"SelectV2", lower_select, true},
    {"Sign", lower_sign},
    {"Sin", lower_unary, OP_SIN},
    {"Sinh", lower_unary, OP_SINH},
    {"Sqrt", lower_unary, OP_SQRT},
    {"SqrtGrad", lower_sqrt_gradient},
    {"Square", lower_square},
    {"SquaredDifference", lower_squared_difference},
    {"Sub", lower_arithmetic, OP_SUBTRACT},
    {"Tan", lower_unary, OP_TAN},
    {"TruncateDiv", lower_truncate_divide},
    {"TruncateMod", lower_truncate_modulo},
    {"Xdivy", lower_xdivy},
    {"Xlog1py", lower_xlog1py},
    {"Xlogy", lower_xlogy},
    {0},
};
