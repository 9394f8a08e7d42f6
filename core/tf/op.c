/* Defines our ops and makes their kernels. */
#include <dlfcn.h>
#include <stdlib.h>

#include "tf/call.h"
#include "tf/variable.h"

static int64_t integer_attribute(TF_OpKernelConstruction *node, const char *name, TF_Status *status)
{
    int64_t value = 0;
    tf.OpKernelConstruction_GetAttrInt64(node, name, &value, status);
    return value;
}

static Streams *acquire_streams(TF_OpKernelConstruction *node, TF_Status *status)
{
    int32_t number_count = 0, unused;
    tf.OpKernelConstruction_GetAttrSize(node, "seeds", &number_count, &unused, status);
    StepfuseSeed *seeds = calloc(number_count / 2 + 1, sizeof *seeds);
    if (!seeds)
        return NULL;
    tf.OpKernelConstruction_GetAttrInt64List(node, "seeds", (int64_t *)seeds, number_count, status);
    int64_t key = integer_attribute(node, "stream_key", status);
    Streams *streams = streams_acquire(key, seeds, number_count / 2);
    free(seeds);
    return streams;
}

static void delete_kernel(void *argument)
{
    Kernel *kernel = argument;
    if (kernel && kernel->streams)
        streams_release(kernel->streams);
    free(kernel);
}

static void *create_kernel(TF_OpKernelConstruction *node)
{
    TF_Status *status = tf.NewStatus();
    Kernel *kernel = calloc(1, sizeof *kernel);
    if (kernel) {
        kernel->slot = slot_find(integer_attribute(node, "slot", status));
        kernel->counter = integer_attribute(node, "counter", status);
        tf.OpKernelConstruction_GetAttrBool(node, "guarded", &kernel->guarded, status);
        kernel->streams = acquire_streams(node, status);
    }
    if (!kernel || !kernel->streams) {
        tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "stepfuse: out of memory");
        tf.OpKernelConstruction_Failure(node, status);
    } else if (!kernel->slot) {
        tf.SetStatus(status, TF_INVALID_ARGUMENT, "stepfuse: this op belongs to another process");
        tf.OpKernelConstruction_Failure(node, status);
    }
    tf.DeleteStatus(status);
    return kernel;
}

static bool register_op(const char *name, TF_OpDefinitionBuilder *op, TF_KernelBuilder *kernel)
{
    TF_Status *status = tf.NewStatus();
    tf.OpDefinitionBuilderSetShapeInferenceFunction(op, tf.ShapeInferenceContextSetUnknownShape);
    tf.RegisterOpDefinition(op, status);
    if (tf.GetCode(status) == TF_OK)
        tf.RegisterKernelBuilder(name, kernel, status);
    bool registered = tf.GetCode(status) == TF_OK;
    tf.DeleteStatus(status);
    return registered;
}

static bool register_call(const char *name, bool is_stateful)
{
    static const char *const attributes[] = {
        "Tin: list(type) >= 0",  "Tout: list(type) >= 0", "slot: int",
        "seeds: list(int) = []", "stream_key: int = 0",   "counter: int = -1",
        "guarded: bool = false",
    };
    TF_OpDefinitionBuilder *op = tf.NewOpDefinitionBuilder(name);
    tf.OpDefinitionBuilderAddInput(op, "inputs: Tin");
    tf.OpDefinitionBuilderAddOutput(op, "outputs: Tout");
    for (size_t i = 0; i < sizeof attributes / sizeof *attributes; i++)
        tf.OpDefinitionBuilderAddAttr(op, attributes[i]);
    tf.OpDefinitionBuilderSetIsStateful(op, is_stateful);
    return register_op(
        name, op, tf.NewKernelBuilder(name, "CPU", create_kernel, call_compute, delete_kernel));
}

static bool register_probe(const char *name)
{
    TF_OpDefinitionBuilder *op = tf.NewOpDefinitionBuilder(name);
    tf.OpDefinitionBuilderAddInput(op, "handle: resource");
    tf.OpDefinitionBuilderAddInput(op, "value: float");
    return register_op(name, op, tf.NewKernelBuilder(name, "CPU", NULL, variable_probe, NULL));
}

const char *stepfuse_register_ops(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return "libtensorflow_framework";
    const char *missing = api_resolve(library);
    if (missing)
        return missing;
    variable_resolve(library);
    /* tf.data runs a stateless function in parallel, and can checkpoint its iterators. */
    bool registered = register_call("StepfuseCall", true) &&
                      register_call("StepfuseStatelessCall", false) &&
                      register_probe("StepfuseProbe");
    return registered ? NULL : "a way to register ops";
}
