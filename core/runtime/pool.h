/* The process's one pool of worker threads. */
#ifndef SF_POOL_H
#define SF_POOL_H

#include "runtime/abi.h"

/* Implements sf_run.parallel. Share i goes to worker i, which keeps the same slice of the weights
 * in its cache from step to step. The caller runs share 0, then any that no worker has begun. */
void pool_parallel(const sf_run *run, sf_task task, const void *context, sf_int32 share_count);
/* Implements sf_run.in_teams. */
void pool_in_teams(const sf_run *run, sf_task task, const void *context, sf_int32 share_count);

#endif
