/* What the source of every prebuilt routine starts from. Each is compiled once per instruction
 * set, so every external name goes through KERNEL_NAME. */
#ifndef SF_KERNEL_H
#define SF_KERNEL_H

#include <stdbool.h>
#include <stdint.h>

#include "cpu/kernels/vector.h"
#include "runtime/routines.h"

#define JOIN_EXPANDED(prefix, name, suffix) prefix##name##_##suffix
#define JOIN(prefix, name, suffix) JOIN_EXPANDED(prefix, name, suffix)
#define KERNEL_NAME(name) JOIN(sf_, name, SF_KERNEL_SET)

/* The head of the function behind a row of routines.h. */
#define DEFINE_ROUTINE(name)                                                                       \
    void KERNEL_NAME(name)(const sf_run *run __attribute__((unused)),                              \
                           const sf_argument *arguments,                                           \
                           const sf_epilogue *epilogue __attribute__((unused)))

#define AS_ROUTINE_DECLARATION(constant, name, ...) DEFINE_ROUTINE(name);
ROUTINES(AS_ROUTINE_DECLARATION)

/* A loop whose count is a constant once its function has been inlined. */
#ifdef __clang__
#define FOR_UNROLLED(...) _Pragma("clang loop unroll(full)") for (__VA_ARGS__)
#else
#define FOR_UNROLLED(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#endif

/* A share smaller than this many vector operations is not worth sending to another core. */
enum { SHARE_OPERATIONS = 16 << 10 };

typedef struct {
    int64_t first, end;
} Range;

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t value, int64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

static inline int64_t range_length(Range range)
{
    return range.end - range.first;
}

static inline Range overlap(Range a, Range b)
{
    return (Range){larger(a.first, b.first), smaller(a.end, b.end)};
}

/* The first `length` of `rest` from `first` on, or as much as there is. */
static inline Range range_piece(Range rest, int64_t first, int64_t length)
{
    return (Range){first, smaller(first + length, rest.end)};
}

/* One of `count` nearly equal parts of 0 to `total`, cut at multiples of `granule`. */
static inline Range share_range(int64_t total, int64_t granule, int64_t index, int64_t count)
{
    if (count == 1)
        return (Range){0, total};
    int64_t granules = divide_up(total, granule);
    return (Range){granules * index / count * granule,
                   smaller(granules * (index + 1) / count * granule, total)};
}

static inline void hand_over(const sf_epilogue *epilogue, sf_block block)
{
    epilogue->kernel(epilogue->arguments, &block);
}

static inline int32_t count_shares(const sf_run *run, double vector_operations)
{
    double worthwhile = vector_operations / SHARE_OPERATIONS;
    return worthwhile >= run->thread_count ? run->thread_count : (int32_t)larger(worthwhile, 1);
}

static inline void run_shares(const sf_run *run, sf_task task, const void *context, int32_t count)
{
    if (count > 1)
        run->parallel(run, task, context, count);
    else
        task(run, context, 0, 1);
}

#endif
