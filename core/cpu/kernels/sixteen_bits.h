/* Rounds float32 lanes to the nearest float16 or bfloat16, ties to even. The results are float32.
 */
#ifndef SF_SIXTEEN_BITS_H
#define SF_SIXTEEN_BITS_H

#include "cpu/kernels/vector.h"

/* Adding a large power of two pushes the spare bits off the end. */
SF_INLINE sf_f32 sf_to_float16(sf_f32 x)
{
    const sf_i32 least = sf_splat_i32((127 - 14) << 23), most = sf_splat_i32((127 + 16) << 23);
    sf_i32 size = (sf_i32)x & 0x7FFFFFFF, scale = size & 0x7F800000;
    scale = SF_BLEND(scale < least, least, SF_BLEND(scale > most, most, scale));
    sf_f32 shift = (sf_f32)(scale + (13 << 23)), rounded = ((sf_f32)size + shift) - shift;
    rounded = SF_BLEND(rounded > 65504.0F, sf_splat_f32(__builtin_inff()), rounded);
    return (sf_f32)((sf_i32)rounded | ((sf_i32)x ^ size));
}

SF_INLINE sf_f32 sf_to_bfloat16(sf_f32 x)
{
    sf_u32 bits = (sf_u32)x;
    sf_i32 is_nan = ((sf_i32)x & 0x7FFFFFFF) > 0x7F800000;
    bits = SF_BLEND(is_nan, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1));
    return (sf_f32)(bits & 0xFFFF0000);
}

#define sf_scalar_to_float16(x) sf_to_float16(sf_splat_f32(x))[0]
#define sf_scalar_to_bfloat16(x) sf_to_bfloat16(sf_splat_f32(x))[0]

#endif
