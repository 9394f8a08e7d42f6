/* The vector forms of the primitives, for generated C: masks, narrow and strided access, totals. */
#ifndef SF_LANES_H
#define SF_LANES_H

#include "cpu/kernels/vector_math.h"

/* A bool is a mask in sf_i32, whatever the width of what was compared or is chosen. */
#define SF_MASK_32(comparison) ((sf_i32)(comparison))
#define SF_MASK_64(comparison) SF_NARROW(i32, (sf_i64)(comparison))
#define SF_SELECT_32(mask, a, b) SF_BLEND(mask, a, b)
#define SF_SELECT_64(mask, a, b) SF_BLEND(SF_WIDEN(i64, mask, SF_LOW_LANES), a, b)

/* The first `count` lanes of `value`, and `filler` in the others. */
#define SF_KEEP_32(value, filler, count)                                                           \
    ((count) == SF_LANES_32 ? (value)                                                              \
                            : SF_BLEND((sf_i32)(SF_LANE_NUMBERS_32 < (count)), value, filler))
#define SF_KEEP_64(value, filler, count)                                                           \
    ((count) == SF_LANES_64 ? (value)                                                              \
                            : SF_BLEND((sf_i64)(SF_LANE_NUMBERS_64 < (count)), value, filler))

#define SF_DECLARE_EXTREMES(name)                                                                  \
    SF_INLINE sf_##name sf_maximum_##name(sf_##name a, sf_##name b)                                \
    {                                                                                              \
        return SF_BLEND((a > b) | (a != a), a, b);                                                 \
    }                                                                                              \
    SF_INLINE sf_##name sf_minimum_##name(sf_##name a, sf_##name b)                                \
    {                                                                                              \
        return SF_BLEND((a < b) | (a != a), a, b);                                                 \
    }

/* NaN wins, from either side. x86 gives its second operand if either is NaN; all ones is a NaN. */
#define SF_DECLARE_X86_EXTREME(function, name, instruction)                                        \
    SF_INLINE sf_##name sf_##function##_##name(sf_##name a, sf_##name b)                           \
    {                                                                                              \
        sf_##name extreme;                                                                         \
        __asm__(instruction " %2, %1, %0" : "=v"(extreme) : "v"(b), "v"(a));                       \
        return (sf_##name)((sf_i32)extreme | (sf_i32)(b != b));                                    \
    }

#if defined(SF_AVX512) || defined(SF_AVX2)
SF_DECLARE_X86_EXTREME(maximum, f32, "vmaxps")
SF_DECLARE_X86_EXTREME(minimum, f32, "vminps")
SF_DECLARE_X86_EXTREME(maximum, f64, "vmaxpd")
SF_DECLARE_X86_EXTREME(minimum, f64, "vminpd")
#else
SF_DECLARE_EXTREMES(f32)
SF_DECLARE_EXTREMES(f64)
#endif
SF_DECLARE_EXTREMES(i32)
SF_DECLARE_EXTREMES(i64)
SF_DECLARE_EXTREMES(u32)
SF_DECLARE_EXTREMES(u64)

/* Types narrower than a lane. `sign` is -1 for bool, whose true is 1 in memory. */
#define SF_DECLARE_NARROW(name, scalar, sign)                                                      \
    typedef scalar sf_narrow_##name __attribute__((vector_size(SF_LANES_32 * sizeof(scalar))));    \
    SF_INLINE sf_i32 sf_load_##name(const scalar *source, int count)                               \
    {                                                                                              \
        sf_narrow_##name narrow = {0};                                                             \
        __builtin_memcpy(&narrow, source, count * sizeof(scalar));                                 \
        return SF_WIDEN_NARROW(narrow) * (sign);                                                   \
    }                                                                                              \
    SF_INLINE void sf_store_##name(scalar target[], sf_i32 value, int count)                       \
    {                                                                                              \
        typedef scalar pieces __attribute__((vector_size(SF_VECTOR_BYTES)));                       \
        pieces whole = (pieces)(value * (sign));                                                   \
        sf_narrow_##name narrow = {SF_EACH_LANE(whole, 4 / sizeof(scalar))};                       \
        __builtin_memcpy(target, &narrow, count * sizeof(scalar));                                 \
    }

/* The elements 0, step, 2 * step and so on of `source`, one for each 32-bit lane. */
#define SF_FOUR_LANES(source, step, first)                                                         \
    (source)[(first) * (step)], (source)[((first) + 1) * (step)],                                  \
        (source)[((first) + 2) * (step)], (source)[((first) + 3) * (step)]
#if SF_VECTOR_BYTES == 64
#define SF_EACH_WIDE_LANE(source, step)                                                            \
    SF_FOUR_LANES(source, step, 0), SF_FOUR_LANES(source, step, 4)
#define SF_EACH_LANE(source, step)                                                                 \
    SF_EACH_WIDE_LANE(source, step), SF_FOUR_LANES(source, step, 8), SF_FOUR_LANES(source, step, 12)
#elif SF_VECTOR_BYTES == 32
#define SF_EACH_WIDE_LANE(source, step) SF_FOUR_LANES(source, step, 0)
#define SF_EACH_LANE(source, step) SF_FOUR_LANES(source, step, 0), SF_FOUR_LANES(source, step, 4)
#else
#define SF_EACH_WIDE_LANE(source, step) (source)[0], (source)[step]
#define SF_EACH_LANE(source, step) SF_FOUR_LANES(source, step, 0)
#endif
#define SF_WIDEN_NARROW(narrow) __builtin_convertvector(narrow, sf_i32)

SF_DECLARE_NARROW(i8, sf_int8, 1)
SF_DECLARE_NARROW(i16, sf_int16, 1)
SF_DECLARE_NARROW(u8, sf_uint8, 1)
SF_DECLARE_NARROW(u16, sf_uint16, 1)
SF_DECLARE_NARROW(bool, sf_uint8, -1)

#define SF_DECLARE_STRIDED(name, scalar, vector, each_lane, sign)                                  \
    SF_INLINE vector sf_load_strided_##name(const scalar *source, sf_int64 stride, int count)      \
    {                                                                                              \
        vector lanes = {0};                                                                        \
        if (stride == 1)                                                                           \
            return sf_load_##name(source, count);                                                  \
        if (count == sizeof lanes / sizeof lanes[0])                                               \
            return sign(vector){each_lane(source, stride)};                                        \
        for (int lane = 0; lane < count; lane++)                                                   \
            lanes[lane] = source[lane * stride];                                                   \
        return sign lanes;                                                                         \
    }

SF_DECLARE_STRIDED(f32, float, sf_f32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(f64, double, sf_f64, SF_EACH_WIDE_LANE, +)
SF_DECLARE_STRIDED(i8, sf_int8, sf_i32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(i16, sf_int16, sf_i32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(i32, sf_int32, sf_i32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(i64, sf_int64, sf_i64, SF_EACH_WIDE_LANE, +)
SF_DECLARE_STRIDED(u8, sf_uint8, sf_i32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(u16, sf_uint16, sf_i32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(u32, sf_uint32, sf_u32, SF_EACH_LANE, +)
SF_DECLARE_STRIDED(u64, sf_uint64, sf_u64, SF_EACH_WIDE_LANE, +)
SF_DECLARE_STRIDED(bool, sf_uint8, sf_i32, SF_EACH_LANE, -)

/* A sum of float32 vectors, carried in float64. */
typedef struct {
    sf_f64 low, high;
} sf_total;

SF_INLINE sf_total sf_total_add(sf_total total, sf_f32 value)
{
    return (sf_total){total.low + SF_WIDEN_FLOATS(value, SF_LOW_LANES),
                      total.high + SF_WIDEN_FLOATS(value, SF_HIGH_LANES)};
}

SF_INLINE double sf_total_sum(sf_total total)
{
    sf_f64 both = total.low + total.high;
    double sum = both[0] + both[1];
#if SF_VECTOR_BYTES > 16
    sum += both[2] + both[3];
#endif
#if SF_VECTOR_BYTES > 32
    sum += (both[4] + both[5]) + (both[6] + both[7]);
#endif
    return sum;
}

/* Adds the first `count` lanes to as many float64 totals in memory. */
SF_INLINE void sf_accumulate(double *totals, sf_f32 value, int count)
{
    int low = count < SF_LANES_64 ? count : SF_LANES_64, high = count - low;
    sf_store_f64(totals, sf_load_f64(totals, low) + SF_WIDEN_FLOATS(value, SF_LOW_LANES), low);
    if (high)
        sf_store_f64(totals + low,
                     sf_load_f64(totals + low, high) + SF_WIDEN_FLOATS(value, SF_HIGH_LANES), high);
}

#endif
