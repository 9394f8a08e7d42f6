#include "runtime/processor.h"

#include <string.h>

#include "include/stepfuse.h"
#include "runtime/cores.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

int32_t processor_vector_bytes(void)
{
#if defined(__x86_64__)
    /* Not __builtin_cpu_supports, which always says no in a library that Zig has linked. */
    const unsigned wide = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };
    unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;
    __get_cpuid(1, &a, &b, &c, &d);
    if (!(c & bit_OSXSAVE) || !(c & bit_FMA) || !__get_cpuid_count(7, 0, &a, &b, &c, &d))
        return 16;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((b & wide) == wide && (saved & SAVES_ZMM) == SAVES_ZMM)
        return 64;
    if (b & bit_AVX2 && (saved & SAVES_YMM) == SAVES_YMM)
        return 32;
#endif
    return 16;
}

void processor_set_float_mode(uint64_t mode)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#else
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

uint64_t processor_flush_denormals(void)
{
#if defined(__x86_64__)
    enum { FLUSH = 1 << 15 | 1 << 6 }; /* results, and operands */
    uint64_t mode = __builtin_ia32_stmxcsr();
#else
    enum { FLUSH = 1 << 24 };
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    processor_set_float_mode(mode | FLUSH);
    return mode;
}

static void identify(uint64_t identity[4])
{
#if defined(__x86_64__)
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid(1, &a, &b, &c, &d);
    identity[0] = (uint64_t)a << 32 | c;
    __get_cpuid_count(7, 0, &a, &b, &c, &d);
    identity[1] = (uint64_t)b << 32 | c;
    identity[2] = d;
    __get_cpuid(0x80000001, &a, &b, &c, &d);
    identity[3] = c;
#elif defined(__APPLE__)
    size_t size = sizeof identity[0];
    sysctlbyname("hw.cpufamily", identity, &size, NULL, 0);
#else
    identity[0] = getauxval(AT_HWCAP);
    identity[1] = getauxval(AT_HWCAP2);
#endif
}

void stepfuse_describe_processor(StepfuseProcessor *processor)
{
    memset(processor, 0, sizeof *processor);
    processor->vector_bytes = processor_vector_bytes();
    processor->core_count = cores_count("");
    processor->cache_bytes = cores_cache_bytes("");
    identify(processor->identity);
}
