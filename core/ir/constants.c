/* Constant scalars, and arithmetic on them that gives the bits that run time would. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "ir/build.h"

static int64_t wrap(Dtype dtype, int64_t value)
{
    if (dtype == BOOL)
        return value != 0;
    int spare = 64 - 8 * dtype_info[dtype].bytes;
    uint64_t high = (uint64_t)value << spare;
    return dtype_in(dtype, SIGNED) ? (int64_t)high >> spare : (int64_t)(high >> spare);
}

static Node *constant_of_bits(Program *program, Dtype dtype, int64_t bits)
{
    return intern(program, (Node){.op = OP_CONSTANT, .dtype = dtype, .number = bits}, PLACE_FREELY);
}

Node *integer_constant(Program *program, Dtype dtype, int64_t value)
{
    if (dtype_in(dtype, FLOATS))
        return real_constant(program, dtype, dtype == F32 ? (float)value : (double)value);
    return constant_of_bits(program, dtype, wrap(dtype, value));
}

Node *real_constant(Program *program, Dtype dtype, double value)
{
    if (!dtype_in(dtype, FLOATS))
        return integer_constant(program, dtype, fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN);
    double rounded = dtype == F32 ? (float)value : value;
    int64_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    return constant_of_bits(program, dtype, bits);
}

Node *like(const Node *model, double value)
{
    return real_constant(program_of(model), model->dtype, value);
}

Node *index_constant(Program *program, int64_t value)
{
    return integer_constant(program, I64, value);
}

double real_value(const Node *constant)
{
    if (!dtype_in(constant->dtype, FLOATS))
        return constant->dtype == U64 ? (double)(uint64_t)constant->number
                                      : (double)constant->number;
    double value;
    memcpy(&value, &constant->number, sizeof value);
    return value;
}

bool is_filled_with(const Node *node, double value)
{
    if (node->op == OP_BROADCAST)
        node = node->inputs[0];
    return is_constant(node) && real_value(node) == value;
}

Node *identity_of(Program *program, Op combiner, Dtype dtype)
{
    if (combiner != OP_MAXIMUM && combiner != OP_MINIMUM)
        return integer_constant(program, dtype, combiner == OP_MULTIPLY || combiner == OP_AND);
    if (dtype_in(dtype, FLOATS))
        return real_constant(program, dtype, combiner == OP_MAXIMUM ? -INFINITY : INFINITY);
    uint64_t sign = dtype_in(dtype, SIGNED) ? (uint64_t)1 << (8 * dtype_info[dtype].bytes - 1) : 0;
    return integer_constant(program, dtype, (int64_t)(combiner == OP_MAXIMUM ? sign : sign - 1));
}

static bool compare(Op op, bool is_less, bool is_equal)
{
    switch (op) {
    case OP_LESS: return is_less;
    case OP_LESS_EQUAL: return is_less || is_equal;
    case OP_EQUAL: return is_equal;
    default: return !is_equal;
    }
}

static Node *evaluate_integers(Op op, Dtype dtype, Node *first, Node *second)
{
    int64_t a = first->number, b = second->number;
    uint64_t x = (uint64_t)a, y = (uint64_t)b, result;
    bool is_signed = first->dtype != U64, is_less = is_signed ? a < b : x < y;
    switch (op) {
    case OP_ADD: result = x + y; break;
    case OP_SUBTRACT: result = x - y; break;
    case OP_MULTIPLY: result = x * y; break;
    case OP_NEGATE: result = -x; break;
    case OP_AND: result = x & y; break;
    case OP_OR: result = x | y; break;
    case OP_XOR: result = x ^ y; break;
    case OP_MAXIMUM: result = is_less ? y : x; break;
    case OP_MINIMUM: result = is_less ? x : y; break;
    case OP_SHIFT_LEFT: result = x << (y & 63); break;
    case OP_SHIFT_RIGHT: result = is_signed ? (uint64_t)(a >> (y & 63)) : x >> (y & 63); break;
    case OP_QUOTIENT:
    case OP_REMAINDER:
        if (!is_signed || b == 0 || a == INT64_MIN)
            return NULL;
        result = (uint64_t)(op == OP_QUOTIENT ? a / b : a % b);
        break;
    default:
        if (!is_comparison(op))
            return NULL;
        result = compare(op, is_less, a == b);
    }
    return integer_constant(program_of(first), dtype, (int64_t)result);
}

/* Kernels flush denormals to zero, so those are left to run time. */
static bool is_denormal(Dtype dtype, double value)
{
    return value != 0 && fabs(value) < (dtype == F32 ? FLT_MIN : DBL_MIN);
}

/* To the nearest number of so many significant bits, in a format with these exponents. */
static double narrowed(double value, int bits, int least_exponent, int greatest_exponent)
{
    if (!isfinite(value))
        return value;
    int exponent;
    (void)frexp(value, &exponent);
    int unit = (exponent > least_exponent ? exponent : least_exponent) - bits;
    double rounded = ldexp(rint(ldexp(value, -unit)), unit);
    return fabs(rounded) < ldexp(1, greatest_exponent) ? rounded : copysign(INFINITY, value);
}

/* Each of these, done in double and then rounded, equals the float operation. */
static Node *evaluate_reals(Op op, Dtype dtype, Node *first, Node *second)
{
    double a = real_value(first), b = real_value(second), result;
    switch (op) {
    case OP_ADD: result = a + b; break;
    case OP_SUBTRACT: result = a - b; break;
    case OP_MULTIPLY: result = a * b; break;
    case OP_DIVIDE: result = a / b; break;
    case OP_NEGATE: result = -a; break;
    case OP_MAGNITUDE: result = fabs(a); break;
    case OP_SQRT: result = sqrt(a); break;
    case OP_FLOOR: result = floor(a); break;
    case OP_CEIL: result = ceil(a); break;
    case OP_RINT: result = rint(a); break;
    case OP_TO_FLOAT16: result = narrowed(a, 11, -13, 16); break;
    case OP_TO_BFLOAT16: result = narrowed(a, 8, FLT_MIN_EXP, FLT_MAX_EXP); break;
    case OP_MAXIMUM: result = a > b || isnan(a) ? a : b; break;
    case OP_MINIMUM: result = a < b || isnan(a) ? a : b; break;
    case OP_CAST:
        if (!dtype_in(dtype, FLOATS) && !(fabs(a) < (dtype == I64 ? 0x1p63 : 0x1p31)))
            return NULL;
        result = a;
        break;
    default:
        if (!is_comparison(op))
            return NULL;
        result = compare(op, a < b, a == b);
    }
    if (is_denormal(first->dtype, a) || is_denormal(first->dtype, b) || is_denormal(dtype, result))
        return NULL;
    return real_constant(program_of(first), dtype, result);
}

Node *evaluate(Op op, Dtype dtype, Node *const *operands)
{
    Node *first = operands[0], *last = operands[op_info[op].arity - 1];
    if (op_info[op].arity > 2 || !is_constant(first) || !is_constant(last))
        return NULL;
    if (dtype_in(first->dtype, FLOATS))
        return evaluate_reals(op, dtype, first, last);
    bool keeps_value = op == OP_CAST && (first->dtype != U64 || first->number >= 0);
    if (keeps_value || ((op == OP_CAST || op == OP_BITCAST) && dtype_in(dtype, INTEGERS)))
        return integer_constant(program_of(first), dtype, first->number);
    return evaluate_integers(op, dtype, first, last);
}
