/* How values enter and leave a program. */
#ifndef STEPFUSE_FRONTEND_EDGES_H
#define STEPFUSE_FRONTEND_EDGES_H

#include "frontend/tf_op.h"

/* Makes the graph's inputs the program's, and gives the lowering their values. */
void declare_inputs(Lowering *lowering);
/* Has the program yield the Values that `entry` gave, and write the variables that changed. */
void declare_outputs(const Lowering *lowering, const GraphFunction *entry, const List *results);

#endif
