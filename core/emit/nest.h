/* The kernel being printed. Each node stands in the outermost loop that it can. In the innermost,
 * `n` is the number of lanes in use. */
#ifndef STEPFUSE_EMIT_NEST_H
#define STEPFUSE_EMIT_NEST_H

#include "emit/scope.h"

typedef struct {
    Scope *scope;
    Context *context;
    const Step *step;
    const Kernel *kernel;
    int innermost;
    int strand; /* the vector at hand, among those of one trip of the innermost loop */
} Nest;

/* ---- Nodes (values.c) ---- */

const char *value_text(const Nest *nest, Node *node, bool as_vector);
/* Where the present point's element lies, from `base`. */
const char *element_address(const Nest *nest, const char *base, const Node *load);
const char *tensor_address(const Nest *nest, const Node *load);
/* Prints the nodes that stand in the loop of this level, each for every strand before the next. */
void print_nodes(const Nest *nest, int level, int strand_count);

/* ---- Stores (stores.c) ---- */

/* Prints the body of the innermost loop. */
void print_point(const Nest *nest, int strand_count);
void open_totals(const Nest *nest, int level);
void close_totals(const Nest *nest, int level);
/* Moves short rows of totals into locals, which the C compiler keeps in registers, or back. */
void move_held_totals(const Nest *nest, bool is_start);
/* Waits for any uncached stores, which other threads could otherwise miss. */
void await_uncached(const Nest *nest);

#endif
