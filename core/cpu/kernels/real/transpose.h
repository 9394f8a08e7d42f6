/* Transposes a small block in registers. */
#ifndef SF_TRANSPOSE_H
#define SF_TRANSPOSE_H

#include "cpu/kernels/real/real.h"

enum { PART = 16 / sizeof(Real) }; /* elements in the 16 bytes within which shuffles are cheapest */

typedef Real Part __attribute__((vector_size(16), aligned(1), may_alias));

/* EACH_PART repeats a shuffle's pattern for each part. ZIP interleaves the low (0) or high (1)
 * halves of the parts of two vectors. */
#if SF_VECTOR_BYTES == 64
#define EACH_PART(X, half) X(0, half), X(1, half), X(2, half), X(3, half)
#elif SF_VECTOR_BYTES == 32
#define EACH_PART(X, half) X(0, half), X(1, half)
#else
#define EACH_PART(X, half) X(0, half)
#endif
#define ZIP_LANE(lane) (lane), (lane) + LANES
#if SF_REAL_BITS == 32
#define ZIP_PART(part, half) ZIP_LANE(4 * part + 2 * half), ZIP_LANE(4 * part + 2 * half + 1)
#define TWO_PARTS 0, 1, 2, 3, 4, 5, 6, 7
#define FOUR_PARTS TWO_PARTS, 8, 9, 10, 11, 12, 13, 14, 15
#else
#define ZIP_PART(part, half) ZIP_LANE(2 * part + half)
#define TWO_PARTS 0, 1, 2, 3
#define FOUR_PARTS TWO_PARTS, 4, 5, 6, 7
#endif
#define ZIP(a, b, half) __builtin_shufflevector(a, b, EACH_PART(ZIP_PART, half))
#define LOAD_TWO_PARTS(source, stride)                                                             \
    __builtin_shufflevector(*(const Part *)(source), *(const Part *)((source) + (stride)),         \
                            TWO_PARTS)

SF_INLINE Vector load_parts(const Real *source, int64_t stride __attribute__((unused)))
{
#if SF_VECTOR_BYTES == 64
    return __builtin_shufflevector(LOAD_TWO_PARTS(source, stride),
                                   LOAD_TWO_PARTS(source + 2 * stride, stride), FOUR_PARTS);
#elif SF_VECTOR_BYTES == 32
    return LOAD_TWO_PARTS(source, stride);
#else
    return vector_load(source, LANES);
#endif
}

/* PART adjacent depths of LANES columns. */
SF_INLINE void transpose_block(Real *target, int64_t target_stride, const Real *source,
                               int64_t column_stride)
{
    Vector in[PART];
    FOR_UNROLLED (int column = 0; column < PART; column++)
        in[column] = load_parts(source + column * column_stride, PART * column_stride);
#if SF_REAL_BITS == 32
    Vector even_low = ZIP(in[0], in[2], 0), even_high = ZIP(in[0], in[2], 1);
    Vector odd_low = ZIP(in[1], in[3], 0), odd_high = ZIP(in[1], in[3], 1);
    Vector out[] = {ZIP(even_low, odd_low, 0), ZIP(even_low, odd_low, 1),
                    ZIP(even_high, odd_high, 0), ZIP(even_high, odd_high, 1)};
#else
    Vector out[] = {ZIP(in[0], in[1], 0), ZIP(in[0], in[1], 1)};
#endif
    FOR_UNROLLED (int depth = 0; depth < PART; depth++)
        vector_store(target + depth * target_stride, out[depth], LANES);
}

#endif
