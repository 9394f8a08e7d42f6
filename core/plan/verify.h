/* What the two halves of the plan's verifier share. */
#ifndef STEPFUSE_PLAN_VERIFY_H
#define STEPFUSE_PLAN_VERIFY_H

#include "plan/plan.h"

/* Declines with an internal error unless the condition holds. */
void expect_of_step(const Step *step, bool condition, const char *fault);
/* The steps that run inside a loop or a branch, at any depth. */
const List *steps_within(const Step *control);
/* Checks that the threads that share this step write apart from one another. */
void verify_threads(Plan *plan, const Step *step);

#endif
