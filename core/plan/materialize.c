/* Decides which tensors go to memory. The others are recomputed in each kernel that uses them. */
#include "plan/plan.h"

enum {
    CHEAP_COST = 3,  /* worth recomputing for a second user, if it reads one tensor at most */
    MOST_COST = 400, /* bounds the size of a kernel */
    MOST_DEPTH = 64, /* bounds the recursion that builds one */
};

static bool is_always_materialized(Op op)
{
    return op == OP_INPUT || op == OP_PACK || op == OP_REDUCE || op == OP_PARAMETER ||
           op == OP_RESULT || is_in_place(op);
}

/* Costs nothing, however often it is done. */
static bool is_transparent(const Node *node)
{
    return is_view(node->op) || (node->op == OP_CAST && dtype_in(node->dtype, INTEGERS) &&
                                 dtype_in(node->inputs[0]->dtype, INTEGERS));
}

static void count_use(Node *used, const Block *block, int count, bool is_repeated)
{
    Note *note = note_of(used);
    /* A use in an inner block may come any number of times. */
    count += used->block != block;
    note->use_count = note->use_count + count > MOST_COST ? MOST_COST : note->use_count + count;
    note->is_repeated |= is_repeated;
}

static bool is_repeat_of_earlier(const Node *node, int input)
{
    for (int i = 0; i < input && is_elementwise(node->op); i++)
        if (node->inputs[i] == node->inputs[input])
            return true;
    return false;
}

static void count_uses_by(Node *node)
{
    const Note *note = node->note;
    bool passes_on = is_transparent(node) && !note->is_materialized && node->shape.rank;
    if (node->op == OP_RESHAPE &&
        !only_splits(program_of(node), &node->inputs[0]->shape, &node->shape))
        note_of(node->inputs[0])->is_materialized = true;
    for (int i = 0; i < node->input_count; i++) {
        bool is_dead_carried =
            node->op == OP_LOOP && i > 0 &&
            !note_of(node_at(&((Block *)node->bodies.items[0])->parameters, i - 1))->is_live;
        bool is_repeated = node->op == OP_BROADCAST || node->op == OP_CALL ||
                           (node->op == OP_GATHER && i == 0) || (passes_on && note->is_repeated);
        if (is_dead_carried || is_repeat_of_earlier(node, i))
            continue;
        int count = passes_on ? note->use_count : 1;
        count_use(node->inputs[i], node->block, count, is_repeated);
    }
}

static void count_yields(const Plan *plan)
{
    FOR_EACH (Node, node, plan->live) {
        if (node->op == OP_PARAMETER)
            count_use(next_value(node), node->block, 1, false);
        if (node->op == OP_RESULT && node->inputs[0]->op == OP_BRANCH)
            FOR_EACH (Block, body, node->inputs[0]->bodies)
                count_use(node_at(&body->yields, node->number), body, 1, false);
    }
    Block *root = plan->program->root;
    FOR_EACH (Node, output, root->yields)
        count_use(output, root, 1, false);
    FOR_EACH (Input, input, plan->program->inputs)
        if (input->final_value)
            count_use(input->final_value, root, 1, false);
}

static void decide(Node *node)
{
    Note *note = node->note;
    note->cost = is_transparent(node) ? 0 : node->op == OP_GATHER ? 2 : op_info[node->op].cost;
    for (int i = 0; i < node->input_count && !is_always_materialized(node->op); i++) {
        const Note *input = note_of(node->inputs[i]);
        if (!node->inputs[i]->shape.rank || is_repeat_of_earlier(node, i))
            continue;
        note->cost += input->cost;
        note->is_fresh |= input->is_fresh && input->use_count == 1 && node->op != OP_BROADCAST;
        note->streams += node->op == OP_BROADCAST ? 0 : input->streams;
        note->depth = input->depth >= note->depth ? input->depth + 1 : note->depth;
    }
    bool is_work = !is_transparent(node) && node->op != OP_RANGE && node->op != OP_UNDEFINED;
    bool is_cheap = note->cost <= CHEAP_COST && note->streams <= 1 && !note->is_fresh;
    note->is_materialized |= is_always_materialized(node->op) || note->cost > MOST_COST ||
                             note->depth > MOST_DEPTH ||
                             (is_work && (note->is_repeated || (note->use_count > 1 && !is_cheap)));
    if (note->is_materialized) {
        note->cost = note->depth = 0;
        note->streams = 1;
        note->is_fresh = node->op == OP_RESULT && node->inputs[0]->op == OP_CALL &&
                         (routine_flags(node->inputs[0]) & ROUTINE_EPILOGUE);
    }
}

void choose_materialized(Plan *plan)
{
    count_yields(plan);
    for (int i = plan->live.count - 1; i >= 0; i--)
        count_uses_by(node_at(&plan->live, i));
    FOR_EACH (Node, node, plan->live)
        if (node->shape.rank)
            decide(node);
}
