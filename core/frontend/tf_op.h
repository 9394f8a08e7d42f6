/* What the function that lowers one TensorFlow op works with. Every reader below declines the graph
 * when the operand or attribute is missing or of the wrong kind. */
#ifndef STEPFUSE_FRONTEND_TF_OP_H
#define STEPFUSE_FRONTEND_TF_OP_H

#include "frontend/graph.h"
#include "frontend/rewrites/uses.h"
#include "frontend/value.h"
#include "ir/loop_pass.h"

typedef struct {
    Program *program;
    const Graph *graph;
    Node **inputs;    /* the first value of each of the program's inputs */
    Node **variables; /* each variable's present value, by input number */
    int arm;          /* the number of the innermost branch being lowered */
    int call_depth;
    int eager_depth; /* of the eager code that has called the function being lowered, or 0 */
    int xla_depth;   /* likewise, of the code outside XLA that has called into it */
    int64_t lowered_count;
    const LoopPass *loop_passes;
} Lowering;

typedef struct {
    Lowering *lowering;
    Program *program;
    Context *context;
    Invocation *invocation;
    const GraphNode *node;
    int node_number;
    int variant;       /* from the op's rule */
    int stream;        /* the op's random stream, or the first of the functions that it calls */
    bool is_folded;    /* Grappler computes it ahead, from constants */
    int skipped_count; /* of monotonic functions, before its operand */
    const List *arguments;
    Value **inputs, **outputs;
} TfOp;

/* One row of the op table. Each family's rows end with an empty one. */
struct Rule {
    const char *op;
    void (*lower)(TfOp *tf_op);
    int variant;     /* tells apart the ops that share a function */
    bool has_stream; /* a stateful random op, with the attributes `seed` and `seed2` */
};

/* Starts the name of the row for an op's form that takes or gives complex numbers. */
#define COMPLEX_FORM "_Complex"

/* Defines the lowering of an op from an expression in its operands `x` and `y`. */
#define UNARY_FORMULA(name, expression)                                                            \
    static void name(TfOp *tf_op)                                                                  \
    {                                                                                              \
        Node *x = input(tf_op, 0);                                                                 \
        output(tf_op, 0, expression);                                                              \
    }
#define BINARY_FORMULA(name, expression)                                                           \
    static void name(TfOp *tf_op)                                                                  \
    {                                                                                              \
        Node *x = input(tf_op, 0), *y = input(tf_op, 1);                                           \
        output(tf_op, 0, expression);                                                              \
    }

/* ---- Operands and results (op.c) ---- */

Value *input_value(const TfOp *tf_op, int index);
Value *input_of_kind(const TfOp *tf_op, int index, ValueKind kind);
Node *input(const TfOp *tf_op, int index);
/* An operand of one element, as a scalar. */
Node *scalar_input(const TfOp *tf_op, int index);
int64_t constant_of(Node *scalar);
/* The elements of an integer operand of fixed size, as i64 scalars; at most SF_MAX_RANK. */
Shape integers_input(const TfOp *tf_op, int index);
/* The same as extents, which are required not to be negative. */
Shape shape_input(const TfOp *tf_op, int index);
/* Requires an i64 scalar not to be negative, and returns it in a form that never is. */
Node *checked_extent(Node *extent);
/* Requires that the product of the extents does not overflow. */
void require_countable(const Shape *shape);
/* An axis from [-rank, rank), counted from 0. */
int normal_axis(const TfOp *tf_op, int64_t axis, int rank);
int axis_input(const TfOp *tf_op, int index, int rank);
void expect_rank(const Node *node, int rank);
/* Scalars as a vector of the given dtype. */
Node *shape_tensor(Program *program, const Shape *shape, Dtype dtype);
/* The graph node whose result this is, or NULL. */
const GraphNode *maker_of(const Value *value);
/* Whether one op at most needs the value, which has an origin. */
bool has_one_reader(const TfOp *tf_op, const Value *value);

void output_value(TfOp *tf_op, int index, Value *value);
void output(TfOp *tf_op, int index, Node *node);

/* ---- Attributes (op.c) ---- */

const Attribute *attribute(const TfOp *tf_op, const char *name, AttributeKind kind);
int64_t int_attribute(const TfOp *tf_op, const char *name, int64_t fallback);
double float_attribute(const TfOp *tf_op, const char *name, double fallback);
const char *string_attribute(const TfOp *tf_op, const char *name, const char *fallback);
/* `fallback` may be DTYPE_COUNT, for an attribute that must be there. */
Dtype dtype_attribute(const TfOp *tf_op, const char *name, Dtype fallback);
/* The dtype that holds it: see encodings.h. */
Dtype dtype_of_number(Context *context, int64_t tensorflow_number);

/* ---- Variables (variables.c) ---- */

Node *read_variable(const TfOp *tf_op, int input_index);
void assign_variable(const TfOp *tf_op, int input_index, Node *value);

/* ---- Functions (lower.c) ---- */

/* Lowers a function that the op's attribute names, in the current block and with the streams that
 * belong to it. Returns its results, as Values. */
List lower_callee(const TfOp *tf_op, const char *name, int index, const List *arguments);

/* ---- Shared between families ---- */

/* Whether a stateful random op has been given a seed (random.c). */
bool has_seed(const TfOp *tf_op);
/* A constant whose elements are every `step`-th number of the attribute's (plumbing.c). */
Node *listed_tensor(const TfOp *tf_op, const Attribute *tensor, Dtype dtype, int first, int step);
/* Takes `indices` along `axis`, as GatherV2 does (gathers.c). */
Node *gather_axis(Node *source, Node *indices, int axis, int batch_rank);
/* Joins or writes the rows `indices` of `base`, whose bounds it checks (scatters.c). */
Node *scatter_rows(Node *base, Node *indices, Node *updates, Op combiner);
/* The same, for indices that are known to lie inside. */
Node *scatter_rows_unchecked(Node *base, Node *indices, Node *updates, Op combiner);
/* Zeros of, and the sum of, lists and optionals (lists.c). */
Value *zeros_of_variant(Program *program, Value *value);
Value *add_variants(Program *program, Value *a, Value *b);
/* The inverse of the standard normal distribution function, in float64 (special.c). */
Node *normal_quantile(Node *p);
/* The logarithm of the softmax along the last axis (activations.c). */
Node *log_softmax(Node *logits);

#endif
