/* Sums over a batch that a loop accumulates, as a recurrent layer's weight gradients are. */
#ifndef STEPFUSE_LOWER_LOOP_SUMS_H
#define STEPFUSE_LOWER_LOOP_SUMS_H

#include "ir/build.h"

/* Gives such sums new slots, after the others, with a row for each worker. Call it on a closed body
 * before making its LOOP from `inputs`. Returns the slots' old parameters, in the new ones' order.
 */
List spread_sums(Block *body, List *inputs);
/* Makes the results of the new slots, once the LOOP has all its others. Returns, for each of those
 * others, the node to use in its place, or NULL. */
Node **join_sums(Node *loop, const List *spread);

#endif
