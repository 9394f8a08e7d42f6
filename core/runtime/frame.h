/* The memory of one running call. Idle frames are kept, and any program may reuse one, so the
 * process holds the scratch of its largest program and not of all of them. */
#ifndef SF_FRAME_H
#define SF_FRAME_H

#include "runtime/abi.h"

typedef struct Frame Frame;

/* Fills in the memory, routines, threads and `reserve` of `run`. NULL when memory runs out. */
Frame *frame_acquire(const sf_program *program, sf_run *run);
void frame_release(Frame *frame);

#endif
