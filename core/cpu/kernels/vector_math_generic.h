/* The part of vector_math.h that is the same for both floating types. That file includes this one
 * once for each, having defined the macros that are undefined at the end. */

#define SF_SPLAT(value) SF_MATH(splat)((SF_SCALAR)(value))
#define SF_FMA(a, b, c) SF_MATH(fma)(a, b, c)
/* Adding this rounds a small number to a whole one, which is then the sum's low bits. */
#define SF_ROUNDER ((SF_SCALAR)(3LL << (SF_MANTISSA_BITS - 1)))

/* Single instructions. They are assembly because GCC's and Clang's builtins for them differ. */
#if defined(SF_AVX512) || defined(SF_AVX2)
#define SF_UNARY(x, name, x86, mode, neon)                                                         \
    __asm__(x86 SF_X86_SUFFIX mode " %1, %0" : "=v"(x) : "v"(x))
#define SF_BOUND(x, bound, name, beyond)                                                           \
    __asm__("v" name SF_X86_SUFFIX " %1, %2, %0" : "=v"(x) : "v"(x), "v"(bound))
#elif defined(SF_NEON)
#define SF_UNARY(x, name, x86, mode, neon)                                                         \
    __asm__(neon " %0" SF_NEON_SUFFIX ", %1" SF_NEON_SUFFIX : "=w"(x) : "w"(x))
#define SF_BOUND(x, bound, name, beyond)                                                           \
    __asm__("f" name " %0" SF_NEON_SUFFIX ", %1" SF_NEON_SUFFIX ", %2" SF_NEON_SUFFIX              \
            : "=w"(x)                                                                              \
            : "w"(x), "w"(bound))
#else
#define SF_UNARY(x, name, x86, mode, neon)                                                         \
    for (unsigned lane = 0; lane < SF_VECTOR_BYTES / sizeof(SF_SCALAR); lane++)                    \
    (x)[lane] = SF_LIBM(name)((x)[lane])
#define SF_BOUND(x, bound, name, beyond) ((x) = SF_BLEND((SF_SIGNED)(beyond), bound, x))
#endif
#if defined(SF_AVX512) || defined(__AVX512VL__)
#define SF_X86_ROUND "vrndscale"
#else
#define SF_X86_ROUND "vround"
#endif

SF_INLINE SF_REAL SF_MATH(sqrt)(SF_REAL x)
{
    SF_UNARY(x, sqrt, "vsqrt", "", "fsqrt");
    return x;
}

SF_INLINE SF_REAL SF_MATH(rint)(SF_REAL x)
{
    SF_UNARY(x, rint, SF_X86_ROUND, " $8,", "frintn");
    return x;
}

SF_INLINE SF_REAL SF_MATH(floor)(SF_REAL x)
{
    SF_UNARY(x, floor, SF_X86_ROUND, " $9,", "frintm");
    return x;
}

SF_INLINE SF_REAL SF_MATH(ceil)(SF_REAL x)
{
    SF_UNARY(x, ceil, SF_X86_ROUND, " $10,", "frintp");
    return x;
}

/* Both bounds let a NaN in `x` through. */
SF_INLINE SF_REAL SF_MATH(at_most)(SF_REAL x, SF_SCALAR limit)
{
    SF_REAL bound = SF_SPLAT(limit);
    SF_BOUND(x, bound, "min", x > bound);
    return x;
}

SF_INLINE SF_REAL SF_MATH(at_least)(SF_REAL x, SF_SCALAR limit)
{
    SF_REAL bound = SF_SPLAT(limit);
    SF_BOUND(x, bound, "max", x < bound);
    return x;
}

SF_INLINE SF_REAL SF_MATH(magnitude)(SF_REAL x)
{
    return (SF_REAL)((SF_BITS)x & ~(SF_BITS)SF_SPLAT(-0.0));
}

/* `x` made negative where `sign` is. */
SF_INLINE SF_REAL SF_MATH(with_sign)(SF_REAL x, SF_REAL sign)
{
    return (SF_REAL)((SF_BITS)x | ((SF_BITS)sign & (SF_BITS)SF_SPLAT(-0.0)));
}

/* Writes exp(x) as 2^n exp(result). The low bits of `exponent` become n + `bias`. */
SF_INLINE SF_REAL SF_MATH(reduce_exp)(SF_REAL x, SF_SCALAR bias, SF_BITS *exponent)
{
    const SF_SCALAR log_2[] = {SF_LOG_2_PARTS};
    SF_REAL rounder = SF_SPLAT(SF_ROUNDER + bias);
    SF_REAL rounded = SF_FMA(x, SF_SPLAT(1.4426950408889634), rounder), n = rounded - rounder;
    *exponent = (SF_BITS)rounded;
    return SF_FMA(n, SF_SPLAT(-log_2[1]), SF_FMA(n, SF_SPLAT(-log_2[0]), x));
}

/* Splits exp(x) into 2^n (1 + result). */
SF_INLINE SF_REAL SF_MATH(split_exp)(SF_REAL x, SF_SCALAR bias, SF_BITS *exponent)
{
    SF_REAL r = SF_MATH(reduce_exp)(x, bias, exponent);
    return SF_FMA(r * r, SF_MATH(exp_tail)(r), r);
}

SF_INLINE SF_REAL SF_MATH(exp)(SF_REAL x)
{
    SF_BITS exponent;
    x = SF_MATH(at_least)(SF_MATH(at_most)(x, SF_EXP_LIMIT), -SF_EXP_LIMIT);
    SF_REAL excess = SF_MATH(split_exp)(x, 2 * SF_EXPONENT_BIAS, &exponent);
    /* 2^n may be out of range while the result is not, so scale by it in two halves. */
    SF_REAL first = (SF_REAL)(exponent >> 1 << SF_MANTISSA_BITS);
    SF_REAL second = (SF_REAL)((exponent << SF_MANTISSA_BITS) - (SF_BITS)first);
    return SF_FMA(excess, first, first) * second;
}

SF_INLINE SF_REAL SF_MATH(expm1)(SF_REAL x)
{
    SF_BITS exponent;
    SF_REAL bounded = SF_MATH(at_least)(SF_MATH(at_most)(x, SF_EXP_LIMIT), -40);
    SF_REAL excess = SF_MATH(split_exp)(bounded, SF_EXPONENT_BIAS - 1, &exponent);
    SF_REAL half_scale = (SF_REAL)(exponent << SF_MANTISSA_BITS);
    SF_REAL result = 2 * SF_FMA(excess, half_scale, half_scale - (SF_SCALAR)0.5);
    return SF_BLEND((SF_SIGNED)(SF_MATH(magnitude)(x) < (SF_SCALAR)1e-18), x, result);
}

/* log(x) + `correction`, a term that is small beside the result. */
SF_INLINE SF_REAL SF_MATH(corrected_log)(SF_REAL x, SF_REAL correction)
{
    /* x = 2^n (1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2). */
    const SF_SCALAR log_2[] = {SF_LOG_2_PARTS};
    SF_BITS one = (SF_BITS)SF_SPLAT(1), lowest = (SF_BITS)SF_SPLAT(0.7071067811865476);
    SF_BITS exponent = ((SF_BITS)x + (one - lowest)) >> SF_MANTISSA_BITS;
    SF_REAL f = (SF_REAL)((SF_BITS)x + one - (exponent << SF_MANTISSA_BITS)) - 1;
    SF_REAL n =
        (SF_REAL)(exponent | (SF_BITS)SF_SPLAT(SF_ROUNDER)) - (SF_ROUNDER + SF_EXPONENT_BIAS);

    /* log(1 + f) = 2 atanh(s) = f - s (f - s^2 tail), so that the leading term is exact. */
    SF_REAL s = f / (f + 2), z = s * s;
    SF_REAL small = SF_FMA(n, SF_SPLAT(log_2[1]), correction);
    small = SF_FMA(s, SF_FMA(z, SF_MATH(log_tail)(z), -f), small);
    SF_REAL result = SF_FMA(n, SF_SPLAT(log_2[0]), small + f);

    SF_REAL infinity = SF_SPLAT(__builtin_inf());
    result = SF_BLEND((SF_SIGNED)(x < infinity), result, x);
    result = (SF_REAL)((SF_SIGNED)result | (SF_SIGNED)(x < 0)); /* all ones is a NaN */
    return SF_BLEND((SF_SIGNED)(x == 0), -infinity, result);
}

SF_INLINE SF_REAL SF_MATH(log)(SF_REAL x)
{
    return SF_MATH(corrected_log)(x, SF_SPLAT(0));
}

SF_INLINE SF_REAL SF_MATH(log1p)(SF_REAL x)
{
    SF_REAL sum = x + 1;
    return SF_MATH(with_sign)(SF_MATH(corrected_log)(sum, (x - (sum - 1)) / sum), x);
}

/* sin(x + `quarters` pi / 2), for `quarters` of 0 or 1. */
static __attribute__((unused)) SF_REAL SF_MATH(shifted_sin)(SF_REAL x, unsigned quarters)
{
    const SF_SCALAR half_pi[] = {SF_HALF_PI_PARTS};
    SF_REAL rounded = SF_FMA(x, SF_SPLAT(0.6366197723675814), SF_SPLAT(SF_ROUNDER));
    SF_REAL n = SF_ROUNDER - rounded;
    SF_REAL r = SF_FMA(n, SF_SPLAT(half_pi[1]), SF_FMA(n, SF_SPLAT(half_pi[0]), x));
    r = SF_FMA(n, SF_SPLAT(half_pi[3]), SF_FMA(n, SF_SPLAT(half_pi[2]), r));
    SF_REAL z = r * r;
    SF_REAL sine = SF_BLEND((SF_SIGNED)(x == 0), x, SF_FMA(r * z, SF_MATH(sin_tail)(z), r));
    SF_REAL cosine = SF_FMA(z, SF_MATH(cos_tail)(z), SF_SPLAT(1));
    SF_BITS quadrant = (SF_BITS)rounded + quarters;
    SF_REAL result = SF_BLEND(-(quadrant & 1), cosine, sine);
    result = (SF_REAL)((SF_BITS)result ^ (quadrant >> 1 << (8 * sizeof(SF_SCALAR) - 1)));

    sf_i64 is_large = (sf_i64)(SF_MATH(magnitude)(x) > SF_ANGLE_LIMIT);
    sf_int64 any_is_large = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < SF_LANES_64; lane++)
        any_is_large |= is_large[lane];
    for (unsigned lane = 0; any_is_large && lane < SF_VECTOR_BYTES / sizeof(SF_SCALAR); lane++)
        if (SF_LIBM(fabs)(x[lane]) > SF_ANGLE_LIMIT)
            result[lane] = quarters ? SF_LIBM(cos)(x[lane]) : SF_LIBM(sin)(x[lane]);
    return result;
}

SF_INLINE SF_REAL SF_MATH(sin)(SF_REAL x)
{
    return SF_MATH(shifted_sin)(x, 0);
}

SF_INLINE SF_REAL SF_MATH(cos)(SF_REAL x)
{
    return SF_MATH(shifted_sin)(x, 1);
}

#undef SF_SPLAT
#undef SF_FMA
#undef SF_ROUNDER
#undef SF_UNARY
#undef SF_BOUND
#undef SF_X86_ROUND
#undef SF_MATH
#undef SF_REAL
#undef SF_SCALAR
#undef SF_SIGNED
#undef SF_BITS
#undef SF_X86_SUFFIX
#undef SF_NEON_SUFFIX
#undef SF_LIBM
#undef SF_MANTISSA_BITS
#undef SF_EXPONENT_BIAS
#undef SF_LOG_2_PARTS
#undef SF_HALF_PI_PARTS
#undef SF_ANGLE_LIMIT
#undef SF_EXP_LIMIT
