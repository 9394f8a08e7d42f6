/* Explicit vectors for AVX-512, AVX2 and NEON, shared by generated code and the prebuilt routines.
 * Define SF_VECTOR_BYTES (16, 32 or 64) first. Includes no system header.
 *
 * Every type lives in a whole register. Types narrower than 32 bits use the lanes of sf_i32, where
 * true is -1. Code that mixes 32-bit and 64-bit types uses the low half of its 32-bit vectors. */
#ifndef SF_VECTOR_H
#define SF_VECTOR_H

#include "runtime/abi.h"

#define SF_INLINE static inline __attribute__((always_inline, unused))
#define SF_LANES_32 (SF_VECTOR_BYTES / 4)
#define SF_LANES_64 (SF_VECTOR_BYTES / 8)

#if SF_VECTOR_BYTES == 64 && defined(__AVX512F__) && defined(__AVX512BW__)
#define SF_AVX512 1
#elif SF_VECTOR_BYTES == 32 && defined(__AVX2__) && defined(__FMA__)
#define SF_AVX2 1
#elif SF_VECTOR_BYTES == 16 && defined(__aarch64__)
#define SF_NEON 1
#endif

/* Comma-separated lane numbers, for initializers and shuffles. */
#if SF_VECTOR_BYTES == 64
#define SF_LOW_LANES 0, 1, 2, 3, 4, 5, 6, 7
#define SF_HIGH_LANES 8, 9, 10, 11, 12, 13, 14, 15
#elif SF_VECTOR_BYTES == 32
#define SF_LOW_LANES 0, 1, 2, 3
#define SF_HIGH_LANES 4, 5, 6, 7
#else
#define SF_LOW_LANES 0, 1
#define SF_HIGH_LANES 2, 3
#endif

#define SF_DECLARE_VECTOR(name, scalar)                                                            \
    typedef scalar sf_##name __attribute__((vector_size(SF_VECTOR_BYTES)));                        \
    typedef scalar sf_half_##name __attribute__((vector_size(SF_VECTOR_BYTES / 2)));               \
    typedef scalar sf_unaligned_##name                                                             \
        __attribute__((vector_size(SF_VECTOR_BYTES), aligned(1), may_alias));                      \
    SF_INLINE sf_##name sf_splat_##name(scalar value)                                              \
    {                                                                                              \
        return value - (sf_##name){0}; /* subtracting keeps the sign of a zero */                  \
    }

SF_DECLARE_VECTOR(f32, float)
SF_DECLARE_VECTOR(f64, double)
SF_DECLARE_VECTOR(i32, sf_int32)
SF_DECLARE_VECTOR(i64, sf_int64)
SF_DECLARE_VECTOR(u32, sf_uint32)
SF_DECLARE_VECTOR(u64, sf_uint64)

#define SF_LANE_NUMBERS_32 ((sf_i32){SF_LOW_LANES, SF_HIGH_LANES})
#define SF_LANE_NUMBERS_64 ((sf_i64){SF_LOW_LANES})

/* Lane by lane, `mask ? a : b`, where the mask's lanes are 0 or -1 and as wide as the values'. */
#define SF_BLEND(mask, a, b)                                                                       \
    ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))

/* Conversions between a 64-bit vector and one half of a 32-bit vector. */
#define SF_WIDEN(to, vector, lanes)                                                                \
    __builtin_convertvector(__builtin_shufflevector(vector, vector, lanes), sf_##to)
#define SF_NARROW(to, vector)                                                                      \
    __builtin_shufflevector(__builtin_convertvector(vector, sf_half_##to), (sf_half_##to){0},      \
                            SF_LOW_LANES, SF_HIGH_LANES)

/* GCC would spend four instructions on this conversion, which every float32 sum makes. */
SF_INLINE sf_f64 sf_widen_half(sf_half_f32 half)
{
#if defined(SF_AVX512) || defined(SF_AVX2)
    sf_f64 wide;
    __asm__("vcvtps2pd %1, %0" : "=v"(wide) : "v"(half));
    return wide;
#else
    return __builtin_convertvector(half, sf_f64);
#endif
}
#define SF_WIDEN_FLOATS(vector, lanes) sf_widen_half(__builtin_shufflevector(vector, vector, lanes))

/* The first `count` lanes of a vector, to or from memory. Nothing past them is touched. */
#if defined(SF_AVX512)
SF_INLINE sf_i32 sf_load_words(const void *source, int count)
{
    return __builtin_ia32_loaddqusi512_mask((const int *)source, (sf_i32){0},
                                            (unsigned short)((1U << count) - 1));
}

SF_INLINE void sf_store_words(void *target, sf_i32 words, int count)
{
    __builtin_ia32_storedqusi512_mask((int *)target, words, (unsigned short)((1U << count) - 1));
}
#elif defined(SF_AVX2)
SF_INLINE sf_i32 sf_load_words(const void *source, int count)
{
    /* A masked load cannot take its value from a store that is still under way. */
    if (__builtin_constant_p(count) && count == 4) {
        sf_half_i32 half;
        __builtin_memcpy(&half, source, sizeof half);
        return __builtin_shufflevector(half, (sf_half_i32){0}, SF_LOW_LANES, SF_HIGH_LANES);
    }
    return __builtin_ia32_maskloadd256((const sf_i32 *)source, SF_LANE_NUMBERS_32 < count);
}

/* A masked store takes over 40 micro-operations on AMD, so store halves, quarters and a word. */
SF_INLINE void sf_store_words(void *target, sf_i32 words, int count)
{
    char *bytes = target;
    if (count & 8) {
        *(sf_unaligned_i32 *)target = words;
        return;
    }
    sf_half_i32 part = __builtin_shufflevector(words, words, SF_LOW_LANES);
    if (count & 4) {
        __builtin_memcpy(bytes, &part, 16);
        part = __builtin_shufflevector(words, words, SF_HIGH_LANES);
        bytes += 16;
    }
    if (count & 2) {
        sf_int64 pair = ((sf_half_i64)part)[0];
        __builtin_memcpy(bytes, &pair, 8);
        part = __builtin_shufflevector(part, part, 2, 3, 2, 3);
        bytes += 8;
    }
    if (count & 1) {
        sf_int32 word = part[0];
        __builtin_memcpy(bytes, &word, 4);
    }
}
#else
SF_INLINE sf_i32 sf_load_words(const void *source, int count)
{
    sf_i32 words = {0};
#pragma GCC unroll 16
    for (int lane = 0; lane < SF_LANES_32; lane++) {
        sf_int32 word = 0;
        if (lane < count)
            __builtin_memcpy(&word, (const sf_int32 *)source + lane, 4);
        words[lane] = word;
    }
    return words;
}

SF_INLINE void sf_store_words(void *target, sf_i32 words, int count)
{
#pragma GCC unroll 16
    for (int lane = 0; lane < SF_LANES_32; lane++) {
        sf_int32 word = words[lane];
        if (lane < count)
            __builtin_memcpy((sf_int32 *)target + lane, &word, 4);
    }
}
#endif

/* sf_load_f32(source, count), sf_store_f32(target, value, count) and the like. Lanes past
 * `count` load as zero. A constant, full count costs one instruction. */
#define SF_DECLARE_ACCESS(name, scalar)                                                            \
    SF_INLINE sf_##name sf_load_##name(const scalar *source, int count)                            \
    {                                                                                              \
        if (__builtin_constant_p(count) && count * sizeof(scalar) == SF_VECTOR_BYTES)              \
            return *(const sf_unaligned_##name *)source;                                           \
        return (sf_##name)sf_load_words(source, count * (int)(sizeof(scalar) / 4));                \
    }                                                                                              \
    SF_INLINE void sf_store_##name(scalar target[], sf_##name value, int count)                    \
    {                                                                                              \
        if (__builtin_constant_p(count) && count * sizeof(scalar) == SF_VECTOR_BYTES)              \
            *(sf_unaligned_##name *)target = value;                                                \
        else                                                                                       \
            sf_store_words(target, (sf_i32)value, count * (int)(sizeof(scalar) / 4));              \
    }

SF_DECLARE_ACCESS(f32, float)
SF_DECLARE_ACCESS(f64, double)
SF_DECLARE_ACCESS(i32, sf_int32)
SF_DECLARE_ACCESS(i64, sf_int64)
SF_DECLARE_ACCESS(u32, sf_uint32)
SF_DECLARE_ACCESS(u64, sf_uint64)

/* a * b + c, rounded once where the CPU can. Nothing else contracts: see -ffp-contract=off. */
#if (defined(SF_AVX512) || defined(SF_AVX2) || defined(SF_NEON)) &&                                \
    __has_builtin(__builtin_elementwise_fma)
#define SF_FMA_F32(a, b, c) __builtin_elementwise_fma(a, b, c)
#define SF_FMA_F64(a, b, c) __builtin_elementwise_fma(a, b, c)
#elif defined(SF_AVX512)
#define SF_FMA_F32(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, 0xFFFF, 4)
#define SF_FMA_F64(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, 0xFF, 4)
#elif defined(SF_AVX2)
#define SF_FMA_F32(a, b, c) __builtin_ia32_vfmaddps256(a, b, c)
#define SF_FMA_F64(a, b, c) __builtin_ia32_vfmaddpd256(a, b, c)
#elif defined(SF_NEON) && defined(__clang__)
typedef sf_int8 sf_neon_bytes __attribute__((vector_size(16)));
#define SF_NEON_FMA(a, b, c, type)                                                                 \
    __builtin_neon_vfmaq_v((sf_neon_bytes)(c), (sf_neon_bytes)(a), (sf_neon_bytes)(b), type)
#define SF_FMA_F32(a, b, c) ((sf_f32)SF_NEON_FMA(a, b, c, 41))
#define SF_FMA_F64(a, b, c) ((sf_f64)SF_NEON_FMA(a, b, c, 42))
#elif defined(SF_NEON)
#define SF_FMA_F32(a, b, c) __builtin_aarch64_fmav4sf(a, b, c)
#define SF_FMA_F64(a, b, c) __builtin_aarch64_fmav2df(a, b, c)
#else
#define SF_FMA_F32(a, b, c) ((a) * (b) + (c))
#define SF_FMA_F64(a, b, c) ((a) * (b) + (c))
#endif

SF_INLINE sf_f32 sf_fma_f32(sf_f32 a, sf_f32 b, sf_f32 c)
{
    return SF_FMA_F32(a, b, c);
}

SF_INLINE sf_f64 sf_fma_f64(sf_f64 a, sf_f64 b, sf_f64 c)
{
    return SF_FMA_F64(a, b, c);
}

#endif
