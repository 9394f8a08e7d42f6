/* What kernels.py calls: one routine, or bare multiply-adds, many times over on the real pool. */
#if defined(__AVX512BW__)
#define SF_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define SF_VECTOR_BYTES 32
#else
#define SF_VECTOR_BYTES 16
#endif
#undef SF_KERNEL_SET
#define SF_KERNEL_SET SF_VECTOR_BYTES

#include <string.h>

#include "cpu/kernels/kernel.h"
#include "runtime/pool.h"
#include "runtime/processor.h"

#define EXPORT __attribute__((visibility("default")))

/* Enough independent sums to keep every multiplier busy, and few enough for the registers. */
enum { SUMS = SF_VECTOR_BYTES == 32 ? 12 : 16, STEPS = 1 << 16 };

extern const sf_routine KERNEL_NAME(routines)[];

#define AS_ROUTINE_NAME(constant, name, ...) #name,
static const char *const routine_names[] = {ROUTINES(AS_ROUTINE_NAME)};

static sf_run new_run(int threads)
{
    static _Alignas(SF_ALIGNMENT) char workspace[SF_WORKSPACE_BYTES];
    processor_flush_denormals();
    return (sf_run){.workspace = workspace, .thread_count = threads, .parallel = pool_parallel};
}

/* The lightest epilogue that reads and writes as an optimizer does: weights -= rate * result. */
static void update_weights(const sf_argument *arguments, const sf_block *block)
{
    for (int64_t row = 0; row < block->row_count; row++) {
        const float *results = (const float *)block->data + row * block->stride;
        float *weights = (float *)arguments[0].pointer + block->column +
                         (block->row + row * block->row_step) * arguments[1].integer;
        int64_t done = 0, count = block->column_count;
        for (; done + SF_LANES_32 <= count; done += SF_LANES_32)
            sf_store_f32(weights + done,
                         sf_load_f32(weights + done, SF_LANES_32) -
                             1e-9F * sf_load_f32(results + done, SF_LANES_32),
                         SF_LANES_32);
        for (; done < count; done++)
            weights[done] -= 1e-9F * results[done];
    }
}

/* With `weights`, a matrix of `columns` columns, the result updates them instead of being stored.
 */
EXPORT void repeat_routine(const char *name, const sf_argument *arguments, float *weights,
                           int64_t columns, int threads, int64_t repeats)
{
    sf_run run = new_run(threads);
    sf_epilogue update = {update_weights,
                          (sf_argument[]){{.pointer = weights}, {.integer = columns}}};
    for (int routine = 0; routine < ROUTINE_COUNT; routine++)
        if (strcmp(routine_names[routine], name) == 0)
            for (int64_t repeat = 0; repeat < repeats; repeat++)
                KERNEL_NAME(routines)[routine](&run, arguments, weights ? &update : 0);
}

static void multiply_and_add(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    (void)run, (void)context;
    sf_f32 sums[SUMS], factor = sf_splat_f32(1e-3F * (float)(share + count));
    FOR_UNROLLED (int index = 0; index < SUMS; index++)
        sums[index] = sf_splat_f32((float)index);
    for (int step = 0; step < STEPS; step++)
        FOR_UNROLLED (int index = 0; index < SUMS; index++)
            sums[index] = sf_fma_f32(factor, factor, sums[index]);
    FOR_UNROLLED (int index = 1; index < SUMS; index++)
        sums[0] += sums[index];
    volatile sf_f32 kept __attribute__((unused)) = sums[0];
}

/* Returns the floating-point operations of one repeat. */
EXPORT int64_t repeat_peak(int threads, int64_t repeats)
{
    sf_run run = new_run(threads);
    for (int64_t repeat = 0; repeat < repeats; repeat++)
        run_shares(&run, multiply_and_add, 0, threads);
    return (int64_t)threads * STEPS * SUMS * SF_LANES_32 * 2;
}
