/* Reads graph text. */
#include "frontend/graph.h"

#include <limits.h>
#include <string.h>

typedef struct {
    Context *context;
    const char *at, *end;
    Graph *graph;
} Reader;

typedef struct {
    const char *start;
    size_t length;
} Token;

static _Noreturn void malformed(const Reader *reader, const char *expected)
{
    decline(reader->context, DECLINE_MALFORMED, "expected %s, %td bytes before the end", expected,
            reader->end - reader->at);
}

static bool is_separator(char character)
{
    return character == ' ' || character == '\n' || character == ':';
}

static Token read_token(Reader *reader)
{
    while (reader->at < reader->end && is_separator(*reader->at))
        reader->at++;
    const char *start = reader->at;
    while (reader->at < reader->end && !is_separator(*reader->at))
        reader->at++;
    return (Token){start, (size_t)(reader->at - start)};
}

static bool token_is(Token token, const char *word)
{
    return token.length == strlen(word) && !memcmp(token.start, word, token.length);
}

static const char *read_name(Reader *reader)
{
    Token token = read_token(reader);
    char *name = NEW(reader->context, char, token.length + 1);
    memcpy(name, token.start, token.length);
    return name;
}

static int64_t read_number(Reader *reader)
{
    Token token = read_token(reader);
    bool is_negative = token.length && token.start[0] == '-';
    uint64_t magnitude = 0;
    if (token.length == (size_t)is_negative)
        malformed(reader, "a number");
    for (size_t i = is_negative; i < token.length; i++) {
        if (token.start[i] < '0' || token.start[i] > '9')
            malformed(reader, "a number");
        magnitude = 10 * magnitude + (uint64_t)(token.start[i] - '0');
    }
    return (int64_t)(is_negative ? -magnitude : magnitude);
}

static int read_below(Reader *reader, int64_t limit)
{
    int64_t number = read_number(reader);
    if (number < 0 || number >= limit || number > INT_MAX)
        malformed(reader, "a number in range");
    return (int)number;
}

/* Each item takes at least a byte, which bounds what a false count can allocate. */
static int read_count(Reader *reader)
{
    return read_below(reader, reader->end - reader->at);
}

static int64_t *read_numbers(Reader *reader, int count)
{
    int64_t *numbers = NEW(reader->context, int64_t, count > 0 ? count : 0);
    for (int i = 0; i < count; i++)
        numbers[i] = read_number(reader);
    return numbers;
}

static void read_bytes(Reader *reader, Attribute *attribute)
{
    static const char digits[] = "0123456789abcdef";
    Token token = read_token(reader);
    if (token.length % 2 == 0 || token.start[0] != 'x')
        malformed(reader, "hexadecimal bytes");
    attribute->byte_count = token.length / 2;
    unsigned char *bytes = NEW(reader->context, unsigned char, attribute->byte_count + 1);
    for (size_t i = 1; i < token.length; i++) {
        const char *digit = token.start[i] ? strchr(digits, token.start[i]) : NULL;
        if (!digit)
            malformed(reader, "hexadecimal bytes");
        bytes[(i - 1) / 2] = (unsigned char)(bytes[(i - 1) / 2] << 4 | (digit - digits));
    }
    attribute->bytes = (const char *)bytes;
}

/* Keeps the first shape alone, with its rank as the count: no lowering needs the others. */
static void read_shapes(Reader *reader, Attribute *attribute)
{
    attribute->count = -1;
    for (int i = 0, count = read_count(reader); i < count; i++) {
        int64_t rank = read_number(reader);
        if (rank < -1 || rank > reader->end - reader->at)
            malformed(reader, "a rank");
        int64_t *extents = read_numbers(reader, (int)rank);
        if (i == 0) {
            attribute->count = (int)rank;
            attribute->numbers = extents;
        }
    }
}

static void read_attribute(Reader *reader, Attribute *attribute)
{
    static const char *const kinds[] = {"ints",   "floats", "functions",
                                        "shapes", "string", "tensor"};
    attribute->name = read_name(reader);
    Token word = read_token(reader);
    int kind = 0;
    while (!token_is(word, kinds[kind]))
        if (kind++ == ATTRIBUTE_TENSOR)
            malformed(reader, "a kind of attribute");
    attribute->kind = (AttributeKind)kind;
    if (kind == ATTRIBUTE_TENSOR)
        attribute->dtype = read_number(reader);
    if (kind == ATTRIBUTE_SHAPES) {
        read_shapes(reader, attribute);
    } else if (kind != ATTRIBUTE_STRING) {
        attribute->count = read_count(reader);
        attribute->numbers = read_numbers(reader, attribute->count);
    }
    if (kind == ATTRIBUTE_STRING || kind == ATTRIBUTE_TENSOR)
        read_bytes(reader, attribute);
    for (int i = 0; kind == ATTRIBUTE_FUNCTIONS && i < attribute->count; i++)
        if (attribute->numbers[i] < 0 || attribute->numbers[i] >= reader->graph->functions.count)
            malformed(reader, "an earlier function");
}

/* The inputs of `user`, or with none, the function's results. */
static Reference *read_references(Reader *reader, const GraphFunction *function, GraphNode *user,
                                  int count)
{
    Reference *references = NEW(reader->context, Reference, count);
    for (int i = 0; i < count; i++) {
        references[i].node = read_below(reader, function->nodes.count);
        GraphNode *producer = function->nodes.items[references[i].node];
        references[i].output = read_below(reader, producer->output_count);
        if (!user)
            producer->is_result = true;
        else if (!producer->readers.count ||
                 producer->readers.items[producer->readers.count - 1] != user)
            list_push(reader->context, &producer->readers, user);
    }
    return references;
}

static GraphNode *read_node(Reader *reader, const GraphFunction *function)
{
    enum { MOST_OUTPUTS = 1 << 16 };
    GraphNode *node = NEW(reader->context, GraphNode, 1);
    node->number = function->nodes.count;
    node->op = read_name(reader);
    node->origin = read_below(reader, INT_MAX);
    node->output_count = read_below(reader, MOST_OUTPUTS);
    node->input_count = read_count(reader);
    node->inputs = read_references(reader, function, node, node->input_count);
    node->attribute_count = read_count(reader);
    node->attributes = NEW(reader->context, Attribute, node->attribute_count);
    for (int i = 0; i < node->attribute_count; i++)
        read_attribute(reader, &node->attributes[i]);
    return node;
}

static GraphFunction *read_function(Reader *reader)
{
    GraphFunction *function = NEW(reader->context, GraphFunction, 1);
    Token word = read_token(reader);
    for (; token_is(word, "node"); word = read_token(reader))
        list_push(reader->context, &function->nodes, read_node(reader, function));
    if (!token_is(word, "return"))
        malformed(reader, "a node or a return");
    function->result_count = read_count(reader);
    function->results = read_references(reader, function, NULL, function->result_count);
    return function;
}

static GraphInput *read_input(Reader *reader)
{
    GraphInput *input = NEW(reader->context, GraphInput, 1);
    Token kind = read_token(reader);
    input->is_variable = token_is(kind, "variable");
    if (!input->is_variable && !token_is(kind, "tensor"))
        malformed(reader, "a tensor or a variable");
    input->dtype = read_number(reader);
    input->rank = read_count(reader);
    input->extents = read_numbers(reader, input->rank);
    return input;
}

Graph *read_graph(Context *context, const char *text, size_t length)
{
    Graph *graph = NEW(context, Graph, 1);
    Reader reader = {context, text, text + length, graph};
    for (Token word = read_token(&reader); word.length; word = read_token(&reader)) {
        if (token_is(word, "input"))
            list_push(context, &graph->inputs, read_input(&reader));
        else if (token_is(word, "outputs"))
            graph->output_dtypes = read_numbers(&reader, graph->output_count = read_count(&reader));
        else if (token_is(word, "function"))
            list_push(context, &graph->functions, read_function(&reader));
        else
            malformed(&reader, "an input or a function");
    }
    if (!graph->functions.count)
        malformed(&reader, "a function");
    return graph;
}

const Attribute *find_attribute(const GraphNode *node, const char *name, AttributeKind kind)
{
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].kind == kind && !strcmp(node->attributes[i].name, name))
            return &node->attributes[i];
    return NULL;
}

const GraphFunction *callee_of(const Graph *graph, const GraphNode *node, const char *name)
{
    const Attribute *callees = find_attribute(node, name, ATTRIBUTE_FUNCTIONS);
    return callees && callees->count ? graph->functions.items[callees->numbers[0]] : NULL;
}

bool is_one_of(const GraphNode *node, const char *const *ops)
{
    while (*ops && strcmp(node->op, *ops) != 0)
        ops++;
    return *ops;
}

int64_t argument_place(const GraphNode *node)
{
    const Attribute *index =
        !strcmp(node->op, "_Argument") ? find_attribute(node, "index", ATTRIBUTE_INTS) : NULL;
    return index && index->count ? index->numbers[0] : -1;
}
