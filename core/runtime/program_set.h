/* Program sets: the loaded specializations of a graph, by number. They and their libraries stay for
 * the life of the process, since TensorFlow may keep a kernel that names one for as long. */
#ifndef SF_RUNTIME_PROGRAM_SET_H
#define SF_RUNTIME_PROGRAM_SET_H

#include <stdbool.h>

#include "include/stepfuse.h"
#include "runtime/abi.h"

typedef struct ProgramSet ProgramSet;

typedef struct Specialization {
    const sf_program *program;
    struct Specialization *_Atomic next;
} Specialization;

/* NULL if there is no such program set. */
ProgramSet *program_set_find(int64_t number);
const Specialization *program_set_first(ProgramSet *program_set);
void program_set_record_miss(ProgramSet *program_set, const StepfuseInput *inputs, int32_t count);

/* Whether the program takes these inputs. If so, `extents` holds the value of each symbol. */
bool program_fits(const sf_program *program, const StepfuseInput *inputs, int32_t count,
                  sf_int64 *extents);

#endif
