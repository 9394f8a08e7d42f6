#include "tf/call.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/frame.h"
#include "tf/variable.h"

/* Joins what a program returns. */
enum { NOTHING_FITS = -1 };

typedef struct {
    Variable *variable;
    int32_t input;
    bool locked, exclusive;
} Hold;

typedef struct {
    const Kernel *kernel;
    TF_OpKernelContext *context;
    TF_Status *status;
    const sf_program *program;
    int32_t input_count, output_count, hold_count;
    int64_t runs_wanted, runs_completed;
    sf_failure failure;

    /* These share one allocation. All but the last have a place for each input. */
    StepfuseInput *types;
    Hold *holds; /* in order of address */
    sf_int64 *extents;
    void **data;
    TF_Tensor **views, **outputs;
} Call;

static atomic_int_least64_t native_calls;

/* Stands for the elements of an empty tensor, since programs take null for a failure. */
static alignas(SF_ALIGNMENT) char no_elements[SF_ALIGNMENT];

int64_t stepfuse_native_calls(void)
{
    return native_calls;
}

static void *elements_of(const TF_Tensor *tensor)
{
    void *data = tf.TensorData(tensor);
    return data ? data : no_elements;
}

static bool allocate_arrays(Call *call)
{
    size_t count = call->input_count;
    size_t each = sizeof(StepfuseInput) + sizeof(Hold) + SF_MAX_RANK * sizeof(sf_int64) +
                  sizeof(void *) + sizeof(TF_Tensor *);
    call->types = calloc(1, count * each + (call->output_count + 1) * sizeof(TF_Tensor *));
    if (!call->types)
        return false;
    call->holds = (Hold *)(call->types + count);
    call->extents = (sf_int64 *)(call->holds + count);
    call->data = (void **)(call->extents + count * SF_MAX_RANK);
    call->views = (TF_Tensor **)(call->data + count);
    call->outputs = call->views + count;
    return true;
}

/* Takes ownership of `view`, which may be null. */
static void set_input(Call *call, int32_t input, TF_Tensor *view)
{
    StepfuseInput *type = &call->types[input];
    call->views[input] = view;
    type->dtype = view ? (int32_t)tf.TensorType(view) : 0;
    type->rank = view ? tf.NumDims(view) : 0;
    for (int32_t axis = 0; axis < type->rank && axis < SF_MAX_RANK; axis++)
        type->extents[axis] = tf.Dim(view, axis);
    call->data[input] = view ? elements_of(view) : NULL;
}

static void drop_view(Call *call, int32_t input)
{
    if (call->views[input])
        tf.DeleteTensor(call->views[input]);
    call->views[input] = NULL;
}

static int by_address(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const Hold *)left)->variable;
    uintptr_t b = (uintptr_t)((const Hold *)right)->variable;
    return (a > b) - (a < b);
}

static void read_inputs(Call *call)
{
    for (int32_t i = 0; i < call->input_count; i++) {
        if (tf.InputDatatype(call->context, i) != TF_RESOURCE) {
            TF_Tensor *view = NULL;
            tf.GetInput(call->context, i, &view, call->status);
            set_input(call, i, view);
            continue;
        }
        call->types[i].is_variable = true;
        Variable *variable = variable_find(call->context, i);
        if (variable)
            call->holds[call->hold_count++] = (Hold){.variable = variable, .input = i};
    }
    qsort(call->holds, call->hold_count, sizeof *call->holds, by_address);
}

/* Locks the variables as `program` needs, or only to look at them if it is null. Programs count on
 * their variables being distinct, so one that comes again stays undescribed and fits nothing. */
static void lock_variables(Call *call, const sf_program *program)
{
    for (Hold *hold = call->holds; hold < call->holds + call->hold_count; hold++) {
        if (hold > call->holds && hold[-1].variable == hold->variable)
            continue;
        hold->locked = true;
        hold->exclusive = program && program->inputs[hold->input].is_written;
        variable_lock(hold->variable, hold->exclusive);
        set_input(call, hold->input, variable_view(hold->variable, hold->exclusive, call->status));
    }
}

static void unlock_variables(Call *call)
{
    for (Hold *hold = call->holds; hold < call->holds + call->hold_count; hold++) {
        if (hold->locked) {
            drop_view(call, hold->input);
            variable_unlock(hold->variable, hold->exclusive);
            hold->locked = false;
        }
    }
}

static bool suits_kernel(const Call *call, const sf_program *program)
{
    const Kernel *kernel = call->kernel;
    if (program->input_count != call->input_count || program->output_count != call->output_count ||
        program->stream_count > kernel->streams->count)
        return false;
    for (int32_t i = 0; i < call->output_count; i++)
        if (program->outputs[i].dtype != (int32_t)tf.ExpectedOutputDataType(call->context, i))
            return false;
    return true;
}

/* On success the variables are left locked. */
static bool choose_program(Call *call)
{
    Slot *slot = call->kernel->slot;
    for (const Specialization *next = slot_first(slot); next; next = next->next) {
        if (!suits_kernel(call, next->program))
            continue;
        lock_variables(call, next->program);
        if (program_fits(next->program, call->types, call->input_count, call->extents)) {
            call->program = next->program;
            return true;
        }
        unlock_variables(call);
    }
    lock_variables(call, NULL);
    unlock_variables(call);
    slot_record_miss(slot, call->types, call->input_count);
    return false;
}

static void *allocate_output(const sf_run *run, sf_int32 index, const sf_int64 *extents)
{
    Call *call = run->host;
    const sf_tensor_type *type = &call->program->outputs[index];
    TF_Tensor **output = &call->outputs[index];
    /* An earlier run of this call may have left one. */
    bool reusable = *output != NULL;
    int64_t shape[SF_MAX_RANK];
    for (int32_t axis = 0; axis < type->rank; axis++) {
        shape[axis] = extents[axis];
        reusable = reusable && tf.Dim(*output, axis) == shape[axis];
    }
    if (!reusable) {
        if (*output)
            tf.DeleteTensor(*output);
        *output = api_new_tensor((TF_DataType)type->dtype, shape, type->rank);
    }
    return *output ? elements_of(*output) : NULL;
}

static bool read_scalar(Call *call, int32_t input, int64_t *value)
{
    TF_Tensor *tensor = NULL;
    tf.GetInput(call->context, input, &tensor, call->status);
    if (!tensor)
        return false;
    bool is_scalar = tf.TensorType(tensor) == TF_INT64 && tf.NumDims(tensor) == 0;
    if (is_scalar)
        memcpy(value, tf.TensorData(tensor), sizeof *value);
    tf.DeleteTensor(tensor);
    return is_scalar;
}

static sf_int32 run_program(Call *call)
{
    alignas(SF_ALIGNMENT) int64_t counter[SF_ALIGNMENT / sizeof(int64_t)] = {0};
    int64_t index = call->kernel->counter;
    if (index >= 0) {
        if (index > call->input_count || !read_scalar(call, (int32_t)index, counter) ||
            !read_scalar(call, call->input_count, &call->runs_wanted) || call->runs_wanted < 1)
            return NOTHING_FITS;
        if (index < call->input_count)
            call->data[index] = counter;
    }
    sf_run run = {.inputs = call->data,
                  .extents = call->extents,
                  .streams = call->kernel->streams->items,
                  .failure = &call->failure,
                  .allocate_output = allocate_output,
                  .host = call};
    Frame *frame = frame_acquire(call->program, &run);
    if (!frame)
        return SF_OUT_OF_MEMORY;
    sf_int32 result = SF_OK;
    for (; call->runs_completed < call->runs_wanted; call->runs_completed++, counter[0]++) {
        result = call->program->entry(&run);
        if (result != SF_OK)
            break;
    }
    frame_release(frame);
    return result;
}

static void raise_failure(Call *call, sf_int32 result)
{
    char message[128];
    const char *what = result == NOTHING_FITS      ? "the inputs fit no program"
                       : result == SF_CHECK_FAILED ? "a check failed"
                                                   : "out of memory";
    snprintf(message, sizeof message, "stepfuse: %s after %" PRId64 " runs", what,
             call->runs_completed);
    tf.SetStatus(call->status,
                 result == SF_OUT_OF_MEMORY ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT, message);
    tf.OpKernelContext_Failure(call->context, call->status);
}

/* After a failure the other outputs are empty. Returns false when memory runs out. */
static bool set_guard(Call *call, bool succeeded)
{
    for (int32_t i = 0; !succeeded && i < call->output_count; i++) {
        TF_DataType dtype = tf.ExpectedOutputDataType(call->context, i);
        TF_Tensor *empty = api_new_tensor(dtype, &(int64_t){0}, 1);
        if (!empty)
            return false;
        tf.SetOutput(call->context, i, empty, call->status);
        tf.DeleteTensor(empty);
    }
    TF_Tensor *guard = api_new_tensor(TF_BOOL, NULL, 0);
    if (!guard)
        return false;
    *(bool *)tf.TensorData(guard) = succeeded;
    tf.SetOutput(call->context, call->output_count, guard, call->status);
    tf.DeleteTensor(guard);
    return true;
}

static sf_int32 execute(Call *call)
{
    if (!allocate_arrays(call))
        return SF_OUT_OF_MEMORY;
    read_inputs(call);
    sf_int32 result = choose_program(call) ? run_program(call) : NOTHING_FITS;
    unlock_variables(call);
    for (int32_t i = 0; i < call->hold_count; i++)
        variable_release(call->holds[i].variable);
    for (int32_t i = 0; i < call->input_count; i++)
        drop_view(call, i);
    for (int32_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i] && result == SF_OK)
            tf.SetOutput(call->context, i, call->outputs[i], call->status);
        if (call->outputs[i])
            tf.DeleteTensor(call->outputs[i]);
    }
    free(call->types);
    return result;
}

void call_compute(void *argument, TF_OpKernelContext *context)
{
    const Kernel *kernel = argument;
    Call call = {.kernel = kernel,
                 .context = context,
                 .status = tf.NewStatus(),
                 .input_count = tf.NumInputs(context) - (kernel->counter >= 0),
                 .output_count = tf.NumOutputs(context) - kernel->guarded,
                 .runs_wanted = 1};
    bool well_formed =
        call.input_count >= 0 && call.output_count >= 0 &&
        (!kernel->guarded || tf.ExpectedOutputDataType(context, call.output_count) == TF_BOOL);
    sf_int32 result = well_formed ? execute(&call) : NOTHING_FITS;
    if (result == SF_OK)
        atomic_fetch_add_explicit(&native_calls, 1, memory_order_relaxed);
    if (well_formed && kernel->guarded)
        result = set_guard(&call, result == SF_OK) ? SF_OK : SF_OUT_OF_MEMORY;
    if (result != SF_OK)
        raise_failure(&call, result);
    tf.DeleteStatus(call.status);
}
