/* The interface of the passes that rewrite a loop as soon as its body is complete. They run before
 * the nodes after the loop are built, so that those fold with whatever replaces its results. */
#ifndef STEPFUSE_IR_LOOP_PASS_H
#define STEPFUSE_IR_LOOP_PASS_H

#include "ir/build.h"

/* Another way to get the last value of `parameter`, from the loop's `results`. */
typedef struct {
    const Node *parameter;
    Node *(*build)(const void *state, const Node *parameter, const List *results);
    const void *state;
} Replacement;

/* A loop whose LOOP node has yet to be made. A pass may add loop-carried values after the others,
 * each with a parameter, an input and a yield. The body is the current block meanwhile. */
typedef struct {
    Block *body;
    Node *iterations; /* NULL unless known before the loop starts */
    List *inputs;
    List replacements;
} OpenLoop;

typedef void (*LoopPass)(OpenLoop *loop);

#endif
