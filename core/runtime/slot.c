#include "runtime/slot.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/lock.h"
#include "runtime/processor.h"

_Static_assert(sizeof((StepfuseInput){0}.extents) == SF_MAX_RANK * sizeof(sf_int64),
               "an input is described up to the largest rank");

struct Slot {
    int64_t number;
    Slot *older;
    Specialization *_Atomic first;
    int64_t miss_count;
    StepfuseInput *missed;
    int32_t missed_count;
    StepfuseWatcher watcher;
};

static Slot *newest;

int64_t stepfuse_slot_new(void)
{
    Slot *slot = calloc(1, sizeof *slot);
    if (!slot)
        return 0;
    runtime_lock();
    slot->number = newest ? newest->number + 1 : 1;
    slot->older = newest;
    newest = slot;
    runtime_unlock();
    return slot->number;
}

Slot *slot_find(int64_t number)
{
    runtime_lock();
    Slot *slot = newest;
    runtime_unlock();
    while (slot && slot->number != number)
        slot = slot->older;
    return slot;
}

const Specialization *slot_first(Slot *slot)
{
    return slot->first;
}

const char *stepfuse_slot_load(int64_t number, const char *path)
{
    Slot *slot = slot_find(number);
    if (!slot)
        return "no such slot";
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return dlerror();
    const sf_program *program = dlsym(library, "stepfuse_program");
    bool usable = program && program->vector_bytes <= processor_vector_bytes();
    Specialization *added = usable ? calloc(1, sizeof *added) : NULL;
    if (!added) {
        dlclose(library);
        return usable ? "out of memory" : "not a program for this CPU";
    }
    added->program = program;
    runtime_lock();
    Specialization *_Atomic *end = &slot->first;
    while (*end)
        end = &(*end)->next;
    *end = added;
    runtime_unlock();
    return NULL;
}

void slot_record_miss(Slot *slot, const StepfuseInput *inputs, int32_t count)
{
    StepfuseWatcher due = NULL;
    runtime_lock();
    if (!slot->missed) {
        slot->missed = calloc(count + 1, sizeof *inputs);
        slot->missed_count = count;
    }
    if (slot->missed && slot->missed_count == count) {
        memcpy(slot->missed, inputs, count * sizeof *inputs);
        if (++slot->miss_count % STEPFUSE_WATCHED_MISSES == 0)
            due = slot->watcher;
    }
    runtime_unlock();
    if (due)
        due(slot->number);
}

void stepfuse_slot_watch(int64_t number, StepfuseWatcher watcher)
{
    Slot *slot = slot_find(number);
    runtime_lock();
    if (slot)
        slot->watcher = watcher;
    runtime_unlock();
}

int64_t stepfuse_slot_take_misses(int64_t number, StepfuseInput *inputs, int32_t count)
{
    Slot *slot = slot_find(number);
    int64_t miss_count = 0;
    runtime_lock();
    if (slot && slot->miss_count && slot->missed_count == count) {
        memcpy(inputs, slot->missed, count * sizeof *inputs);
        miss_count = slot->miss_count;
        slot->miss_count = 0;
    }
    runtime_unlock();
    return miss_count;
}

static bool input_fits(const sf_tensor_type *type, const StepfuseInput *input, sf_int64 *extents)
{
    if (type->dtype != input->dtype || type->rank != input->rank ||
        !type->is_variable != !input->is_variable)
        return false;
    for (int32_t axis = 0; axis < type->rank; axis++) {
        sf_int64 wanted = type->extents[axis];
        if (wanted < 0) {
            sf_int64 *symbol = &extents[-1 - wanted];
            if (*symbol < 0)
                *symbol = input->extents[axis];
            wanted = *symbol;
        }
        if (wanted != input->extents[axis])
            return false;
    }
    return true;
}

bool program_fits(const sf_program *program, const StepfuseInput *inputs, int32_t count,
                  sf_int64 *extents)
{
    if (program->input_count != count || program->symbol_count > count * SF_MAX_RANK)
        return false;
    for (int32_t i = 0; i < program->symbol_count; i++)
        extents[i] = -1;
    for (int32_t i = 0; i < count; i++)
        if (!input_fits(&program->inputs[i], &inputs[i], extents))
            return false;
    return true;
}
