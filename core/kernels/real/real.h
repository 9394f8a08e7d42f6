/* The sources in this folder are also compiled once per floating type, which they call Real. */
#ifndef SF_REAL_H
#define SF_REAL_H

#include "kernels/kernel.h"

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

#endif
