/* Defines our ops. */
#include <dlfcn.h>

#include "include/stepfuse.h"
#include "tf/kernel.h"
#include "tf/variable_api.h"

static bool exports_variable_api;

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
        "Tin: list(type) >= 0",  "Tout: list(type) >= 0",        "program_set: int",
        "seeds: list(int) = []", "stream_key: int = 0",          "counter: int = -1",
        "guarded: bool = false", "shares_streams: bool = false",
    };
    TF_OpDefinitionBuilder *op = tf.NewOpDefinitionBuilder(name);
    tf.OpDefinitionBuilderAddInput(op, "inputs: Tin");
    tf.OpDefinitionBuilderAddOutput(op, "outputs: Tout");
    for (size_t i = 0; i < sizeof attributes / sizeof *attributes; i++)
        tf.OpDefinitionBuilderAddAttr(op, attributes[i]);
    tf.OpDefinitionBuilderSetIsStateful(op, is_stateful);
    return register_op(
        name, op, tf.NewKernelBuilder(name, "CPU", kernel_create, kernel_compute, kernel_delete));
}

static bool register_probe(const char *name)
{
    TF_OpDefinitionBuilder *op = tf.NewOpDefinitionBuilder(name);
    tf.OpDefinitionBuilderAddInput(op, "handle: resource");
    tf.OpDefinitionBuilderAddInput(op, "value: float");
    return register_op(name, op, tf.NewKernelBuilder(name, "CPU", NULL, variable_probe, NULL));
}

const char *stepfuse_register_ops(const char *path, const char *extension_path, const char *abseil)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    void *extension = dlopen(extension_path, RTLD_NOW | RTLD_NOLOAD);
    if (!library || !extension)
        return library ? "the eager extension" : "libtensorflow_framework";
    const char *missing = api_resolve(library, extension);
    if (missing)
        return missing;
    variable_resolve(library, abseil);
    exports_variable_api = variable_api_resolve(library);
    /* tf.data runs a stateless function in parallel, and can checkpoint its iterators. */
    bool registered = register_call("StepfuseCall", true) &&
                      register_call("StepfuseStatelessCall", false) &&
                      register_probe("StepfuseProbe");
    return registered ? NULL : "a way to register ops";
}

int32_t stepfuse_exports_variable_api(void)
{
    return exports_variable_api;
}
