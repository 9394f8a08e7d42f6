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

const char *api_resolve(void *library)
{
#define AS_ROW(result, name, ...) {"TF_" #name, &tf.name},
    static const struct {
        const char *name;
        void *target;
    } rows[] = {TENSORFLOW_FUNCTIONS(AS_ROW)};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (!api_lookup(library, rows[i].name, rows[i].target))
            return rows[i].name;
    return NULL;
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
