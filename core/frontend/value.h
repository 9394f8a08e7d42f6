/* What an edge of a TensorFlow graph carries, as a tree whose leaves are IR tensors.
 *
 * A list is a length and one column for each leaf of its elements, so a list of optionals or of
 * lists is again only tensors, and the IR needs no types for them. Values are immutable. */
#ifndef STEPFUSE_FRONTEND_VALUE_H
#define STEPFUSE_FRONTEND_VALUE_H

#include "ir/build.h"

typedef enum {
    VALUE_TENSOR,   /* node */
    VALUE_COMPLEX,  /* parts are the real tensor and the imaginary one */
    VALUE_VARIABLE, /* a handle of the program's input `variable` */
    VALUE_TEXT,     /* a constant string, good only for messages */
    VALUE_AXES,     /* axes known only at run time: those along which `node` was broadcast */
    VALUE_OPTIONAL, /* parts are what it may hold; node is the label of the one it does, or 0 */
    VALUE_CONTENTS, /* of an optional: parts are the components */
    VALUE_LIST,     /* node is the length; parts are columns, once `element` is known */
    COLUMN_SAME,    /* every element is `node` */
    COLUMN_ROWS,    /* element i is row i of `node` */
    COLUMN_RAGGED,  /* elements lie in flat `node`; parts are columns of offsets, then extents */
} ValueKind;

typedef struct Value Value;

/* How a tensor was made, as far as Grappler or XLA can see. */
typedef struct {
    struct Invocation *invocation; /* NULL for an op that a rewrite made, which has one reader */
    int node_number;
    Value *operands[2]; /* the first two */
    Op op;              /* of float arithmetic that a rewrite may look for; else OP_NONE */
    bool is_folded;     /* it comes from constants alone */
} Origin;

struct Value {
    ValueKind kind;
    Node *node;
    List parts;
    int variable;
    int label; /* of contents: 1 + the number of the branch that made them */
    const char *text;
    Node *room;           /* of rows: the length of their list at which one more is known to fit */
    Origin *origin;       /* of a tensor, or NULL */
    const Value *element; /* of a list: a value with the structure of its elements */
    bool has_unset;       /* of a list: some elements may never have been written */
    Node *capacity;       /* of a list: the most elements that may be pushed, or -1, or NULL */
    Shape declared;       /* of a list: its elements' shape. Unknown is -1, as a rank too */
};

static inline bool is_folded(const Value *value)
{
    return value->origin && value->origin->is_folded;
}

/* ---- Structure (value.c) ---- */

Value *value_new(Context *context, Value draft);
Value *tensor_value(Node *node);
Value *tensor_from(Node *node, Origin origin);
void collect_leaves(Context *context, const Value *value, List *leaves);
/* A value of the same structure, whose leaves are taken from `*leaves` on. */
Value *with_leaves(Context *context, const Value *value, Node ***leaves);
bool same_structure(const Value *a, const Value *b);
/* `value` in the simplest structure that can also hold `other`, built in the current block. */
Value *widen(Program *program, Value *value, const Value *other);

/* The optional's contents with that label, or NULL. */
Value *find_contents(const Value *optional, int label);

/* ---- Columns (columns.c). `length` is that of their list. ---- */

Value *column_new(ValueKind kind, Node *node);
/* A column with nothing written, in a form that can hold `model`'s elements. */
Value *blank_column(Program *program, const Value *model, Node *length, bool has_unset);
Value *widen_column(Value *column, const Value *other, Node *length);
Node *column_read(const Value *column, Node *position);
/* Writes inside the column, or, where `position` is `length`, at its end. */
Value *column_write(Value *column, Node *length, Node *position, Node *item);
/* Elements past the old length are unset. */
Value *column_resize(Value *column, Node *length, Node *new_length);
/* The elements as the rows of one tensor. */
Node *column_stack(Value *column, Node *length);

/* Extents that the current block cannot see become 0. */
Shape visible_shape(Program *program, const Shape *shape);

#endif
