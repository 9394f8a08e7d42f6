/* The sources in this folder are also compiled once per floating type, which they call Real. */
#ifndef SF_REAL_H
#define SF_REAL_H

#include "cpu/kernels/kernel.h"

#if SF_REAL_BITS == 32
typedef float Real;
typedef sf_f32 Vector;
typedef sf_i32 Mask;
#define TYPED(name) name##_f32
#else
typedef double Real;
typedef sf_f64 Vector;
typedef sf_i64 Mask;
#define TYPED(name) name##_f64
#endif

#define REAL_NAME(name) KERNEL_NAME(TYPED(name))
/* Defines name_f32 or name_f64. */
#define DEFINE_REAL_ROUTINE(name) DEFINE_ROUTINE(TYPED(name))

#define vector_splat TYPED(sf_splat)
#define vector_load TYPED(sf_load)
#define vector_store TYPED(sf_store)
#define vector_fma TYPED(sf_fma)

enum {
    LANES = SF_VECTOR_BYTES / sizeof(Real),
    LINE = 64 / sizeof(Real),       /* elements in a cache line */
    KILOBYTE = 1024 / sizeof(Real), /* elements in 1,024 bytes */
};

SF_INLINE Real add_lanes(Vector vector)
{
    typedef Real Part __attribute__((vector_size(16)));
    union {
        Vector whole;
        Part parts[SF_VECTOR_BYTES / 16];
    } split = {vector};
    Part sum = split.parts[0];
    FOR_UNROLLED (int part = 1; part < SF_VECTOR_BYTES / 16; part++)
        sum += split.parts[part];
#if SF_REAL_BITS == 32
    sum += __builtin_shufflevector(sum, sum, 2, 3, 2, 3);
#endif
    return sum[0] + sum[1];
}

#endif
