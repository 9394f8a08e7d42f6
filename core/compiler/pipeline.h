#ifndef STEPFUSE_COMPILER_PIPELINE_H
#define STEPFUSE_COMPILER_PIPELINE_H

#include "plan/plan.h"

/* Runs every pass, from graph text to a finished plan. Declines through the context. */
Plan *plan_graph(Context *context, const char *text, size_t length, const StepfuseOptions *options);

#endif
