/* The steps of a loop's body split a batch among the workers by rows. A sum over those rows would
 * pull them from core to core in every iteration, and make the workers wait for one another. So
 * each sums its own rows, and the totals meet once, after the loop. */
#include "opt/loop_sums.h"

enum {
    FEWEST_ROWS = 4,           /* for each worker; fewer do not repay updating its own total */
    FEWEST_PRODUCTS = 1 << 13, /* for each worker, in an iteration; fewer are not shared anyway */
};

static bool is_privatizing_profitable(const LoopSums *found, int workers)
{
    int64_t most_elements = cached_bytes(found->loop->body->program) / (int64_t)sizeof(float);
    double products = 0;
    FOR_EACH (Sum, sum, found->sums) {
        int64_t rows = sum->right->shape.extents[0]->number, size = static_size(&sum->term->shape);
        if (rows % workers || rows / workers < FEWEST_ROWS || size > most_elements)
            return false;
        products += sum->left ? (double)rows * (double)size : 0;
    }
    return products >= (double)FEWEST_PRODUCTS * workers;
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

/* A loop with an iteration for each worker. Its results are its counter, then each of `totals`. */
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
        Node *rows = parameter_new(body, sum->term->dtype, totals_shape(sum, workers));
        Box box = whole_box(rows);
        box.starts[0] = worker;
        box.shape.extents[0] = like(worker, 1);
        list_push(context, &body->yields,
                  update_box(rows, share_of(sum, worker, workers), &box, OP_ADD));
    }
    program->current = body->parent;

    list_push(context, &bodies, body);
    Node *loop = control_new(OP_LOOP, (Node **)inputs.items, inputs.count, &bodies);
    loop->iterations = workers;
    FOR_EACH (Node, parameter, body->parameters)
        result_new(loop, parameter->dtype, parameter->shape);
    return loop;
}

static void add_worker_totals(const LoopSums *found, int count)
{
    Block *body = found->loop->body;
    Program *program = body->program;
    Context *context = program->context;
    Node *workers = index_constant(program, count);
    List totals = {0};
    FOR_EACH (Sum, sum, found->sums) {
        sum->result = body->parameters.count;
        Node *total = parameter_new(body, sum->term->dtype, totals_shape(sum, workers));
        list_push(context, &totals, total);
        list_push(context, found->loop->inputs, zeros(program, total->dtype, total->shape));
    }
    const Node *shares = add_shares(&found->sums, &totals, workers);
    for (int i = 0; i < totals.count; i++)
        list_push(context, &body->yields, shares->results.items[1 + i]);
}

static Node *joined_total(const Sum *sum, const List *results)
{
    return reduce(OP_ADD, results->items[sum->result], 1);
}

void privatize_loop_sums(OpenLoop *loop)
{
    LoopSums *found = find_loop_sums(loop);
    int workers = loop->body->program->options.thread_count;
    while (workers > 1 && !is_privatizing_profitable(found, workers))
        workers--;
    if (workers > 1) {
        add_worker_totals(found, workers);
        replace_loop_sums(found, joined_total);
    }
}
