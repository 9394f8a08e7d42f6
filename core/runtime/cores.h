/* What the operating system says of the cores. On Linux its files are read below `root`. */
#ifndef SF_CORES_H
#define SF_CORES_H

#include <stdint.h>

/* Those that this process may keep busy. Shares are equal, so where there are two kinds of core
 * the slow ones would only hold the others up, and are not counted. */
int32_t cores_count(const char *root);

/* One core's share of the second-level cache, or zero if that is unknown. */
int32_t cores_cache_bytes(const char *root);

#endif
