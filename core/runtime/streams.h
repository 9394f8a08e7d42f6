/* The positions of a graph's stateful random ops. They last as long as a kernel holds them, so
 * they restart when TensorFlow drops its kernels, as its own do. */
#ifndef SF_STREAMS_H
#define SF_STREAMS_H

#include "include/stepfuse.h"
#include "runtime/abi.h"

typedef struct Streams {
    struct Streams *next;
    int64_t key;
    int32_t holder_count, count;
    sf_stream items[];
} Streams;

/* Holders of the same nonzero key share one set. NULL when memory or entropy runs out. */
Streams *streams_acquire(int64_t key, const StepfuseSeed *seeds, int32_t count);
void streams_release(Streams *streams);

#endif
