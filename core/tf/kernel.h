/* The kernel of StepfuseCall and of StepfuseStatelessCall. */
#ifndef SF_TF_KERNEL_H
#define SF_TF_KERNEL_H

#include "tf/api.h"

void *kernel_create(TF_OpKernelConstruction *node);
void kernel_compute(void *kernel, TF_OpKernelContext *context);
void kernel_delete(void *kernel);

#endif
