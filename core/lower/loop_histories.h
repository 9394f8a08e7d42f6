/* A state that a loop stacks twice: as each trip finds it, and as each trip leaves it. A recurrent
 * layer does so, for its gradient and for its outputs. One stack with a further row holds both. */
#ifndef STEPFUSE_LOWER_LOOP_HISTORIES_H
#define STEPFUSE_LOWER_LOOP_HISTORIES_H

#include "ir/build.h"

/* Gives each such state a new slot, after the others. Call it on a closed body before making its
 * LOOP from `inputs`. `trips` may be NULL. */
List keep_histories(Block *body, Node *trips, List *inputs);
/* Puts views of the new slots in `replacements`, by the numbers of the results that they stand for.
 * The LOOP must have all its results. */
void view_histories(const Node *loop, const List *histories, Node **replacements);

#endif
