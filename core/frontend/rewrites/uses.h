/* What reads a value once Grappler has inlined the calls and pruned the graph. Whether it rewrites
 * an op depends on that, and on no one function. */
#ifndef STEPFUSE_FRONTEND_REWRITES_USES_H
#define STEPFUSE_FRONTEND_REWRITES_USES_H

#include "frontend/graph.h"

/* A function at one of the places that run it. */
typedef struct Invocation {
    const GraphFunction *function;
    struct Invocation *caller; /* NULL if all its results are used, whatever the caller reads */
    int call;                  /* the number of the caller's node that runs it */
    bool **is_live;            /* by node and output, found on demand */
    bool **is_input_live;      /* likewise, by node and input; NULL for a node that needs all */
    bool *is_result_live;
} Invocation;

Invocation *invocation_new(Context *context, const Graph *graph, const GraphFunction *function,
                           Invocation *caller, int call);
/* Whether it is a call whose function Grappler puts in its place. */
bool is_inlined(const GraphNode *node);
/* Whether it needs only a shape that was known when it was traced. */
bool reads_known_shape(const GraphNode *node);
/* Whether more than one op needs this value. Leaving the graph, a branch or a loop counts as
 * several. */
bool has_several_readers(Context *context, const Graph *graph, Invocation *invocation,
                         Reference value);

#endif
