/* The kernel being printed. Each node stands in the outermost loop that it can. In the innermost,
 * `n` is the number of lanes in use. */
#ifndef STEPFUSE_CPU_EMIT_NEST_H
#define STEPFUSE_CPU_EMIT_NEST_H

#include "cpu/emit/scope.h"

typedef struct {
    Scope *scope;
    Context *context;
    const Step *step;
    const Kernel *kernel;
    int innermost;
    int vector; /* the vector at hand, among those of one iteration of the innermost loop */
} Nest;

/* ---- Nodes (values.c) ---- */

const char *value_text(const Nest *nest, Node *node, bool as_vector);
/* Where the present point's element lies, from `base`. */
const char *element_address(const Nest *nest, const char *base, const Node *load);
const char *tensor_address(const Nest *nest, const Node *load);
/* Prints the nodes that stand in the loop of this level, each for every interleaved vector before
 * the next. */
void print_nodes(const Nest *nest, int level, int interleave_count);

/* ---- Stores (stores.c) ---- */

/* Prints the body of the innermost loop. */
void print_point(const Nest *nest, int interleave_count);
void open_totals(const Nest *nest, int level);
void close_totals(const Nest *nest, int level);
/* Moves short rows of totals into locals, which the C compiler keeps in registers, or back. */
void move_held_totals(const Nest *nest, bool is_start);

#endif
