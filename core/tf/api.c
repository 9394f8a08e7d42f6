#include "tf/api.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/abi.h"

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

const char *api_resolve(void *library, void *extension)
{
#define AS_SYMBOL(result, name, ...) {"TF_" #name, &tf.name},
    static const Symbol symbols[] = {TENSORFLOW_FUNCTIONS(AS_SYMBOL){0}};
    for (const Symbol *symbol = symbols; symbol->name; symbol++)
        if (!api_lookup(library, symbol->name, symbol->target) &&
            !api_lookup(extension, symbol->name, symbol->target))
            return symbol->name;
    return NULL;
}

/* Below zero for a shape that overflows, over which TensorFlow would end the process. */
static int64_t byte_count(int64_t bytes, const int64_t *extents, int rank)
{
    for (int axis = 0; axis < rank; axis++)
        if (extents[axis] < 0 || __builtin_mul_overflow(bytes, extents[axis], &bytes))
            return -1;
    return bytes;
}

TF_Tensor *api_new_tensor(TF_DataType dtype, const int64_t *extents, int rank)
{
    int64_t bytes = byte_count((int64_t)tf.DataTypeSize(dtype), extents, rank);
    if (bytes < 0)
        return NULL;
    TF_Tensor *tensor = tf.AllocateTensor(dtype, extents, rank, bytes);
    if (tensor && bytes && !tf.TensorData(tensor)) {
        tf.DeleteTensor(tensor);
        return NULL;
    }
    return tensor;
}

static void free_strings(void *strings, size_t bytes, void *unused)
{
    (void)unused;
    for (size_t at = 0; at < bytes; at += SF_STRING_BYTES)
        tf.StringDealloc((TF_TString *)((char *)strings + at));
    free(strings);
}

static TF_Tensor *copy_strings(const int64_t *extents, int rank, const TF_TString *const *sources)
{
    int64_t bytes = byte_count(SF_STRING_BYTES, extents, rank);
    char *strings =
        bytes < 0 ? NULL : aligned_alloc(SF_ALIGNMENT, (bytes / SF_ALIGNMENT + 1) * SF_ALIGNMENT);
    if (!strings)
        return NULL;
    for (int64_t at = 0; at < bytes; at += SF_STRING_BYTES, sources++) {
        TF_TString *string = (TF_TString *)(strings + at);
        tf.StringInit(string);
        if (*sources)
            tf.StringCopy(string, tf.StringGetDataPointer(*sources), tf.StringGetSize(*sources));
    }
    return tf.NewTensor(TF_STRING, extents, rank, strings, bytes, free_strings, NULL);
}

TF_Tensor *api_copy_tensor(TF_DataType dtype, const int64_t *extents, int rank,
                           const void *elements)
{
    if (dtype == TF_STRING)
        return copy_strings(extents, rank, (const TF_TString *const *)elements);
    TF_Tensor *tensor = api_new_tensor(dtype, extents, rank);
    if (tensor && tf.TensorByteSize(tensor))
        memcpy(tf.TensorData(tensor), elements, tf.TensorByteSize(tensor));
    return tensor;
}
