/* All that generated C includes. Define SF_VECTOR_BYTES first. */
#ifndef SF_PRELUDE_H
#define SF_PRELUDE_H

#include "cpu/kernels/lanes.h"
#include "cpu/kernels/scalar.h"

#ifdef __clang__
#define SF_UNOPTIMIZED __attribute__((optnone))
#else
#define SF_UNOPTIMIZED __attribute__((optimize("O0")))
#endif

/* A product of sizes, or -1, which no allocation grants, if it overflows. */
SF_INLINE sf_int64 sf_times(sf_int64 bytes, sf_int64 extent)
{
    sf_int64 product;
    if (!extent)
        return 0;
    return bytes < 0 || __builtin_mul_overflow(bytes, extent, &product) ? -1 : product;
}

SF_INLINE int sf_reserve(const sf_run *run, sf_buffer *buffer, sf_int64 bytes)
{
    return (sf_uint64)bytes < (sf_uint64)buffer->capacity || run->reserve(run, buffer, bytes);
}

/* Each place is an offset in the frame, or `-1 - index` for an input. A long program passes its
 * tensors so, since a table compiles much faster than assignments. */
SF_SHARED __attribute__((noinline)) void sf_place(const sf_run *run, sf_argument *arguments,
                                                  const sf_int64 *places, int count)
{
    for (int i = 0; i < count; i++)
        arguments[i].pointer =
            places[i] < 0 ? run->inputs[-1 - places[i]] : run->scratch + places[i];
}

/* ---- A kernel with one loop that is split between workers, at multiples of `unit` ---- */

typedef struct {
    sf_kernel kernel;
    const sf_argument *arguments;
    sf_int64 extent, unit;
} sf_rows;

SF_SHARED void sf_run_rows(const sf_run *run, const void *context, sf_int32 share, sf_int32 count)
{
    const sf_rows *rows = context;
    sf_int64 units = (rows->extent + rows->unit - 1) / rows->unit;
    sf_int64 first = units * share / count * rows->unit,
             end = units * (share + 1) / count * rows->unit;
    sf_block block = {
        .row = first, .row_count = SF_MINIMUM(end, rows->extent) - first, .worker = share};
    (void)run;
    rows->kernel(rows->arguments, &block);
}

SF_SHARED __attribute__((noinline)) void sf_split(const sf_run *run, sf_kernel kernel,
                                                  const sf_argument *arguments, sf_int64 extent,
                                                  sf_int64 unit, sf_int64 shares)
{
    if (shares < 2 || run->thread_count < 2)
        kernel(arguments, &(sf_block){.row_count = extent});
    else
        run->parallel(run, sf_run_rows, &(sf_rows){kernel, arguments, extent, unit},
                      (sf_int32)SF_MINIMUM(shares, run->thread_count));
}

/* ---- A loop whose iterations are shared between workers, each with a frame of its own ---- */

typedef struct {
    int (*body)(const sf_run *run, char *scratch, sf_buffer *buffers, sf_argument *arguments,
                sf_int64 first, sf_int64 end);
    char *scratch;
    sf_int64 frame_bytes;
    sf_buffer *buffers;
    sf_int64 buffer_count;
    sf_argument *arguments;
    sf_int64 count, most_shares;
    int status;
} sf_iterations;

SF_SHARED void sf_run_iterations(const sf_run *run, const void *context, sf_int32 share,
                                 sf_int32 count)
{
    sf_iterations *iterations = (sf_iterations *)context;
    int status = iterations->body(run, iterations->scratch + share * iterations->frame_bytes,
                                  iterations->buffers + share * iterations->buffer_count,
                                  iterations->arguments, iterations->count * share / count,
                                  iterations->count * (share + 1) / count);
    if (status)
        __atomic_store_n(&iterations->status, status, __ATOMIC_RELAXED);
}

SF_SHARED int sf_share_iterations(const sf_run *run, sf_iterations iterations)
{
    sf_int64 shares = SF_MINIMUM(iterations.count, iterations.most_shares);
    if (shares < 2 || run->thread_count < 2)
        sf_run_iterations(run, &iterations, 0, 1);
    else
        run->in_teams(run, sf_run_iterations, &iterations,
                      (sf_int32)SF_MINIMUM(shares, run->thread_count));
    return iterations.status;
}

#endif
