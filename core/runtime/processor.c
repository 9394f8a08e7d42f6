#include "runtime/processor.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "include/stepfuse.h"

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
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return 64;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 32;
#endif
    return 16;
}

/* The index-th number on a file's first line, or zero. */
static double read_number(const char *path, int index)
{
    char line[64];
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    double number = 0;
    for (int i = 0; rest && i <= index; i++)
        number = strtod(rest, &rest);
    return number;
}

/* The container's CPU quota in cores, from cgroup v2 or v1. Zero means none. */
static double quota_in_cores(void)
{
    double quota = read_number("/sys/fs/cgroup/cpu.max", 0);
    double period = read_number("/sys/fs/cgroup/cpu.max", 1);
    if (quota <= 0) {
        quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
        period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
    }
    return quota > 0 && period > 0 ? quota / period : 0;
}

static int32_t core_count(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#if defined(__linux__)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    double quota = quota_in_cores();
    if (quota > 0 && quota < (double)count)
        count = (long)quota;
    return count < 1 ? 1 : (int32_t)count;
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
    processor->core_count = core_count();
    identify(processor->identity);
}
