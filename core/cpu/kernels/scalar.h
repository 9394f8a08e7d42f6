/* The scalar forms of the primitives, for generated C. None traps, whatever its operands. */
#ifndef SF_SCALAR_H
#define SF_SCALAR_H

#include "cpu/kernels/sixteen_bits.h"
#include "cpu/kernels/vector_math.h"

/* Compiled once however often it is called, and not at all if it is not. */
#define SF_SHARED static __attribute__((unused))

/* NaN wins, from either side. */
#define SF_MAXIMUM(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SF_MINIMUM(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

/* A check has refused a zero divisor before the result is used. The lowest integer over -1 wraps.
 */
#define SF_IS_MINUS_ONE(b) ((b) < 0 && (b) == -1)
#define SF_QUOTIENT(a, b) ((b) == 0 ? 0 : SF_IS_MINUS_ONE(b) ? -(a) : (a) / (b))
#define SF_REMAINDER(a, b) ((b) == 0 || SF_IS_MINUS_ONE(b) ? 0 : (a) % (b))

#define SF_BITCAST(to, from, value)                                                                \
    ((union {                                                                                      \
         from source;                                                                              \
         to target;                                                                                \
     }){value}                                                                                     \
         .target)

SF_SHARED sf_uint64 sf_integer_power(sf_uint64 base, sf_uint64 exponent)
{
    sf_uint64 power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* One lane of the vector function, so that an element's value never depends on its tensor's shape.
 */
#define SF_DECLARE_SCALAR(function)                                                                \
    SF_SHARED float sf_scalar_##function##_f32(float x)                                            \
    {                                                                                              \
        return sf_##function##_f32(sf_splat_f32(x))[0];                                            \
    }                                                                                              \
    SF_SHARED double sf_scalar_##function##_f64(double x)                                          \
    {                                                                                              \
        return sf_##function##_f64(sf_splat_f64(x))[0];                                            \
    }

SF_DECLARE_SCALAR(floor)
SF_DECLARE_SCALAR(ceil)
SF_DECLARE_SCALAR(rint)
SF_DECLARE_SCALAR(exp)
SF_DECLARE_SCALAR(expm1)
SF_DECLARE_SCALAR(log)
SF_DECLARE_SCALAR(log1p)
SF_DECLARE_SCALAR(tanh)
SF_DECLARE_SCALAR(sigmoid)
SF_DECLARE_SCALAR(erf)
SF_DECLARE_SCALAR(erfc)
SF_DECLARE_SCALAR(sin)
SF_DECLARE_SCALAR(cos)

#define sf_scalar_fma_f32(a, b, c) sf_fma_f32(sf_splat_f32(a), sf_splat_f32(b), sf_splat_f32(c))[0]
#define sf_scalar_fma_f64(a, b, c) sf_fma_f64(sf_splat_f64(a), sf_splat_f64(b), sf_splat_f64(c))[0]

#endif
