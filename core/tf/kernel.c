#include "tf/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "tf/call.h"
#include "tf/variable_api.h"

typedef struct {
    ProgramSet *program_set;
    Streams *streams;
    /* If not negative: the last input is a number of runs, and this input goes up after each. */
    int64_t counter;
    /* A failure raises nothing. The last output says how many runs finished: as an int64, or for
     * a single run as a bool. */
    TF_Bool guarded;
} Kernel;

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
    TF_Bool is_shared = false;
    tf.OpKernelConstruction_GetAttrBool(node, "shares_streams", &is_shared, status);
    Streams *streams = streams_acquire(key, is_shared, seeds, number_count / 2);
    free(seeds);
    return streams;
}

void kernel_delete(void *kernel)
{
    Streams *streams = kernel ? ((Kernel *)kernel)->streams : NULL;
    if (streams)
        streams_release(streams);
    free(kernel);
}

void *kernel_create(TF_OpKernelConstruction *node)
{
    TF_Status *status = tf.NewStatus();
    Kernel *kernel = calloc(1, sizeof *kernel);
    if (kernel) {
        kernel->program_set = program_set_find(integer_attribute(node, "program_set", status));
        kernel->counter = integer_attribute(node, "counter", status);
        tf.OpKernelConstruction_GetAttrBool(node, "guarded", &kernel->guarded, status);
        kernel->streams = acquire_streams(node, status);
    }
    if (!kernel || !kernel->streams) {
        tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "stepfuse: out of memory");
        tf.OpKernelConstruction_Failure(node, status);
    } else if (!kernel->program_set) {
        tf.SetStatus(status, TF_INVALID_ARGUMENT, "stepfuse: this op belongs to another process");
        tf.OpKernelConstruction_Failure(node, status);
    }
    tf.DeleteStatus(status);
    return kernel;
}

static TF_Tensor *tensor_input(Call *call, TF_OpKernelContext *context, int32_t input)
{
    TF_Tensor *view = NULL;
    tf.GetInput(context, input, &view, call->status);
    return view;
}

/* Zero, which nothing fits, unless the last input is a scalar int64. */
static int64_t read_run_count(Call *call, TF_OpKernelContext *context)
{
    int64_t count = 0;
    TF_Tensor *view = tensor_input(call, context, call->input_count);
    if (view && tf.TensorType(view) == TF_INT64 && tf.NumDims(view) == 0)
        memcpy(&count, tf.TensorData(view), sizeof count);
    if (view)
        tf.DeleteTensor(view);
    return count;
}

static sf_int32 execute(Call *call, TF_OpKernelContext *context)
{
    bool uses_api = variable_api_suits(context, call->input_count);
    for (int32_t i = 0; i < call->input_count; i++) {
        bool is_resource = tf.InputDatatype(context, i) == TF_RESOURCE;
        Variable *variable = is_resource && !uses_api ? variable_of_input(context, i) : NULL;
        if (variable)
            call_set_variable(call, i, variable);
        else if (!(is_resource && uses_api))
            call_set_tensor(call, i, tensor_input(call, context, i));
    }
    call->runs_wanted = call->counter < 0 ? 1 : read_run_count(call, context);
    sf_int32 result = uses_api ? variable_api_execute(call, context) : call_execute(call);
    for (int32_t i = 0; result == SF_OK && i < call->output_count; i++)
        tf.SetOutput(context, i, call->outputs[i], call->status);
    return result;
}

/* After a failure the other outputs are empty, or unset if memory runs out. */
static void set_guard(Call *call, TF_OpKernelContext *context, TF_Tensor *guard, bool succeeded)
{
    for (int32_t i = 0; !succeeded && i < call->output_count; i++) {
        TF_Tensor *empty =
            api_copy_tensor(tf.ExpectedOutputDataType(context, i), &(int64_t){0}, 1, NULL);
        if (empty) {
            tf.SetOutput(context, i, empty, call->status);
            tf.DeleteTensor(empty);
        }
    }
    if (tf.TensorType(guard) == TF_BOOL)
        *(bool *)tf.TensorData(guard) = succeeded;
    else
        *(int64_t *)tf.TensorData(guard) = call->runs_completed;
    tf.SetOutput(context, call->output_count, guard, call->status);
    tf.DeleteTensor(guard);
}

void kernel_compute(void *kernel, TF_OpKernelContext *context)
{
    const Kernel *settings = kernel;
    int32_t input_count = tf.NumInputs(context), output_count = tf.NumOutputs(context);
    bool repeats = settings->counter >= 0 && input_count > 0;
    bool guarded = settings->guarded && output_count > 0;
    Call call = {.program_set = settings->program_set,
                 .streams = settings->streams,
                 .input_count = input_count - repeats,
                 .output_count = output_count - guarded,
                 .counter = repeats ? settings->counter : -1};
    /* The guard is allocated first, so that a call that has run can always say so. */
    TF_Tensor *guard =
        guarded ? api_new_tensor(tf.ExpectedOutputDataType(context, call.output_count), NULL, 0)
                : NULL;
    bool is_ready = call_begin(&call) && (guard || !guarded);
    sf_int32 result = is_ready ? execute(&call, context) : SF_OUT_OF_MEMORY;
    if (guard) {
        set_guard(&call, context, guard, result == SF_OK);
    } else if (result != SF_OK) {
        TF_Code code = result == SF_OUT_OF_MEMORY ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT;
        tf.SetStatus(call.status, code, "stepfuse: the program failed, and changed nothing");
        tf.OpKernelContext_Failure(context, call.status);
    }
    call_end(&call);
}
