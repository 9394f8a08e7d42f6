/* What depends on the processor and on the operating system. */
#ifndef SF_PROCESSOR_H
#define SF_PROCESSOR_H

#include <stdint.h>

/* The widest vectors, in bytes, that this CPU runs and that we have routines for. */
int32_t processor_vector_bytes(void);

/* Makes this thread flush denormals to zero, as TensorFlow's kernels do. Returns its old mode. */
uint64_t processor_flush_denormals(void);
void processor_set_float_mode(uint64_t mode);

/* One turn of a spin loop. */
static inline void processor_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif
