/* Sums over a batch that a loop accumulates, as a recurrent layer's weight gradients are. Two loop
 * passes finish such sums after the loop. This is the analysis that they share. */
#ifndef STEPFUSE_OPT_LOOP_SUMS_H
#define STEPFUSE_OPT_LOOP_SUMS_H

#include "ir/loop_pass.h"

/* In each iteration `term` is `left` transposed times `right`, or without `left`, the sum of the
 * rows of `right`. Both are matrices of a static shape, with a row for each member of the batch. */
typedef struct {
    Node *term, *left, *right;
    int result, left_result; /* new results: the workers' totals, or the stacks of right and left */
} Sum;

/* Gives a sum over all iterations from the LOOP's results. */
typedef Node *(*SumTotal)(const Sum *sum, const List *results);

typedef struct {
    OpenLoop *loop;
    List parameters; /* those that do nothing but add up `sums`, and that no pass has replaced */
    List sums;
    SumTotal total;
} LoopSums;

LoopSums *find_loop_sums(OpenLoop *loop);
/* Replaces each of the parameters' last values with the same arithmetic on the sums' totals. */
void replace_loop_sums(LoopSums *found, SumTotal total);

/* The passes */
void stack_loop_sums(OpenLoop *loop);
void privatize_loop_sums(OpenLoop *loop);

#endif
