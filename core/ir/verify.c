/* The rules of the IR. A program that breaks one is declined, never run. */
#include "ir/build.h"

static void expect(const Node *node, bool holds, const char *rule)
{
    if (holds)
        return;
    context_of(node)->origin = node->origin;
    decline(context_of(node), DECLINE_INTERNAL, "%s %%%d: %s", op_info[node->op].name, node->id,
            rule);
}

static bool is_index(const Node *node)
{
    return node->dtype == I64 && !node->shape.rank;
}

static bool is_flag(const Node *node)
{
    return node->dtype == BOOL && !node->shape.rank;
}

static bool same_type(const Node *a, const Node *b)
{
    return a->dtype == b->dtype && a->shape.rank == b->shape.rank;
}

static void verify_positions(const Node *node, int first, int count, const Shape *shape)
{
    expect(node, node->input_count == first + count, "has the wrong number of positions");
    for (int i = first; i < node->input_count; i++)
        expect(node, node->inputs[i]->dtype == I64 && same_shape(&node->inputs[i]->shape, shape),
               "has a position of the wrong type");
}

static void verify_bodies(const Node *node)
{
    int skipped = node->op == OP_LOOP;
    FOR_EACH (Block, body, node->bodies) {
        expect(node, body->parent == node->block && body->owner == node, "does not own its body");
        expect(node, body->yields.count == skipped + node->results.count, "miscounts its yields");
        FOR_EACH (Node, yield, body->yields) {
            expect(node, is_visible(yield, body), "yields a value from another block");
            expect(node,
                   yield_index < skipped
                       ? is_flag(yield)
                       : same_type(yield, node->results.items[yield_index - skipped]),
                   "yields a value of the wrong type");
        }
        FOR_EACH (Node, parameter, body->parameters)
            expect(node, same_type(parameter, node->inputs[1 + parameter_index]),
                   "starts a carried value with the wrong type");
    }
}

static void verify_operands(const Node *node)
{
    Node *const *inputs = node->inputs;
    int rank = node->shape.rank;
    if (is_view(node->op) || is_in_place(node->op) || node->op == OP_GATHER)
        expect(node, inputs[0]->dtype == node->dtype, "changes the dtype");
    switch (node->op) {
    case OP_PACK: expect(node, static_size(&node->shape) == node->input_count, "miscounts"); break;
    case OP_BROADCAST:
        expect(node, !inputs[0]->shape.rank || same_type(node, inputs[0]), "changes the rank");
        break;
    case OP_SLICE: verify_positions(node, 1, 2 * rank, &SCALAR_SHAPE); break;
    case OP_GATHER: verify_positions(node, 1, inputs[0]->shape.rank, &node->shape); break;
    case OP_UPDATE:
        expect(node, same_type(node, inputs[1]), "has an update of the wrong type");
        verify_positions(node, 2, 2 * rank, &SCALAR_SHAPE);
        break;
    case OP_SCATTER: verify_positions(node, 2, rank, &inputs[1]->shape); break;
    case OP_CHECK: expect(node, is_flag(inputs[0]), "tests more than one flag"); break;
    case OP_LOOP: expect(node, is_flag(inputs[0]), "starts on more than one flag"); break;
    case OP_RESULT: expect(node, rank || inputs[0]->op != OP_CALL, "is a routine's scalar"); break;
    default:
        for (int i = 0; i < op_info[node->op].arity; i++)
            expect(node, !inputs[i]->shape.rank || same_shape(&inputs[i]->shape, &node->shape),
                   "has an operand of another shape");
    }
}

void verify_program(Program *program)
{
    FOR_EACH (Node, node, program->nodes) {
        for (int i = 0; i < node->input_count; i++)
            expect(node, node->inputs[i]->id < node->id && is_visible(node->inputs[i], node->block),
                   "uses a value that it cannot see");
        for (int axis = 0; axis < node->shape.rank; axis++) {
            const Node *extent = node->shape.extents[axis];
            expect(node, is_index(extent) && is_visible(extent, node->block), "has a bad extent");
        }
        expect(node, !node->after || is_visible(node->after, node->block), "has a stray guard");
        verify_operands(node);
        verify_bodies(node);
    }
}
