/* Prints a plan as C. */
#ifndef STEPFUSE_CPU_EMIT_EMIT_H
#define STEPFUSE_CPU_EMIT_EMIT_H

#include "plan/plan.h"

/* Fills in the compilation's source, parts and checks. */
void emit_program(Plan *plan, StepfuseCompilation *compilation);

#endif
