/* The loop of every routine that accumulates along an axis. */
#ifndef SF_SCAN_H
#define SF_SCAN_H

#include "cpu/kernels/kernel.h"

/* `joined` is an expression in `total` and `next`. */
#define SCAN(type, joined)                                                                         \
    do {                                                                                           \
        int64_t inner = arguments[2].integer, size = arguments[1].integer * inner;                 \
        const type *source = arguments[3].pointer;                                                 \
        type *result = arguments[4].pointer; /* NOLINT(bugprone-macro-parentheses) */              \
        for (int64_t i = arguments[0].integer; i > 0 && size;                                      \
             i--, source += size, result += size) {                                                \
            __builtin_memcpy(result, source, inner * sizeof(type));                                \
            for (int64_t j = inner; j < size; j++) {                                               \
                type total = result[j - inner], next = source[j];                                  \
                result[j] = (joined);                                                              \
            }                                                                                      \
        }                                                                                          \
    } while (0)

#endif
