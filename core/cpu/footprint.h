/* The elements of a storage that one access touches, for proving that partitions never meet. */
#ifndef STEPFUSE_CPU_FOOTPRINT_H
#define STEPFUSE_CPU_FOOTPRINT_H

#include "plan/plan.h"

/* `stride` times each whole number below `extent`. Either may be known only at run time. */
typedef struct {
    const Node *stride, *extent;
} Sweep;

/* The addresses are the offset of `load` plus one term from each sweep. Partitions cut either the
 * first sweep, or the values of `counter`, which runs from zero to `iterations` and is part of the
 * offset. */
typedef struct {
    const Node *load;
    Sweep sweeps[SF_MAX_RANK];
    int sweep_count;
    const Node *counter;
    int64_t iterations;
} Footprint;

/* A length such that partition `b` of `count` touches only addresses for which `address / length %
 * count` is `b`. Zero if there is no proof of one. */
int64_t partition_length(const Footprint *footprint, int count);

#endif
