/* Calls a program on Python's eager tensors, without TensorFlow's dispatch. */
#include <dlfcn.h>
#include <string.h>

#include "runtime/processor.h"
#include "tf/call.h"
#include "tf/python.h"

Host host;

/* Any two streams drawn from entropy are as good as each other, so all programs share these. */
static Streams *unseeded;

const char *stepfuse_prepare_eager_calls(const char *path)
{
#define AS_SYMBOL(member, symbol, ...) {symbol, &host.member},
    static const Symbol python[] = {PYTHON_FUNCTIONS(AS_SYMBOL){0}};
    static const Symbol eager[] = {EAGER_FUNCTIONS(AS_SYMBOL){0}};
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    const char *missing = library ? api_lookup_all(library, eager) : "the eager extension";
    if (!missing)
        missing = call_out_resolve(library);
    if (!missing)
        missing = api_lookup_all(RTLD_DEFAULT, python);
    if (missing)
        return missing;
    unseeded = streams_acquire(0, false, (StepfuseSeed[STEPFUSE_EAGER_STREAMS]){0},
                               STEPFUSE_EAGER_STREAMS);
    return unseeded ? NULL : "entropy";
}

void *stepfuse_streams_new(int64_t key, const StepfuseSeed *seeds, int32_t count)
{
    return streams_acquire(key, false, seeds, count);
}

void *stepfuse_streams_offered(int64_t key)
{
    return streams_offered(key);
}

void stepfuse_streams_free(void *streams)
{
    streams_release(streams);
}

static void read_input(Call *call, int32_t input, const PyObject *tensor, const char *device)
{
    if (!host.is_eager_tensor(tensor))
        return;
    EagerHandle *handle = host.unwrap(tensor);
    TF_Tensor *view = host.resolve(handle, call->status);
    if (!view || tf.TensorType(view) != TF_RESOURCE) {
        call_set_tensor(call, input, view);
        return;
    }
    const char *home = host.device_name(handle, call->status);
    bool is_here = home && !strcmp(home, device);
    Variable *variable = is_here ? variable_of_handle(view) : NULL;
    if (is_here && !variable) {
        call_set_tensor(call, input, view);
        return;
    }
    call_set_variable(call, input, variable);
    tf.DeleteTensor(view);
}

int64_t stepfuse_variable_references(void *tensor)
{
    EagerHandle *handle = host.unwrap(tensor);
    TF_Status *status = tf.NewStatus();
    TF_Tensor *view = host.resolve(handle, status);
    int64_t count = view ? variable_references(view) : 0;
    if (view)
        tf.DeleteTensor(view);
    tf.DeleteStatus(status);
    return count ? count + reference_count_of(handle) : 0;
}

static sf_int32 execute_without_gil(Call *call)
{
    void *thread = host.release_gil();
    uint64_t mode = processor_flush_denormals();
    sf_int32 result = call_execute(call);
    processor_set_float_mode(mode);
    host.acquire_gil(thread);
    return result;
}

/* The program has run, so a failure here is an exception and not a reason to replay it. */
static PyObject *wrap_outputs(Call *call, void *context)
{
    PyObject *list = host.new_list(call->output_count);
    for (int32_t i = 0; list && i < call->output_count; i++) {
        EagerHandle *handle = host.new_handle(context, call->outputs[i], call->status);
        PyObject *tensor = handle ? host.wrap(handle, false) : host.no_memory();
        if (!tensor) {
            host.drop_reference(list);
            return NULL;
        }
        host.set_list_item(list, i, tensor);
    }
    return list;
}

void *stepfuse_call_eagerly(StepfuseEagerCall *request, void *inputs)
{
    if (!request->found_program_set)
        request->found_program_set = program_set_find(request->program_set);
    Call call = {.program_set = request->found_program_set,
                 .streams = request->streams ? request->streams : unseeded,
                 .first_stream = request->first_stream,
                 .input_count = (int32_t)host.list_size(inputs),
                 .output_count = request->output_count,
                 .runs_wanted = request->run_count,
                 .counter = request->counter};
    sf_int32 result = SF_OUT_OF_MEMORY;
    if (call_begin(&call)) {
        for (int32_t i = 0; i < call.input_count; i++)
            read_input(&call, i, host.list_item(inputs, i), request->device);
        result = execute_without_gil(&call);
    }
    PyObject *answer;
    if (result == SF_OK) {
        const char *name = host.capsule_name(request->context);
        answer = wrap_outputs(&call, host.capsule_pointer(request->context, name));
    } else {
        answer = host.new_integer(call.runs_completed);
    }
    call_end(&call);
    return answer;
}
