/* One call of the op: its inputs, its locked variables, and the outputs that it makes. */
#ifndef SF_TF_CALL_H
#define SF_TF_CALL_H

#include "runtime/slot.h"
#include "runtime/streams.h"
#include "tf/api.h"

typedef struct {
    Slot *slot;
    Streams *streams;
    /* If not negative: the last input is a number of runs, and this input goes up after each. */
    int64_t counter;
    /* The last output says whether the call succeeded, and a failure raises nothing. */
    TF_Bool guarded;
} Kernel;

/* Runs the first program of the kernel's slot that fits the inputs. */
void call_compute(void *kernel, TF_OpKernelContext *context);

#endif
