#include "runtime/program_set.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/lock.h"
#include "runtime/processor.h"

_Static_assert(sizeof((StepfuseInput){0}.extents) == SF_MAX_RANK * sizeof(sf_int64),
               "an input is described up to the largest rank");

struct ProgramSet {
    int64_t number;
    ProgramSet *older;
    Specialization *_Atomic first;
    int64_t miss_count;
    StepfuseInput *missed;
    int32_t missed_count;
    StepfuseWatcher watcher;
};

static ProgramSet *newest;

int64_t stepfuse_program_set_new(void)
{
    ProgramSet *program_set = calloc(1, sizeof *program_set);
    if (!program_set)
        return 0;
    runtime_lock();
    program_set->number = newest ? newest->number + 1 : 1;
    program_set->older = newest;
    newest = program_set;
    runtime_unlock();
    return program_set->number;
}

ProgramSet *program_set_find(int64_t number)
{
    runtime_lock();
    ProgramSet *program_set = newest;
    runtime_unlock();
    while (program_set && program_set->number != number)
        program_set = program_set->older;
    return program_set;
}

const Specialization *program_set_first(ProgramSet *program_set)
{
    return program_set->first;
}

const char *stepfuse_program_set_load(int64_t number, const char *path)
{
    ProgramSet *program_set = program_set_find(number);
    if (!program_set)
        return "no such program_set";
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
    Specialization *_Atomic *end = &program_set->first;
    while (*end)
        end = &(*end)->next;
    *end = added;
    runtime_unlock();
    return NULL;
}

void program_set_record_miss(ProgramSet *program_set, const StepfuseInput *inputs, int32_t count)
{
    StepfuseWatcher due = NULL;
    runtime_lock();
    if (!program_set->missed) {
        program_set->missed = calloc(count + 1, sizeof *inputs);
        program_set->missed_count = count;
    }
    if (program_set->missed && program_set->missed_count == count) {
        memcpy(program_set->missed, inputs, count * sizeof *inputs);
        if (++program_set->miss_count % STEPFUSE_WATCHED_MISSES == 0)
            due = program_set->watcher;
    }
    runtime_unlock();
    if (due)
        due(program_set->number);
}

void stepfuse_program_set_watch(int64_t number, StepfuseWatcher watcher)
{
    ProgramSet *program_set = program_set_find(number);
    runtime_lock();
    if (program_set)
        program_set->watcher = watcher;
    runtime_unlock();
}

int64_t stepfuse_program_set_take_misses(int64_t number, StepfuseInput *inputs, int32_t count)
{
    ProgramSet *program_set = program_set_find(number);
    int64_t miss_count = 0;
    runtime_lock();
    if (program_set && program_set->miss_count && program_set->missed_count == count) {
        memcpy(inputs, program_set->missed, count * sizeof *inputs);
        miss_count = program_set->miss_count;
        program_set->miss_count = 0;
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
