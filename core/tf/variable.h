/* Variables' own buffers. */
#ifndef SF_TF_VARIABLE_H
#define SF_TF_VARIABLE_H

#include "runtime/copies.h"
#include "tf/api.h"

typedef struct Variable Variable;

/* Looks up what the functions below need. Without it they find no variable. `abseil` is that
 * library's mangled namespace. */
void variable_resolve(void *library, const char *abseil);

/* The self-test, as a kernel. Input 0 is a handle that nothing else uses, and input 1 the value
 * just read from it. Until it has passed, no variable is found. */
void variable_probe(void *kernel, TF_OpKernelContext *context);
bool variable_layout_is_known(void);

/* The variable behind a kernel's resource input or an eager handle, or NULL. Release it after. */
Variable *variable_of_input(TF_OpKernelContext *context, int input);
Variable *variable_of_handle(const TF_Tensor *handle);
void variable_release(Variable *variable);

/* Counts the references to the variable behind a view of an eager handle, and to that handle's
 * tensor. Zero if there is no variable, or it has no value. */
int64_t variable_references(const TF_Tensor *handle);
/* The count of references to one of TensorFlow's objects that keep such a count. */
int64_t reference_count_of(const void *object);

/* Lock in order of address, as TensorFlow does. */
void variable_lock(Variable *variable, bool exclusive);
void variable_unlock(Variable *variable, bool exclusive);

/* Whether it has a value, and TensorFlow would update that in place. */
bool variable_is_unshared(Variable *variable);

/* The same, of a locked variable. */
bool variable_owns_its_buffer(const Variable *variable);

/* For keeping the buffer of a locked variable. */
extern const Ownership variable_ownership;

/* A view of a locked variable's buffer, or NULL if it has no value or memory runs out. Before
 * a write, the variable gets a buffer of its own if anything else shares the present one. */
TF_Tensor *variable_view(Variable *variable, bool for_writing, TF_Status *status);

#endif
