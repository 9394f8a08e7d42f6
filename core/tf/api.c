#include "tf/api.h"

#include <dlfcn.h>
#include <string.h>

TensorFlowApi tf;

bool api_lookup(void *library, const char *name, void *target)
{
    void *address = dlsym(library, name);
    memcpy(target, &address, sizeof address);
    return address != NULL;
}

const char *api_lookup_all(void *library, const Symbol *symbols)
{
    while (symbols->name && api_lookup(library, symbols->name, symbols->target))
        symbols++;
    return symbols->name;
}

const char *api_resolve(void *library)
{
#define AS_SYMBOL(result, name, ...) {"TF_" #name, &tf.name},
    static const Symbol symbols[] = {TENSORFLOW_FUNCTIONS(AS_SYMBOL){0}};
    return api_lookup_all(library, symbols);
}

TF_Tensor *api_new_tensor(TF_DataType dtype, const int64_t *extents, int rank)
{
    /* TensorFlow ends the process when given a shape that overflows. */
    int64_t bytes = (int64_t)tf.DataTypeSize(dtype);
    for (int axis = 0; axis < rank; axis++)
        if (extents[axis] < 0 || __builtin_mul_overflow(bytes, extents[axis], &bytes))
            return NULL;
    TF_Tensor *tensor = tf.AllocateTensor(dtype, extents, rank, bytes);
    if (tensor && bytes && !tf.TensorData(tensor)) {
        tf.DeleteTensor(tensor);
        return NULL;
    }
    return tensor;
}
