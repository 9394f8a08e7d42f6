/* Packed copies of weights, kept from call to call.
 *
 * TensorFlow never writes to a buffer that has two owners: it gives the variable a new one. So a
 * buffer that we hold on to, an original, cannot change, and no copy of it can go out of date. */
#ifndef SF_COPIES_H
#define SF_COPIES_H

#include <stdbool.h>

#include "runtime/abi.h"

/* How the host lets us own its buffers. These are called under the runtime's lock. */
typedef struct {
    void *(*hold)(void *variable); /* returns a reference to its buffer, or NULL */
    bool (*is_last_reference)(const void *reference);
    void (*release)(void *reference);
} Ownership;

/* A variable's buffer that a running call only reads. */
typedef struct {
    const Ownership *ownership;
    void *variable; /* NULL unless it was the buffer's one owner as the call began */
    const char *data;
    sf_int64 bytes;
} Weights;

enum {
    USES_BEFORE_COPYING = 8,     /* each run of a program is one use */
    MOST_HELD_BYTES = 512 << 20, /* of originals, which outlive a write for a while */
    MOST_COPIED_BYTES = 512 << 20,
    MOST_COPIES_PER_ORIGINAL = 3, /* in multiples of its size */
};

/* The copy that `recipe` describes, which lasts as long as the call; or NULL if none is kept. */
const void *copies_find(const Weights *weights, const sf_recipe *recipe);

/* Now and then this frees the originals that their variables have given up, with their copies. */
void copies_count_run(void);
/* Does that now, or frees all if no call is running. It needs the runtime's lock. */
void copies_release(bool are_calls_running);

#endif
