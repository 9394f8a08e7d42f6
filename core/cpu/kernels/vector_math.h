/* Elementary functions on whole vectors: sf_exp_f32, sf_tanh_f64 and so on. Includes no system
 * header. Denormals are taken to be flushed to zero, as they are inside TensorFlow's kernels.
 * docs/kernels.md lists the errors, and tests/vector_math.c holds us to them. */
#ifndef SF_VECTOR_MATH_H
#define SF_VECTOR_MATH_H

#include "cpu/kernels/vector.h"

/* Horner's rule, highest coefficient first, written out so that it needs no unrolling. */
#define SF_POLY2(type, x, a, b) SF_FMA_##type(SF_SPREAD(x, a), x, SF_SPREAD(x, b))
#define SF_POLY3(type, x, a, b, c) SF_FMA_##type(SF_POLY2(type, x, a, b), x, SF_SPREAD(x, c))
#define SF_POLY4(type, x, a, b, c, d) SF_FMA_##type(SF_POLY3(type, x, a, b, c), x, SF_SPREAD(x, d))
#define SF_POLY5(type, x, a, b, c, d, e)                                                           \
    SF_FMA_##type(SF_POLY4(type, x, a, b, c, d), x, SF_SPREAD(x, e))
#define SF_POLY6(type, x, a, b, c, d, e, f)                                                        \
    SF_FMA_##type(SF_POLY5(type, x, a, b, c, d, e), x, SF_SPREAD(x, f))
#define SF_SPREAD(like, value) ((value) - (__typeof__(like)){0})

/* Near-minimax fits of what is left of each series after its leading terms. */

/* (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2. */
SF_INLINE sf_f32 sf_exp_tail_f32(sf_f32 r)
{
    return SF_POLY5(F32, r, 0.0013926184F, 0.008363179F, 0.041666556F, 0.16666576F, 0.5F);
}

SF_INLINE sf_f64 sf_exp_tail_f64(sf_f64 r)
{
    sf_f64 high =
        SF_POLY6(F64, r, 2.0914686968086876e-09, 2.5105217004720745e-08, 2.75572736431103e-07,
                 2.7557255400206422e-06, 2.4801587325547743e-05, 0.00019841269874820627);
    return SF_POLY6(F64, r, high, 0.0013888888888883748, 0.008333333333326136, 0.04166666666666667,
                    0.1666666666666667, 0.5);
}

/* (2 atanh(s) - 2 s) / s^3 at z = s^2, for |s| <= 3 - sqrt(8). */
SF_INLINE sf_f32 sf_log_tail_f32(sf_f32 z)
{
    return SF_POLY3(F32, z, 0.29580045F, 0.39988777F, 0.66666687F);
}

SF_INLINE sf_f64 sf_log_tail_f64(sf_f64 z)
{
    sf_f64 high = SF_POLY3(F64, z, 0.14616576421644387, 0.15331711346672997, 0.18182889433757515);
    return SF_POLY5(F64, z, high, 0.22222211130560726, 0.28571428626001427, 0.3999999999989945,
                    0.666666666666667);
}

/* (sin(r) - r) / r^3 at z = r^2, for |r| <= pi / 4. */
SF_INLINE sf_f32 sf_sin_tail_f32(sf_f32 z)
{
    return SF_POLY3(F32, z, -0.00019586606F, 0.008332742F, -0.16666664F);
}

SF_INLINE sf_f64 sf_sin_tail_f64(sf_f64 z)
{
    return SF_POLY6(F64, z, 1.5917412836707387e-10, -2.5051121875169608e-08, 2.755731605459391e-06,
                    -0.0001984126983666588, 0.008333333333330887, -0.16666666666666666);
}

/* (cos(r) - 1) / r^2 at z = r^2, for |r| <= pi / 4. */
SF_INLINE sf_f32 sf_cos_tail_f32(sf_f32 z)
{
    return SF_POLY4(F32, z, 2.4546654e-05F, -0.0013888297F, 0.041666664F, -0.5F);
}

SF_INLINE sf_f64 sf_cos_tail_f64(sf_f64 z)
{
    sf_f64 high =
        SF_POLY3(F64, z, -1.138218421447753e-11, 2.0876140031390975e-09, -2.755731724172776e-07);
    return SF_POLY5(F64, z, high, 2.48015872987077e-05, -0.0013888888888887359,
                    0.041666666666666664, -0.5);
}

/* In the constants below, every part of log(2) and pi / 2 but the last is short enough for its
 * product with a whole quotient to be exact, with or without a fused multiply-add. */
#define SF_MATH(name) sf_##name##_f32
#define SF_REAL sf_f32
#define SF_SCALAR float
#define SF_SIGNED sf_i32
#define SF_BITS sf_u32
#define SF_X86_SUFFIX "ps"
#define SF_NEON_SUFFIX ".4s"
#define SF_LIBM(name) __builtin_##name##f
#define SF_MANTISSA_BITS 23
#define SF_EXPONENT_BIAS 127
#define SF_LOG_2_PARTS 0x1.62e4p-1F, 0x1.7f7d1cp-20F
#define SF_HALF_PI_PARTS 0x1.922p+0F, -0x1.2aep-18F, -0x1.deap-31F, 0x1.184698p-44F
#define SF_ANGLE_LIMIT 6000
#define SF_EXP_LIMIT 89
#include "cpu/kernels/vector_math_generic.h"

#define SF_MATH(name) sf_##name##_f64
#define SF_REAL sf_f64
#define SF_SCALAR double
#define SF_SIGNED sf_i64
#define SF_BITS sf_u64
#define SF_X86_SUFFIX "pd"
#define SF_NEON_SUFFIX ".2d"
#define SF_LIBM(name) __builtin_##name
#define SF_MANTISSA_BITS 52
#define SF_EXPONENT_BIAS 1023
#define SF_LOG_2_PARTS 0x1.62e42fefa4p-1, -0x1.8432a1b0e2634p-43
#define SF_HALF_PI_PARTS 0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104
#define SF_ANGLE_LIMIT 1000000
#define SF_EXP_LIMIT 710
#include "cpu/kernels/vector_math_generic.h"

/* At one limit 2^n is infinite, which gives the right result of zero. */
SF_INLINE sf_f64 sf_sigmoid_f64(sf_f64 x)
{
    sf_u64 exponent;
    x = sf_at_least_f64(sf_at_most_f64(-x, 710), -40);
    sf_f64 excess = sf_split_exp_f64(x, 1023, &exponent);
    return 1 / sf_fma_f64(excess + 1, (sf_f64)(exponent << 52), sf_splat_f64(1));
}

/* exp(r) is close to (even + odd) / (even - odd), and one division serves for both. The other limit
 * is where 1 + exp(-x) starts to round to 1. */
SF_INLINE sf_f32 sf_sigmoid_f32(sf_f32 x)
{
    sf_u32 exponent;
    x = sf_at_least_f32(sf_at_most_f32(-x, 89), -16.64F);
    sf_f32 r = sf_reduce_exp_f32(x, 127, &exponent), z = r * r;
    sf_f32 even = SF_POLY2(F32, z, 0.1F, 1.0F), odd = r * SF_POLY2(F32, z, 1 / 120.0F, 0.5F);
    return (even - odd) / sf_fma_f32(even + odd, (sf_f32)(exponent << 23), even - odd);
}

/* An odd function that is `ratio` at |x|, and exactly 1 from `limit` on. */
SF_INLINE sf_f32 sf_saturate_f32(sf_f32 x, sf_f32 ratio, float limit)
{
    sf_f32 one = sf_splat_f32(1);
    sf_i32 is_far = sf_magnitude_f32(x) >= limit;
    return sf_with_sign_f32(SF_BLEND(is_far, one, sf_at_most_f32(ratio, 1)), x);
}

SF_INLINE sf_f32 sf_tanh_f32(sf_f32 x)
{
    sf_f32 z = x * x;
    sf_f32 above =
        SF_POLY5(F32, z, 1.5292445e-08F, 2.1939113e-05F, 0.0035743127F, 0.13446794F, 1.0F);
    sf_f32 below = SF_POLY5(F32, z, 8.547688e-07F, 0.00034157175F, 0.0261748F, 0.46780124F, 1.0F);
    return sf_saturate_f32(x, sf_magnitude_f32(x) * above / below, 8);
}

SF_INLINE sf_f64 sf_tanh_f64(sf_f64 x)
{
    sf_f64 grown = sf_expm1_f64(2 * sf_at_most_f64(sf_magnitude_f64(x), 20));
    return sf_with_sign_f64(grown / (grown + 2), x);
}

SF_INLINE sf_f32 sf_erf_f32(sf_f32 x)
{
    sf_f32 z = x * x;
    sf_f32 above = SF_POLY6(F32, z, 2.2824083e-06F, 0.00027597905F, 0.0030363877F, 0.05049852F,
                            0.17240329F, 1.1283792F);
    sf_f32 below =
        SF_POLY6(F32, z, 4.004253e-05F, 0.0010002437F, 0.013493607F, 0.10678855F, 0.4861231F, 1.0F);
    return sf_saturate_f32(x, sf_magnitude_f32(x) * above / below, 3.8325069F);
}

SF_INLINE sf_f32 sf_erfc_f32(sf_f32 x)
{
    sf_f32 a = sf_at_most_f32(sf_magnitude_f32(x), 10);
    sf_f32 inverse = 1 / (a + 2), u = (a - 2) * inverse;
    sf_f32 high = SF_POLY5(F32, u, -7.20442e-05F, -0.00056300143F, -0.0007070265F, 0.0030764972F,
                           0.006430937F);
    sf_f32 scaled = inverse * SF_POLY6(F32, u, high, -0.02151348F, -0.036435578F, 0.27947262F,
                                       -0.68716097F, 1.0215827F);
    /* exp magnifies the rounding of a * a, so put back what that lost. */
    sf_f32 square = a * a, head = (sf_f32)((sf_i32)a & -4096);
    sf_f32 lost = sf_fma_f32(a - head, a + head, head * head - square);
    sf_f32 tail = sf_exp_f32(-square) * sf_fma_f32(-lost, scaled, scaled);
    return SF_BLEND(x < 0, 2 - tail, tail);
}

SF_INLINE sf_f64 sf_erf_f64(sf_f64 x)
{
    for (int lane = 0; lane < SF_LANES_64; lane++)
        x[lane] = __builtin_erf(x[lane]);
    return x;
}

SF_INLINE sf_f64 sf_erfc_f64(sf_f64 x)
{
    for (int lane = 0; lane < SF_LANES_64; lane++)
        x[lane] = __builtin_erfc(x[lane]);
    return x;
}

#endif
