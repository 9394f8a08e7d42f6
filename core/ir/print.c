/* The IR as text. */
#include "ir/build.h"

typedef struct {
    Text text;
    List *members; /* for each node that owns blocks, by id: the nodes in them */
} Printer;

void print_value(Text *text, const Node *node)
{
    if (!is_constant(node))
        append(text, "%%%d", node->id);
    else if (dtype_in(node->dtype, FLOATS))
        append(text, "%.9g", real_value(node));
    else
        append(text, "%lld", (long long)node->number);
}

void print_values(Text *text, Node *const *nodes, int count)
{
    for (int i = 0; i < count; i++) {
        append(text, "%s", i ? ", " : "");
        print_value(text, nodes[i]);
    }
}

static bool has_value(Op op)
{
    return op != OP_CALL && op != OP_STREAM && op != OP_CHECK && op != OP_BRANCH && op != OP_LOOP;
}

static void print_node(Text *text, const Node *node)
{
    append(text, "%*s%%%d = %s", 2 * node->block->depth, "", node->id, op_info[node->op].name);
    if (node->combiner != OP_NONE)
        append(text, ".%s", op_info[node->combiner].name);
    if (node->number || node->op == OP_INPUT || node->op == OP_PARAMETER || node->op == OP_RESULT)
        append(text, "#%lld", (long long)node->number);
    append(text, "(");
    print_values(text, node->inputs, node->input_count);
    append(text, ")");
    if (has_value(node->op)) {
        append(text, ": %s[", dtype_info[node->dtype].name);
        print_values(text, node->shape.extents, node->shape.rank);
        append(text, "]");
    }
    if (node->message)
        append(text, " else \"%s\"", node->message);
    if (node->after)
        append(text, " after %%%d", node->after->id);
    append(text, "\n");
}

static void print_block(Printer *printer, const Block *block, const List *members)
{
    FOR_EACH (Node, node, *members) {
        if (node->block != block || is_constant(node))
            continue;
        print_node(&printer->text, node);
        FOR_EACH (Block, body, node->bodies)
            print_block(printer, body, &printer->members[node->id]);
    }
    append(&printer->text, "%*syield ", 2 * block->depth, "");
    print_values(&printer->text, (Node *const *)block->yields.items, block->yields.count);
    append(&printer->text, "\n");
}

const char *print_program(Program *program, const List *nodes)
{
    Context *context = program->context;
    Printer printer = {{.context = context}, NEW(context, List, program->nodes.count)};
    List top = {0};
    FOR_EACH (Node, node, *nodes)
        list_push(context, node->block->owner ? &printer.members[node->block->owner->id] : &top,
                  node);
    print_block(&printer, program->root, &top);
    FOR_EACH (Input, input, program->inputs)
        if (input->final_value) {
            append(&printer.text, "assign %%%d = ", input->node->id);
            print_value(&printer.text, input->final_value);
            append(&printer.text, "\n");
        }
    return text_string(&printer.text);
}
