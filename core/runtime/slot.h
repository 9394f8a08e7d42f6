/* Slots: the loaded specializations of a graph, by number. Slots and libraries stay for the life
 * of the process, since TensorFlow may keep a kernel that names one for as long. */
#ifndef SF_SLOT_H
#define SF_SLOT_H

#include <stdbool.h>

#include "include/stepfuse.h"
#include "runtime/abi.h"

typedef struct Slot Slot;

typedef struct Specialization {
    const sf_program *program;
    struct Specialization *_Atomic next;
} Specialization;

/* NULL if there is no such slot. */
Slot *slot_find(int64_t number);
const Specialization *slot_first(Slot *slot);
void slot_record_miss(Slot *slot, const StepfuseInput *inputs, int32_t count);

/* Whether the program takes these inputs. If so, `extents` holds the value of each symbol. */
bool program_fits(const sf_program *program, const StepfuseInput *inputs, int32_t count,
                  sf_int64 *extents);

#endif
