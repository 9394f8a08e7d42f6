#include "tf/call.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/frame.h"

struct Hold {
    Variable *variable;
    int32_t input;
    bool locked, exclusive;
    Weights weights; /* empty unless the program only reads the variable, and it is large */
};

enum { FEWEST_KEPT_ELEMENTS = 4096 };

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

bool call_begin(Call *call)
{
    call->status = tf.NewStatus();
    size_t count = call->input_count;
    size_t each = sizeof(StepfuseInput) + sizeof(Hold) + SF_MAX_RANK * sizeof(sf_int64) +
                  2 * sizeof(void *) + sizeof(TF_Tensor *);
    call->types = calloc(1, count * each + (call->output_count + 1) * sizeof(TF_Tensor *));
    if (!call->types)
        return false;
    call->holds = (Hold *)(call->types + count);
    call->extents = (sf_int64 *)(call->holds + count);
    call->data = (void **)(call->extents + count * SF_MAX_RANK);
    call->addresses = call->data + count;
    call->views = (TF_Tensor **)(call->addresses + count);
    call->outputs = call->views + count;
    return true;
}

void call_set_tensor(Call *call, int32_t input, TF_Tensor *view)
{
    StepfuseInput *type = &call->types[input];
    call->views[input] = view;
    type->dtype = view ? (int32_t)tf.TensorType(view) : 0;
    type->rank = view ? tf.NumDims(view) : 0;
    for (int32_t axis = 0; axis < type->rank && axis < SF_MAX_RANK; axis++)
        type->extents[axis] = tf.Dim(view, axis);
    call->data[input] = view ? elements_of(view) : NULL;
    if (type->dtype == TF_STRING || type->dtype == TF_RESOURCE) {
        call->addresses[input] = type->dtype == TF_STRING ? call->data[input] : view;
        call->data[input] = (void *)&call->addresses[input];
    }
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

void call_set_variable(Call *call, int32_t input, Variable *variable)
{
    call->types[input].is_variable = true;
    if (variable)
        call->holds[call->hold_count++] = (Hold){.variable = variable, .input = input};
}

void call_set_locked_variable(Call *call, int32_t input, TF_Tensor *view)
{
    call->types[input].is_variable = true;
    call_set_tensor(call, input, view);
    drop_view(call, input);
    for (int32_t earlier = 0; earlier < input; earlier++)
        if (call->types[earlier].is_variable && call->data[earlier] == call->data[input] &&
            call->data[input] != no_elements)
            call_set_tensor(call, input, NULL);
}

static bool may_be_packed(const sf_tensor_type *type)
{
    if (type->is_written)
        return false;
    double count = 1;
    for (int32_t axis = 0; axis < type->rank; axis++)
        count *= (double)type->extents[axis];
    return count >= FEWEST_KEPT_ELEMENTS;
}

static void view_variable(Call *call, Hold *hold, bool is_weights)
{
    bool is_owner = is_weights && variable_owns_its_buffer(hold->variable);
    TF_Tensor *view = variable_view(hold->variable, hold->exclusive, call->status);
    call_set_tensor(call, hold->input, view);
    hold->weights =
        (Weights){&variable_ownership, is_owner ? hold->variable : NULL, call->data[hold->input],
                  is_weights && view ? (sf_int64)tf.TensorByteSize(view) : 0};
    call->has_weights |= hold->weights.bytes > 0;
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
        view_variable(call, hold, program && may_be_packed(&program->inputs[hold->input]));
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

static bool suits(const Call *call, const sf_program *program)
{
    return program->input_count == call->input_count &&
           program->output_count == call->output_count &&
           program->stream_count <= call->streams->count - call->first_stream;
}

/* On success the variables are left locked. */
static bool choose_program(Call *call)
{
    for (const Specialization *next = program_set_first(call->program_set); next;
         next = next->next) {
        if (!suits(call, next->program))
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
    call->missed = true;
    return false;
}

static void *allocate_output(const sf_run *run, sf_int32 index, const sf_int64 *extents)
{
    Call *call = run->host;
    const sf_tensor_type *type = &call->program->outputs[index];
    TF_Tensor **output = &call->outputs[index];
    /* An earlier run of this call may have left one. */
    bool reusable = *output != NULL && type->dtype != TF_STRING;
    int64_t shape[SF_MAX_RANK];
    for (int32_t axis = 0; axis < type->rank; axis++) {
        shape[axis] = extents[axis];
        reusable = reusable && tf.Dim(*output, axis) == shape[axis];
    }
    if (!reusable) {
        if (*output)
            tf.DeleteTensor(*output);
        TF_DataType dtype = type->dtype == TF_STRING ? TF_INT64 : (TF_DataType)type->dtype;
        *output = api_new_tensor(dtype, shape, type->rank);
    }
    return *output ? elements_of(*output) : NULL;
}

/* The program leaves the addresses of an output's strings, and here they become copies. */
static bool copy_output_strings(Call *call)
{
    for (int32_t i = 0; i < call->output_count; i++) {
        if (call->program->outputs[i].dtype != TF_STRING)
            continue;
        TF_Tensor *addresses = call->outputs[i];
        int64_t shape[SF_MAX_RANK];
        int rank = tf.NumDims(addresses);
        for (int axis = 0; axis < rank; axis++)
            shape[axis] = tf.Dim(addresses, axis);
        call->outputs[i] = api_copy_tensor(TF_STRING, shape, rank, elements_of(addresses));
        tf.DeleteTensor(addresses);
        if (!call->outputs[i])
            return false;
    }
    return true;
}

static void call_out_for_run(const sf_run *run, const sf_argument *arguments)
{
    call_out(&((Call *)run->host)->tickets, arguments);
}

static void collect_for_run(const sf_run *run, const sf_argument *arguments)
{
    call_out_collect(&((Call *)run->host)->tickets, arguments);
}

static const void *kept_copy(const sf_run *run, const sf_recipe *recipe)
{
    const Call *call = run->host;
    for (const Hold *hold = call->holds; hold < call->holds + call->hold_count; hold++) {
        uintptr_t offset = (uintptr_t)recipe->source - (uintptr_t)hold->weights.data;
        if (offset < (uintptr_t)hold->weights.bytes)
            return copies_find(&hold->weights, recipe);
    }
    return NULL;
}

static sf_int32 run_program(Call *call)
{
    alignas(SF_ALIGNMENT) int64_t counter[SF_ALIGNMENT / sizeof(int64_t)] = {0};
    if (call->counter >= 0 && call->counter < call->input_count) {
        const StepfuseInput *type = &call->types[call->counter];
        if (type->dtype != TF_INT64 || type->rank != 0 || type->is_variable)
            return CALL_FITS_NOTHING;
        memcpy(counter, call->data[call->counter], sizeof *counter);
        call->data[call->counter] = counter;
    }
    sf_run run = {.inputs = call->data,
                  .extents = call->extents,
                  .streams = call->streams->items + call->first_stream,
                  .allocate_output = allocate_output,
                  .call_out = call_out_for_run,
                  .collect = collect_for_run,
                  .kept_copy = call->has_weights ? kept_copy : NULL,
                  .host = call};
    Frame *frame = frame_acquire(call->program, &run);
    if (!frame)
        return SF_OUT_OF_MEMORY;
    sf_int32 result = SF_OK;
    for (; call->runs_completed < call->runs_wanted; call->runs_completed++, counter[0]++) {
        int64_t ticket = streams_begin(call->streams);
        copies_count_run();
        result = call->program->entry(&run);
        if (result == SF_OK && !copy_output_strings(call))
            result = SF_OUT_OF_MEMORY;
        call_out_release(&call->tickets);
        streams_end(call->streams, ticket, result == SF_OK);
        if (result != SF_OK)
            break;
    }
    frame_release(frame);
    if (result == SF_OUT_OF_MEMORY)
        stepfuse_release_memory(); /* The replay on TensorFlow needs it. */
    return result;
}

sf_int32 call_execute(Call *call)
{
    qsort(call->holds, call->hold_count, sizeof *call->holds, by_address);
    bool fits = call->runs_wanted > 0 && choose_program(call);
    sf_int32 result = fits ? run_program(call) : CALL_FITS_NOTHING;
    unlock_variables(call);
    if (result == SF_OK)
        atomic_fetch_add_explicit(&native_calls, 1, memory_order_relaxed);
    else
        streams_offer(call->streams);
    return result;
}

void call_end(Call *call)
{
    tf.DeleteStatus(call->status);
    if (!call->types)
        return;
    if (call->missed) /* No lock is held now, so the program set's watcher may run. */
        program_set_record_miss(call->program_set, call->types, call->input_count);
    for (int32_t i = 0; i < call->hold_count; i++)
        variable_release(call->holds[i].variable);
    for (int32_t i = 0; i < call->input_count; i++)
        drop_view(call, i);
    for (int32_t i = 0; i < call->output_count; i++)
        if (call->outputs[i])
            tf.DeleteTensor(call->outputs[i]);
    free(call->types);
}
