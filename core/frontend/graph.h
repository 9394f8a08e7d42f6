/* A TensorFlow graph, as read from the text of docs/graph-text.md. */
#ifndef STEPFUSE_FRONTEND_GRAPH_H
#define STEPFUSE_FRONTEND_GRAPH_H

#include "ir/context.h"

typedef struct Rule Rule;

typedef enum {
    ATTRIBUTE_INTS,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_FUNCTIONS,
    ATTRIBUTE_SHAPES,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
} AttributeKind;

typedef struct {
    const char *name;
    AttributeKind kind;
    int count;
    int64_t *numbers; /* a list's items, a tensor's extents, or the first shape's extents */
    int64_t dtype;    /* of a tensor */
    const char *bytes;
    size_t byte_count;
} Attribute;

typedef struct {
    int node, output;
} Reference;

typedef struct {
    const char *op;
    const Rule *rule; /* NULL for an op that we lack */
    int origin, output_count, input_count, attribute_count;
    Reference *inputs;
    Attribute *attributes;
    int number;
    List readers; /* the nodes that take any of its outputs */
    bool is_result;
    int first_stream; /* counted from its function's first */
} GraphNode;

typedef struct {
    List nodes;
    int result_count;
    Reference *results;
    int stream_count; /* its stateful random ops, with those of each call that it makes */
} GraphFunction;

typedef struct {
    bool is_variable;
    int64_t dtype;
    int rank;
    int64_t *extents;
} GraphInput;

typedef struct {
    List inputs, functions;
    int output_count; /* zero unless the text gives the dtypes of the outputs */
    int64_t *output_dtypes;
} Graph;

/* Declines text that is malformed. Every reference and function number in the result is valid. */
Graph *read_graph(Context *context, const char *text, size_t length);
/* The node's attribute of that name and kind, or NULL. */
const Attribute *find_attribute(const GraphNode *node, const char *name, AttributeKind kind);
/* The first function that the node's attribute names, or NULL. */
const GraphFunction *callee_of(const Graph *graph, const GraphNode *node, const char *name);
bool is_one_of(const GraphNode *node, const char *const *ops);
#define IS_ONE_OF(node, ...) is_one_of(node, (const char *const[]){__VA_ARGS__, NULL})
/* The place of the argument that this node stands for, or -1. */
int64_t argument_place(const GraphNode *node);

#endif
