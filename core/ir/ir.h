/* The IR: immutable values in nested blocks. Equal nodes are one node, so pointers compare values.
 *
 * An extent is an i64 scalar node, constant or not. Nodes have no order but that of their inputs
 * and of `after`. Variables, lists and optionals do not exist here: lowering dissolves them. */
#ifndef STEPFUSE_IR_IR_H
#define STEPFUSE_IR_IR_H

#include "include/stepfuse.h"
#include "ir/context.h"
#include "ir/primitives.h"
#include "runtime/abi.h"

typedef struct Node Node;
typedef struct Block Block;
typedef struct Program Program;
typedef struct Note Note;         /* what the passes learn about a node */
typedef struct Sequence Sequence; /* the steps that the passes plan for a block */

typedef struct {
    int rank;
    Node *extents[SF_MAX_RANK];
} Shape;

struct Node {
    Op op;
    Op combiner; /* of REDUCE, UPDATE and SCATTER; OP_NONE overwrites */
    Dtype dtype;
    Shape shape;
    int input_count;
    Node **inputs;
    int64_t number;
    const char *message; /* of a CHECK: what has gone wrong if it fails */
    List bodies;         /* of a BRANCH or LOOP */
    Node *iterations;    /* of a LOOP, if they are known before it starts */
    List results;        /* the RESULT nodes of a node that has several */

    Block *block;
    Node *after;    /* the check that makes this node safe to run, or the previous check */
    int id;         /* position in Program.nodes; above the ids of its inputs */
    int order;      /* a node never depends on one of a higher order */
    int origin;     /* the graph node that it came from */
    int index_mask; /* in kernels: the domain axes that it varies along */
    bool
        is_extent; /* known to be a size: not negative, and within int32 where TensorFlow says so */
    Node *next_in_bucket;
    Note *note;
};

struct Block {
    Program *program;
    Block *parent;
    int depth;
    bool is_loop_body;
    Node *owner;
    List parameters, yields;
    Node *last_check; /* the end of the chain of nodes that can fail, all of which must run */
    Sequence *sequence;
};

typedef struct {
    Node *node; /* its INPUT; a scalar has the shape [1] */
    Shape shape;
    int tensorflow_dtype;
    bool is_variable;
    Node *final_value; /* of a variable that the program assigns */
} Input;

struct Program {
    Context *context;
    StepfuseOptions options;
    Block *root;        /* yields the outputs */
    Block *current;     /* where new nodes go, unless they can be hoisted */
    List inputs;        /* of Input */
    int *output_dtypes; /* as TensorFlow numbers them */
    int symbol_count;
    List seeds; /* of StepfuseSeed, one for each stream */
    List nodes;
    Node **buckets;
    int bucket_count;
    int order_limit; /* nonzero while an earlier branch is being extended */
    Op rounding;     /* what unary() and binary() apply to each float32 that they compute, if any */
};

/* How freely a new node may move and be shared. */
typedef enum {
    PLACE_FREELY,  /* safe anywhere: shared, and hoisted as far as pays */
    PLACE_GUARDED, /* safe only after the checks made so far: shared, but stays in its block */
    PLACE_UNIQUE,  /* guarded, and never shared */
} Placement;

/* How much data stays in a core's cache while it streams other data past. */
static inline int64_t cached_bytes(const Program *program)
{
    enum { LEAST = 512 << 10 };
    return program->options.cache_bytes / 2 > LEAST ? program->options.cache_bytes / 2 : LEAST;
}

Program *program_new(Context *context, const StepfuseOptions *options);
/* Starts a block inside the current one, and makes it current. */
Block *block_open(Program *program, bool is_loop_body);
/* Whether code in `block` can use the node. */
bool is_visible(const Node *node, const Block *block);
/* Makes or finds the node that `draft` describes, with no folding. */
Node *intern(Program *program, Node draft, Placement placement);
Node *result_new(Node *owner, Dtype dtype, Shape shape);

static inline Program *program_of(const Node *node)
{
    return node->block->program;
}

static inline Context *context_of(const Node *node)
{
    return node->block->program->context;
}

static inline bool is_constant(const Node *node)
{
    return node->op == OP_CONSTANT;
}

/* Declines with an internal error unless the nodes obey the rules of their primitives. */
void verify_program(Program *program);
/* Prints the given nodes, which are in id order, and the blocks that they own. */
const char *print_program(Program *program, const List *nodes);
/* A constant as its number, and any other node as `%id`. Several are separated by commas. */
void print_value(Text *text, const Node *node);
void print_values(Text *text, Node *const *nodes, int count);

#endif
