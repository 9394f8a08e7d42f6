/* From a TensorFlow graph to the IR. */
#ifndef STEPFUSE_FRONTEND_LOWER_H
#define STEPFUSE_FRONTEND_LOWER_H

#include "frontend/graph.h"
#include "ir/loop_pass.h"

/* Fills in the program's inputs, seeds and root block. `loop_passes` ends with NULL. */
void lower_graph(Program *program, Graph *graph, const LoopPass *loop_passes);

/* The index-th row of the op table, or NULL past the last. */
const Rule *rule_at(int index);
const Rule *find_rule(const char *op);
/* Gives each node of the graph the rule for its op. */
void attach_rules(Context *context, Graph *graph);

#endif
