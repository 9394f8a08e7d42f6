/* The C function being printed. It names whatever it uses from outside by order of first use, so
 * two kernels, loops or branches that do the same thing have the same text, and are emitted once.
 */
#ifndef STEPFUSE_CPU_EMIT_SCOPE_H
#define STEPFUSE_CPU_EMIT_SCOPE_H

#include "plan/plan.h"

typedef struct Function {
    const char *name, *result, *text; /* the text starts at the parameters */
    bool is_apart;                    /* no caller gains by inlining it: any part may hold it */
    List callees;
    List instances; /* of a kernel that takes settings: a Function for each set of them */
    List settings;  /* of such an instance: its constants */
    size_t weight;  /* the bytes that compiling it takes, with the callees that it inlines */
    int part;       /* that holds it, if it is apart */
    uint64_t calling_parts; /* a bit for each */
    struct Function *next_in_bucket;
} Function;

#define KERNEL_PARAMETERS "const sf_argument *arguments, const sf_block *block"

enum { FUNCTION_BUCKETS = 4096 };

typedef struct {
    Plan *plan;
    Context *context;
    List functions; /* callees first */
    Function *buckets[FUNCTION_BUCKETS];
    List constants; /* of Storage */
} Emitter;

/* What a function takes from its caller: a scalar, a storage, or a typed address within one. */
typedef struct {
    Node *scalar;
    Storage *storage;
    Node *offset;
    Dtype dtype;
} Import;

typedef struct {
    Emitter *emitter;
    Context *context;
    Text body;
    int indent;
    int local_count;
    int result_count; /* arguments before the imports, through which scalars are returned */
    List imports;
    List callees;        /* of Function */
    bool takes_settings; /* it is a kernel that others like it may share */
    List settings;       /* the constants in which they may differ */
    bool has_tables;     /* it is a long entry, which passes tensors by `sf_place` */
    const Partitions
        *privatized; /* while it prints a loop of whose state each partition has a copy */
    int widest_call; /* of the entry, whose calls share their arrays of arguments; else -1 */
} Scope;

/* ---- Scopes (scope.c) ---- */

Scope *scope_new(Emitter *emitter);
/* Prints one line, indented by the braces that lines open and close. */
void line(Scope *scope, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Gives the node a local's name in this scope. */
const char *declare(Scope *scope, Node *node);
const char *scalar_text(Scope *scope, Node *node);
/* The product of the extents from `first` up to `end`. */
const char *size_text(Scope *scope, const Shape *shape, int first, int end);
/* The sf_buffer of a storage whose size is known at run time. */
const char *buffer_text(Scope *scope, Storage *storage);
/* Where a storage starts. */
const char *storage_text(Scope *scope, Storage *storage);
/* A typed pointer to an element, in a function that runs steps. `offset` may be NULL. */
const char *address_text(Scope *scope, Node *tensor, Node *offset);
/* The same in a kernel, whose caller computes it. */
const char *import_address(Scope *kernel, Node *tensor, Node *offset);
/* The member of sf_argument that holds the dtype. */
const char *argument_field(Dtype dtype);
void declare_arguments(Scope *scope, const char *name, int count);
/* Fills the array `values` in `caller` with what `callee` imports. */
void print_arguments(Scope *caller, const Scope *callee);
/* Declares what the scope imports, from the array `arguments`. */
void print_imports(Text *text, const Scope *scope);

/* ---- Functions (functions.c) ---- */

/* As `scalar_text`, where a kernel loses little if a constant becomes a parameter. */
const char *settable_text(Scope *scope, Node *node);
const char *settable_size_text(Scope *scope, const Shape *shape, int first, int end);
/* Once all are printed, gives each kernel that takes settings its final text. */
void set_kernels(Emitter *emitter);
/* The name by which `caller` calls a function with the scope's body. Its imports come from the
 * array `arguments`. */
const char *finish_function(Scope *caller, Scope *scope, const char *result, const char *parameters,
                            bool is_apart);

/* ---- Expressions (expressions.c) ---- */

const char *literal(Node *constant);
const char *c_type(Dtype dtype);
const char *vector_name(Dtype dtype);
/* An elementwise op on operands of `dtype`, from the table of primitives. */
const char *spell(Context *context, Op op, Dtype dtype, bool is_vector,
                  const char *const *operands);
const char *spell_scalar(const Node *node, const char *const *operands);
/* NULL when the op must be done lane by lane. */
const char *spell_vector(const Node *node, const char *const *operands);
/* Brings the lanes of a type narrower than they are back into its range. */
const char *wrap_lanes(Context *context, Dtype dtype, const char *vector);

/* ---- Steps ---- */

/* Prints the loops of a step's kernel into a scope of their own (kernel.c). */
Scope *print_kernel(Emitter *emitter, const Step *step, bool is_apart);
/* Prints a step that runs a kernel, a routine or both (launch.c). */
void print_compute(Scope *scope, const Step *step);
/* Prints the steps of a sequence (steps.c). */
void print_sequence(Scope *scope, Sequence *sequence);
void print_output_allocation(Scope *scope, int64_t number);
/* Prints a loop or branch as a function, and the call of it (control.c). */
void print_control(Scope *scope, const Step *step);

#endif
