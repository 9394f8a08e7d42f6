/* The C for constants and elementwise nodes. */
#include <math.h>

#include "cpu/emit/scope.h"

const char *c_type(Dtype dtype)
{
    return dtype_info[dtype].c_type;
}

const char *vector_name(Dtype dtype)
{
    return dtype_info[dtype_info[dtype].lanes].name;
}

/* As a whole significand and an exponent: exact, and free of the locale's decimal point. */
static const char *real_literal(Context *context, double value, const char *suffix)
{
    const char *sign = signbit(value) ? "-" : "";
    if (!isfinite(value))
        return formatted(context,
                         isnan(value) ? "(%s__builtin_nan%s(\"\"))" : "(%s__builtin_inf%s())", sign,
                         suffix);
    int exponent;
    unsigned long long significand = (unsigned long long)ldexp(frexp(fabs(value), &exponent), 53);
    for (exponent -= 53; significand && significand % 2 == 0; exponent++)
        significand /= 2;
    return formatted(context, "(%s0x%llxp%d%s)", sign, significand, significand ? exponent : 0,
                     suffix);
}

const char *literal(Node *constant)
{
    Context *context = context_of(constant);
    long long number = constant->number;
    if (dtype_in(constant->dtype, FLOATS))
        return real_literal(context, real_value(constant), constant->dtype == F32 ? "f" : "");
    if (constant->dtype == U32 || constant->dtype == U64 || number == INT64_MIN ||
        number == INT32_MIN)
        return formatted(context, "((%s)%lluULL)", c_type(constant->dtype),
                         (unsigned long long)number);
    return formatted(context, number < 0 ? "(%lld%s)" : "%lld%s", number,
                     constant->dtype == I64 ? "LL" : "");
}

const char *spell(Context *context, Op op, Dtype dtype, bool is_vector, const char *const *operands)
{
    Text text = {.context = context};
    for (const char *at = is_vector ? op_info[op].vector_text : op_info[op].scalar_text; *at;
         at++) {
        if (*at != '$')
            append(&text, "%c", *at);
        else if (*++at == 't')
            append(&text, "%s", vector_name(dtype));
        else if (*at == 'w')
            append(&text, "%d", dtype_info[dtype].bytes == 8 ? 64 : 32);
        else if (*at == 'f')
            append(&text, "%s", dtype == F32 ? "f" : "");
        else
            append(&text, "%s", operands[*at - '0']);
    }
    return text_string(&text);
}

static Dtype operand_dtype(const Node *node)
{
    return node->inputs[node->input_count - 1]->dtype;
}

const char *spell_scalar(const Node *node, const char *const *operands)
{
    if (node->op == OP_BITCAST)
        return formatted(context_of(node), "SF_BITCAST(%s, %s, %s)", c_type(node->dtype),
                         c_type(operand_dtype(node)), operands[0]);
    return spell(context_of(node), node->op, operand_dtype(node), false, operands);
}

static const char *convert_vector(const Node *node, const char *operand)
{
    Context *context = context_of(node);
    bool from_wide = dtype_info[operand_dtype(node)].bytes == 8,
         to_wide = dtype_info[node->dtype].bytes == 8;
    const char *name = vector_name(node->dtype);
    if (node->op == OP_BITCAST)
        return formatted(context, "(sf_%s)%s", name, operand);
    if (from_wide == to_wide)
        return formatted(context, "__builtin_convertvector(%s, sf_%s)", operand, name);
    if (node->dtype == F64 && operand_dtype(node) == F32)
        return formatted(context, "SF_WIDEN_FLOATS(%s, SF_LOW_LANES)", operand);
    return to_wide ? formatted(context, "SF_WIDEN(%s, %s, SF_LOW_LANES)", name, operand)
                   : formatted(context, "SF_NARROW(%s, %s)", name, operand);
}

const char *wrap_lanes(Context *context, Dtype dtype, const char *vector)
{
    int spare = 32 - 8 * dtype_info[dtype].bytes;
    if (spare <= 0 || dtype == BOOL)
        return vector;
    return dtype_in(dtype, SIGNED) ? formatted(context, "(%s) << %d >> %d", vector, spare, spare)
                                   : formatted(context, "(%s) & %u", vector, ~0U >> spare);
}

const char *spell_vector(const Node *node, const char *const *operands)
{
    Context *context = context_of(node);
    if (node->op == OP_CAST || node->op == OP_BITCAST)
        return wrap_lanes(context, node->dtype, convert_vector(node, operands[0]));
    if (!op_info[node->op].vector_text)
        return NULL;
    return wrap_lanes(context, node->dtype,
                      spell(context, node->op, operand_dtype(node), true, operands));
}
