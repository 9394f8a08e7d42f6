/* Adding a shallow product to a large total in every trip costs more in memory than in arithmetic.
 * So the loop stacks the factors, and one product as deep as all its trips follows it. */
#include "lower/loop_sums.h"

/* The new stacks may be this many times those that the loop is known to read. */
enum { MOST_GROWTH = 8 };

/* Whether each trip takes the matrix from another place in a tensor that lies outside the loop. */
static bool is_row_of_stack(const Node *matrix, const Block *body)
{
    const Node *row = matrix->op == OP_RESHAPE ? matrix->inputs[0] : matrix;
    return row->op == OP_SLICE && row->inputs[0]->block != body &&
           is_filled_with(row->shape.extents[0], 1) && differs_each_trip(row->inputs[1], body);
}

bool stacking_pays(const LoopSums *found)
{
    Context *context = found->body->program->context;
    List factors = {0};
    double totals = 0, stacked = 0, read = 0;
    FOR_EACH (Sum, sum, found->sums) {
        totals += (double)static_size(&sum->term->shape);
        if (list_find(&factors, sum->right) < 0)
            list_push(context, &factors, sum->right);
        if (sum->left && list_find(&factors, sum->left) < 0)
            list_push(context, &factors, sum->left);
    }
    FOR_EACH (Node, factor, factors) {
        double size = (double)static_size(&factor->shape);
        stacked += size;
        read += is_row_of_stack(factor, found->body) ? size : 0;
    }
    return found->trips && read > 0 && totals >= stacked && stacked <= MOST_GROWTH * read;
}

/* Adds a slot with a row for each trip, unless `factors` shows that there is one. */
static int stack_slot(const LoopSums *found, List *factors, Node *trip, Node *factor)
{
    Block *body = found->body;
    Context *context = context_of(factor);
    if (list_find(factors, factor) < 0) {
        Shape shape = SHAPE(found->trips, factor->shape.extents[0], factor->shape.extents[1]);
        Node *stack = parameter_new(body, factor->dtype, shape);
        list_push(context, factors, factor);
        list_push(context, found->inputs, undefined(body->program, factor->dtype, shape));
        list_push(context, &body->yields, write_rows(stack, trip, expand(factor, 0)));
    }
    return (int)trip->number + 1 + list_find(factors, factor);
}

void stack_sums(const LoopSums *found)
{
    Context *context = found->body->program->context;
    Node *trip = parameter_new(found->body, I64, SCALAR_SHAPE);
    list_push(context, found->inputs, like(trip, 0));
    list_push(context, &found->body->yields, add(trip, like(trip, 1)));
    List factors = {0};
    FOR_EACH (Sum, sum, found->sums) {
        sum->slot = stack_slot(found, &factors, trip, sum->right);
        if (sum->left)
            sum->left_slot = stack_slot(found, &factors, trip, sum->left);
    }
}

static Node *all_rows(Node *stack)
{
    Node *const *extents = stack->shape.extents;
    return reshape(stack, SHAPE(multiply_extents(extents[0], extents[1]), extents[2]));
}

Node *stacked_total(const Sum *sum, const List *results)
{
    Node *right = all_rows(results->items[sum->slot]);
    if (!sum->left)
        return reduce(OP_ADD, right, 1);
    return matmul(transposed(all_rows(results->items[sum->left_slot])), right);
}
