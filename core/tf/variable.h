/* Variables' own buffers. */
#ifndef SF_TF_VARIABLE_H
#define SF_TF_VARIABLE_H

#include "tf/api.h"

typedef struct Variable Variable;

/* Looks up what the functions below need. Without it they find no variable. */
void variable_resolve(void *library);

/* The self-test, as a kernel. Input 0 is a handle that nothing else uses, and input 1 the value
 * just read from it. Until it has passed, `variable_find` finds nothing. */
void variable_probe(void *kernel, TF_OpKernelContext *context);

/* The variable that a resource input names, or NULL. Release it afterwards. */
Variable *variable_find(TF_OpKernelContext *context, int input);
void variable_release(Variable *variable);

/* Lock in order of address, as TensorFlow does. */
void variable_lock(Variable *variable, bool exclusive);
void variable_unlock(Variable *variable, bool exclusive);

/* A view of a locked variable's buffer, or NULL if it has no value or memory runs out. Before
 * a write, the variable gets a buffer of its own if anything else shares the present one. */
TF_Tensor *variable_view(Variable *variable, bool for_writing, TF_Status *status);

#endif
