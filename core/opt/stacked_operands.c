/* Adding a shallow matmul to a large total in every iteration costs more in memory than in
 * arithmetic. So the loop stacks the operands, and one matmul as deep as all its iterations follows
 * it. */
#include "opt/loop_sums.h"

/* The new stacks may be this many times those that the loop is known to read. */
enum { MOST_GROWTH = 8 };

/* Whether each iteration takes the matrix from another place in a tensor that lies outside the
 * loop. */
static bool is_row_of_stack(const Node *matrix, const Block *body)
{
    const Node *row = matrix->op == OP_RESHAPE ? matrix->inputs[0] : matrix;
    return row->op == OP_SLICE && row->inputs[0]->block != body &&
           is_filled_with(row->shape.extents[0], 1) && differs_each_iteration(row->inputs[1], body);
}

static bool is_stacking_profitable(const LoopSums *found)
{
    Context *context = found->loop->body->program->context;
    List operands = {0};
    double totals = 0, stacked = 0, read = 0;
    FOR_EACH (Sum, sum, found->sums) {
        totals += (double)static_size(&sum->term->shape);
        if (list_find(&operands, sum->right) < 0)
            list_push(context, &operands, sum->right);
        if (sum->left && list_find(&operands, sum->left) < 0)
            list_push(context, &operands, sum->left);
    }
    FOR_EACH (Node, operand, operands) {
        double size = (double)static_size(&operand->shape);
        stacked += size;
        read += is_row_of_stack(operand, found->loop->body) ? size : 0;
    }
    return found->loop->iterations && read > 0 && totals >= stacked &&
           stacked <= MOST_GROWTH * read;
}

/* Adds a carried value with a row for each iteration, unless `operands` shows that there is one. */
static int add_stack(const LoopSums *found, List *operands, Node *iteration, Node *operand)
{
    Block *body = found->loop->body;
    Context *context = context_of(operand);
    if (list_find(operands, operand) < 0) {
        Shape shape =
            SHAPE(found->loop->iterations, operand->shape.extents[0], operand->shape.extents[1]);
        Node *stack = parameter_new(body, operand->dtype, shape);
        list_push(context, operands, operand);
        list_push(context, found->loop->inputs, undefined(body->program, operand->dtype, shape));
        list_push(context, &body->yields, write_rows(stack, iteration, expand(operand, 0)));
    }
    return (int)iteration->number + 1 + list_find(operands, operand);
}

static void stack_sums(const LoopSums *found)
{
    Context *context = found->loop->body->program->context;
    Node *iteration = parameter_new(found->loop->body, I64, SCALAR_SHAPE);
    list_push(context, found->loop->inputs, like(iteration, 0));
    list_push(context, &found->loop->body->yields, add(iteration, like(iteration, 1)));
    List operands = {0};
    FOR_EACH (Sum, sum, found->sums) {
        sum->result = add_stack(found, &operands, iteration, sum->right);
        if (sum->left)
            sum->left_result = add_stack(found, &operands, iteration, sum->left);
    }
}

static Node *all_rows(Node *stack)
{
    Node *const *extents = stack->shape.extents;
    return reshape(stack, SHAPE(multiply_extents(extents[0], extents[1]), extents[2]));
}

static Node *stacked_total(const Sum *sum, const List *results)
{
    Node *right = all_rows(results->items[sum->result]);
    if (!sum->left)
        return reduce(OP_ADD, right, 1);
    return matmul(transposed(all_rows(results->items[sum->left_result])), right);
}

void stack_loop_sums(OpenLoop *loop)
{
    LoopSums *found = find_loop_sums(loop);
    if (is_stacking_profitable(found)) {
        stack_sums(found);
        replace_loop_sums(found, stacked_total);
    }
}
