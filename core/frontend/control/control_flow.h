/* What loops and branches share: variables travel through them as further values. */
#ifndef STEPFUSE_FRONTEND_CONTROL_CONTROL_FLOW_H
#define STEPFUSE_FRONTEND_CONTROL_CONTROL_FLOW_H

#include "frontend/tf_op.h"

/* Appends the present value of every variable. */
static inline void collect_variables(const Lowering *lowering, List *values)
{
    FOR_EACH (Input, declared, lowering->program->inputs)
        if (declared->is_variable)
            list_push(lowering->program->context, values,
                      tensor_value(lowering->variables[declared_index]));
}

/* Sets every variable, from the values at `first` and on. */
static inline void restore_variables(Lowering *lowering, const List *values, int first)
{
    FOR_EACH (Input, declared, lowering->program->inputs)
        if (declared->is_variable)
            lowering->variables[declared_index] = ((Value *)values->items[first++])->node;
}

static inline Node *as_condition(Node *tensor)
{
    if (static_size(&tensor->shape) != 1)
        decline(context_of(tensor), DECLINE_SHAPE, "a condition is not a single value");
    return cast(reshape(tensor, SCALAR_SHAPE), BOOL);
}

#endif
