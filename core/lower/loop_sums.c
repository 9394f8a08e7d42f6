/* The kernels of a loop's body split a batch among the workers by rows. A sum over those rows would
 * pull them from core to core in every trip, which on a processor of several dies costs all that
 * sharing gains. So each worker sums its own rows, and the totals meet once, after the loop. */
#include "lower/loop_sums.h"

enum {
    FEWEST_ROWS = 32,          /* for each worker; fewer do not repay updating its own total */
    FEWEST_PRODUCTS = 1 << 19, /* in a trip; fewer are not shared anyway */
    MOST_ELEMENTS = 1 << 17,   /* of one total, so that each copy stays in its core's cache */
};

/* In each trip the slot gains `left` transposed times `right`, or without `left`, the sum of the
 * rows of `right`. Both are matrices with a row for each member of the batch. */
typedef struct {
    Node *parameter, *left, *right;
} Sum;

static Node *transposed(Node *matrix)
{
    return transpose(matrix, (int[]){1, 0});
}

static Node *only_matrix(Node *matrices)
{
    return reshape(matrices, SHAPE(matrices->shape.extents[1], matrices->shape.extents[2]));
}

static bool read_term(const Node *term, Sum *sum)
{
    term = term->op == OP_RESHAPE ? term->inputs[0] : term;
    const Node *source = term->input_count ? term->inputs[0] : term;
    if (term->op == OP_REDUCE && term->combiner == OP_ADD && term->number == 1 &&
        term->shape.rank == 2) {
        sum->right = term->inputs[0];
    } else if (term->op == OP_RESULT && source->op == OP_CALL &&
               (source->number == ROUTINE_MATMUL_F32 || source->number == ROUTINE_MATMUL_F64) &&
               is_filled_with(source->inputs[0], 1)) {
        sum->left = transposed(only_matrix(source->inputs[4]));
        sum->right = only_matrix(source->inputs[5]);
    }
    return sum->right && static_size(&sum->right->shape) > 0;
}

/* How often the body uses each of its nodes, indexed by id from that of its first parameter. */
static int *count_uses(const Block *body, int first_id)
{
    const List *nodes = &body->program->nodes;
    List used = {0};
    Context *context = body->program->context;
    list_extend(context, &used, &body->yields);
    for (int id = first_id; id < nodes->count; id++) {
        const Node *node = nodes->items[id];
        for (int i = 0; i < node->input_count; i++)
            list_push(context, &used, node->inputs[i]);
        FOR_EACH (Block, inner, node->bodies)
            list_extend(context, &used, &inner->yields);
    }
    int *counts = NEW(context, int, nodes->count - first_id);
    FOR_EACH (Node, node, used)
        if (node->id >= first_id)
            counts[node->id - first_id]++;
    return counts;
}

/* The slots that start at zero, gain such a term, and are not looked at before the end. */
static List find_sums(const Block *body, const List *inputs)
{
    Context *context = body->program->context;
    int first_id = ((Node *)body->parameters.items[0])->id, *uses = NULL;
    List sums = {0};
    FOR_EACH (Node, parameter, body->parameters) {
        const Node *next = body->yields.items[1 + parameter_index];
        int64_t size = static_size(&parameter->shape);
        if (next->op != OP_ADD || !dtype_in(next->dtype, FLOATS) || size < 1 ||
            size > MOST_ELEMENTS || !is_filled_with(inputs->items[1 + parameter_index], 0) ||
            (next->inputs[0] != parameter && next->inputs[1] != parameter))
            continue;
        const Node *term = next->inputs[next->inputs[0] == parameter];
        uses = uses ? uses : count_uses(body, first_id);
        Sum *sum = NEW(context, Sum, 1);
        sum->parameter = parameter;
        if (term->block == body && uses[parameter->id - first_id] == 1 &&
            uses[next->id - first_id] == 1 && uses[term->id - first_id] == 1 &&
            same_shape(&term->shape, &parameter->shape) && read_term(term, sum))
            list_push(context, &sums, sum);
    }
    return sums;
}

/* Those whose batch is shared by rows, or none if their work is too little to share. */
static List worth_spreading(Context *context, const List *sums, int workers)
{
    List chosen = {0};
    int64_t products = 0;
    FOR_EACH (Sum, sum, *sums) {
        int64_t rows = sum->right->shape.extents[0]->number;
        int64_t columns = sum->right->shape.extents[1]->number;
        if (rows % workers || rows / workers < FEWEST_ROWS || 2 * rows < columns)
            continue;
        list_push(context, &chosen, sum);
        products += sum->left ? rows * static_size(&sum->parameter->shape) : 0;
    }
    return products >= FEWEST_PRODUCTS ? chosen : (List){0};
}

/* One worker's share of the term, as a row of the totals. */
static Node *share_of(const Sum *sum, Node *worker, Node *workers)
{
    Node *count = divide_extents(sum->right->shape.extents[0], workers);
    Node *start = multiply(worker, count), *right = slice_axis(sum->right, 0, start, count);
    if (!sum->left)
        return expand(reduce(OP_ADD, right, 1), 0);
    return expand(matmul(transposed(slice_axis(sum->left, 0, start, count)), right), 0);
}

static Shape totals_shape(const Sum *sum, Node *workers)
{
    Node *rows = sum->left ? sum->left->shape.extents[1] : like(workers, 1);
    return SHAPE(workers, rows, sum->right->shape.extents[1]);
}

/* A loop with a trip for each worker. Its results are its counter, then each of `totals`. */
static Node *add_shares(const List *sums, const List *totals, Node *workers)
{
    Program *program = program_of(workers);
    Context *context = program->context;
    List inputs = {0}, bodies = {0};
    list_push(context, &inputs, integer_constant(program, BOOL, 1));
    list_push(context, &inputs, like(workers, 0));
    list_extend(context, &inputs, totals);

    Block *body = block_open(program, true);
    Node *worker = parameter_new(body, I64, SCALAR_SHAPE), *next = add(worker, like(worker, 1));
    list_push(context, &body->yields, less(next, workers));
    list_push(context, &body->yields, next);
    FOR_EACH (Sum, sum, *sums) {
        Node *rows = parameter_new(body, sum->parameter->dtype, totals_shape(sum, workers));
        Box box = whole_box(rows);
        box.starts[0] = worker;
        box.shape.extents[0] = like(worker, 1);
        list_push(context, &body->yields,
                  update_box(rows, share_of(sum, worker, workers), &box, OP_ADD));
    }
    program->current = body->parent;

    list_push(context, &bodies, body);
    Node *loop = control_new(OP_LOOP, (Node **)inputs.items, inputs.count, &bodies);
    loop->trips = workers;
    FOR_EACH (Node, parameter, body->parameters)
        result_new(loop, parameter->dtype, parameter->shape);
    return loop;
}

List spread_sums(Block *body, List *inputs)
{
    Program *program = body->program;
    Context *context = program->context;
    List spread = {0}, totals = {0};
    if (program->options.thread_count < 2 || !body->parameters.count)
        return spread;
    program->current = body;
    List found = find_sums(body, inputs);
    List sums = worth_spreading(context, &found, program->options.thread_count);
    Node *workers = index_constant(program, program->options.thread_count);
    FOR_EACH (Sum, sum, sums) {
        Node *total = parameter_new(body, sum->parameter->dtype, totals_shape(sum, workers));
        list_push(context, &totals, total);
        list_push(context, inputs, zeros(program, total->dtype, total->shape));
        list_push(context, &spread, sum->parameter);
    }
    const Node *shares = sums.count ? add_shares(&sums, &totals, workers) : NULL;
    for (int i = 0; i < sums.count; i++)
        list_push(context, &body->yields, shares->results.items[1 + i]);
    program->current = body->parent;
    return spread;
}

Node **join_sums(Node *loop, const List *spread)
{
    const Block *body = loop->bodies.items[0];
    Node **joined = NEW(context_of(loop), Node *, loop->results.count);
    FOR_EACH (Node, old, *spread) {
        const Node *totals = body->parameters.items[loop->results.count];
        Node *result = result_new(loop, totals->dtype, totals->shape);
        joined[old->number] = reshape(reduce(OP_ADD, result, 1), old->shape);
    }
    return joined;
}
