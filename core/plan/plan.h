/* The plan: every decision about how a program runs. The passes make it, and the emitter prints it.
 *
 * Each block becomes a sequence of steps. A scalar is a C local. A tensor is either stored, or
 * recomputed inside the kernels that use it. */
#ifndef STEPFUSE_PLAN_PLAN_H
#define STEPFUSE_PLAN_PLAN_H

#include "ir/build.h"

typedef struct Step Step;
typedef struct Storage Storage;

/* One use of a materialized tensor. */
typedef struct {
    Node *tensor;
    Node *load; /* how a kernel reads it; NULL for any other use */
    Step *step;
} Read;

struct Note {
    bool is_live, is_materialized;
    bool is_repeated; /* some user reads its elements more than once, or wants them in memory */
    bool is_fresh;    /* made from a routine's result alone, which need not be stored if this is */
    int use_count;
    int cost, depth, streams; /* of recomputing it: cycles, nodes deep, and whole tensors read */
    Step *step;
    Node *alias; /* of a scalar taken from a tensor: the expression that reads it */
    Node *copy;  /* its materialized copy, when a routine cannot read it where it lies */
    List reads;
    Storage *storage;
    const void *visitor; /* the last traversal, or function being printed, that saw it */
    int name;
};

/* ---- Kernels: one nest of loops over a domain, which computes several tensors at once ---- */

/* The inputs of a LOAD. */
enum { LOAD_TENSOR, LOAD_OFFSET, LOAD_VARYING, LOAD_STRIDES };

typedef struct {
    Node *tensor;     /* what is being defined */
    Node *address;    /* a LOAD of the element to write */
    Node *expression; /* of INDEX, LOAD and elementwise nodes, and scalars */
    Op combiner;
    bool is_reduction;
    int total_level; /* a reduction stays in registers through the loops from this one inward */
    Node *partials;  /* each worker's totals, when they cannot go straight to `tensor` */
    int held_count;  /* how many of those stay in locals while the kernel runs: all, or none */
} Store;

/* Adjacent axes of the domain that run as one loop. */
typedef struct {
    int first_axis, last_axis;
} Level;

typedef struct {
    Shape domain; /* with no extent of 1 */
    List stores;
    List nodes; /* the nodes that vary over the domain, inputs first */
    int level_count;
    Level levels[SF_MAX_RANK];
    int lanes;            /* of the innermost loop; 1 is scalar code */
    int interleave_count; /* the vectors that one iteration of that loop works on side by side */
    int share_count;      /* the workers that split one of its loops */
    int split_level;      /* which: the outermost, unless that is too short */
    int64_t share_points; /* with run-time extents: the least points worth a share; else 0 */
    int point_cost;       /* rough cycles for one step of the innermost loop */
} Kernel;

/* A routine's operand: a scalar, or where a tensor lies. */
typedef struct {
    Node *scalar, *load;
    int rank;
    Node *strides[SF_MAX_RANK];
} Operand;

/* ---- Steps ---- */

typedef enum {
    STEP_SCALAR,
    STEP_CHECK,
    STEP_STREAM,
    STEP_DECLARE, /* gives a tensor memory, and writes nothing */
    STEP_COMPUTE, /* a kernel, a routine, or a routine with a kernel as its epilogue */
    STEP_CONTROL,
    STEP_COMMIT, /* nothing can fail after this, and no variable is written before it */
} StepKind;

typedef struct {
    Step *from, *to;
    bool is_pointwise; /* it holds element by element, so one kernel may do both steps */
    bool carries_data;
} Edge;

/* A partition's part of the loop's state, which it keeps in its own frame while the loop runs. */
typedef struct {
    Storage *storage;
    int64_t bytes, frame_offset;
} PrivateCopy;

/* A loop that each worker runs from end to end, on a partition of the rows of its tensors. */
typedef struct {
    int count;
    Node *number; /* of the partition at hand: a scalar that the loop's function declares */
    List private_copies;
} Partitions;

struct Step {
    StepKind kind;
    Node *node;
    Sequence *sequence;
    Node *call;
    List operands; /* of the call */
    Kernel *kernel;
    Read *moved;    /* when the kernel only copies a whole materialized tensor */
    bool is_final;  /* a move into a variable or a loop's state, which runs last */
    bool only_adds; /* its kernel adds its product to a dense tensor, and does nothing else */
    bool may_fail;
    List needs;   /* scalars and checks that come first */
    List reads;   /* of Read */
    List defines; /* the tensors that it stores */
    List predecessors, successors;
    int order;    /* when the script asked for it */
    int position; /* in an order that respects the edges */
    int waiting;
    int visit;
    bool is_gone; /* merged into another step, or a move that need not happen */

    bool is_parallel;       /* of a loop whose iterations share the cores */
    int share_count;        /* the most teams that they are then dealt to */
    Partitions *partitions; /* of a loop whose rows share them instead */
    Partitions
        *cut; /* in such a loop: a partition does its part of the outermost loop of this step */
    int start, end; /* on the timeline of the whole program */
    int64_t frame_offset, frame_bytes;
    int64_t first_buffer, buffer_count;
};

/* A tensor that a block hands on, and the parameter or input that it will replace. */
typedef struct {
    Node *tensor, *replaced;
} Handover;

struct Sequence {
    Block *block;
    Step *owner;
    List steps;
    List handovers;
    List storages; /* those whose lives lie within it */
    int start, end;
    double cost; /* rough cycles */
    const void *scope;
};

/* ---- Memory ---- */

typedef enum {
    STORAGE_SCRATCH, /* at a fixed offset in its sequence's frame */
    STORAGE_BUFFER,  /* of a size known at run time */
    STORAGE_INPUT,
    STORAGE_OUTPUT,
    STORAGE_CONSTANT,
} StorageKind;

typedef struct {
    int first, last;
} Span;

/* Memory that a set of tensors take turns in. */
struct Storage {
    Storage *joined; /* the storage that it became part of */
    StorageKind kind;
    Node *tensor; /* one of its tensors */
    Sequence *home;
    List spans;     /* when it holds a live tensor, in order */
    int64_t number; /* an offset in bytes, or the number of a buffer, input, output or constant */
    const void *writer;       /* the last search for partitions that saw it written */
    int64_t partition_length; /* in that search, and in elements; zero until an access settles it */
};

typedef struct {
    Program *program;
    Context *context;
    List live;      /* nodes, in id order */
    List sequences; /* outermost first */
    List storages;
    List outputs; /* the tensors that leave the program */
    int64_t frame_bytes, buffer_count;
    int function_count; /* of the generated C, in which equal steps share a function */
    double operation_count, byte_count, call_out_count;
    int visit; /* the rest is working memory for searches of the graph */
    List searched[2];
    int *positions, position_capacity;
} Plan;

/* ---- The passes: compiler/pipeline.c lists their order ---- */

void mark_live(Plan *plan);
void simplify_carried(Plan *plan);
void choose_materialized(Plan *plan);
void make_steps(Plan *plan);
void connect_steps(Plan *plan);
void schedule_steps(Plan *plan);
void order_overwrites(Plan *plan);
void fuse_steps(Plan *plan);
void nest_loops(Plan *plan);
void plan_threads(Plan *plan);
void place_totals(Plan *plan);
void share_storage(Plan *plan);
void mark_additions(Plan *plan);
void parallelize_loops(Plan *plan);
void partition_batches(Plan *plan);
void pack_memory(Plan *plan);

/* A line for each step, as docs/compiler.md explains. */
const char *print_plan(Plan *plan);
/* Declines with an internal error if a step could read overwritten memory, or threads could race.
 */
void verify_plan(Plan *plan);

/* ---- Shared by the passes ---- */

static inline Note *note_of(Node *node)
{
    if (!node->note)
        node->note = NEW(context_of(node), Note, 1);
    return node->note;
}

static inline Node *node_at(const List *nodes, int64_t index)
{
    return nodes->items[index];
}

/* Visits every step that is still part of the plan. */
#define FOR_EACH_STEP(name, plan)                                                                  \
    FOR_EACH (Sequence, name##_sequence, (plan)->sequences)                                        \
        FOR_EACH (Step, name, name##_sequence->steps)                                              \
            if (!name->is_gone)

/* Kernels and their loads (kernels.c) */
Node *copy_of(Node *source);
Kernel *kernel_for(Node *tensor);
Node *scalar_expression(Node *scalar);
Operand *operand_for(Node *input, const Node *call);
Node *load_stride(const Node *load, int axis);
bool same_strides(const Node *a, const Node *b);
bool same_address(const Node *a, const Node *b);
/* Whether the load walks adjacent elements, in step with the domain. */
bool is_contiguous(const Node *load, const Shape *domain);
/* Whether it also starts at the start of its tensor. */
bool is_dense(const Node *load, const Shape *domain);
/* The kernel's store of that tensor, or NULL. */
Store *store_of(const Kernel *kernel, const Node *tensor);
/* Whether the node is a load of a tensor that another step made. */
bool is_memory_load(const Step *step, const Node *node);
/* Lists the varying nodes of the kernel in `kernel->nodes`. */
void list_kernel_nodes(Context *context, Kernel *kernel);

/* The graph of one sequence's steps (graph.c) */
void add_edge(Context *context, Edge edge);
/* Adds the edge unless it closes a cycle. */
bool try_edge(Plan *plan, Edge edge);
/* Moves the edges of `second` to `first`, unless a path runs between them through a third step. */
bool try_contract(Plan *plan, Step *first, Step *second);
/* The step in `sequence` that is, or contains, `step`; NULL if there is none. */
Step *enclosing_step(Step *step, const Sequence *sequence);

/* Whether both nodes are UPDATEs of boxes that cannot meet (dependencies.c). */
bool are_disjoint_updates(const Node *a, const Node *b);

/* Nests (nests.c) */
/* The extent of the innermost loop, or -1 when it is known only at run time. */
int64_t innermost_size(const Kernel *kernel);
bool is_reduced(const Store *store, const Level *level);
/* The shares of a loop end at multiples of this. */
int split_unit(const Kernel *kernel, int level);
/* The type in which a reduction is carried. */
Dtype total_dtype(const Store *store);
/* Whether each worker's partial totals are one row, which is padded to whole vectors. */
bool has_padded_row(const Kernel *kernel, const Store *store);

/* Threads (threads.c) */
double estimate_iterations(const Node *loop);
/* Whether each iteration only writes its own row of the carried value, where it lies. */
bool writes_own_row(Plan *plan, Node *parameter);
/* Whether the step is, or lies in, a loop that already shares the cores. */
bool is_in_shared_loop(const Step *step);

/* Batch partitions (batch_partitions.c) */
/* The axis of a product's result that partitions cut: its batch, or failing that its rows. */
int cut_axis(const Node *call);

/* Storage (storage.c) */
Storage *storage_of(Plan *plan, Node *tensor);
/* Makes two tensors one in memory, as their primitive requires. */
void bind_storage(Plan *plan, Node *a, Node *b);
bool is_writable(const Plan *plan, const Storage *storage);
/* Whether memory must be found for the tensor when its step runs. */
bool needs_allocation(Plan *plan, Node *tensor);

#endif
