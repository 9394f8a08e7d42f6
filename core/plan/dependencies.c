/* Gives the steps their edges: first those that the data requires, then those that let a tensor be
 * overwritten in place because its readers come first. */
#include "plan/plan.h"

static bool are_disjoint_boxes(const Node *a, const Node *b)
{
    for (int axis = 0, rank = a->shape.rank; axis < rank; axis++) {
        Node *gap = subtract(a->inputs[2 + axis], b->inputs[2 + axis]);
        Node *lower_extent =
            (is_constant(gap) && gap->number < 0 ? a : b)->inputs[1]->shape.extents[axis];
        if (is_constant(gap) && is_constant(lower_extent) &&
            is_filled_with(a->inputs[2 + rank + axis], 1) &&
            is_filled_with(b->inputs[2 + rank + axis], 1) &&
            (gap->number >= lower_extent->number || gap->number <= -lower_extent->number))
            return true;
    }
    return false;
}

bool are_disjoint_updates(const Node *a, const Node *b)
{
    return a->op == OP_UPDATE && b->op == OP_UPDATE && same_shape(&a->shape, &b->shape) &&
           are_disjoint_boxes(a, b);
}

/* Whether each element is read at the same point of the domain at which it is made. */
static bool reads_pointwise(const Read *read, const Step *producer)
{
    if (!read->load)
        return are_disjoint_updates(read->step->node, read->tensor);
    if (producer->call)
        return is_dense(read->load, &read->step->kernel->domain);
    const Store *store = producer->kernel ? store_of(producer->kernel, read->tensor) : NULL;
    return store && store->combiner == OP_NONE && read->tensor->op != OP_SCATTER &&
           same_address(store->address, read->load);
}

static void depend(Plan *plan, Step *step, Node *node, const Read *read)
{
    Step *producer = node->note->step;
    /* A control step's own bodies need no edge: they run to their end. */
    Step *user = producer ? enclosing_step(step, producer->sequence) : NULL;
    if (user && user != producer)
        add_edge(plan->context,
                 (Edge){producer, user,
                        .is_pointwise = read && user == step && reads_pointwise(read, producer),
                        .carries_data = read != NULL});
}

static void mark_failures(Plan *plan)
{
    FOR_EACH_STEP (step, plan) {
        bool may_fail = step->kind == STEP_CHECK;
        FOR_EACH (Node, tensor, step->defines)
            may_fail |= step->kind != STEP_CONTROL && needs_allocation(plan, tensor);
        for (Step *outer = step; may_fail && outer; outer = outer->sequence->owner)
            outer->may_fail = true;
    }
}

/* A call that fails must leave the variables as they were: so their old values are in use until
 * the last step that can fail. */
static void add_commit(Plan *plan)
{
    Context *context = plan->context;
    Sequence *root = plan->program->root->sequence;
    Step *commit = NEW(context, Step, 1);
    *commit = (Step){.kind = STEP_COMMIT, .sequence = root};
    FOR_EACH (Step, step, root->steps)
        if (step->may_fail)
            add_edge(context, (Edge){step, commit});
    list_push(context, &root->steps, commit);
    FOR_EACH (Handover, handover, root->handovers)
        if (handover->replaced) {
            Read *read = NEW(context, Read, 1);
            *read = (Read){handover->replaced, NULL, commit};
            list_push(context, &commit->reads, read);
            list_push(context, &note_of(handover->replaced)->reads, read);
        }
}

void connect_steps(Plan *plan)
{
    FOR_EACH_STEP (step, plan) {
        FOR_EACH (Node, node, step->needs)
            depend(plan, step, node, NULL);
        FOR_EACH (Read, read, step->reads)
            depend(plan, step, read->tensor, read);
    }
    mark_failures(plan);
    add_commit(plan);
}

static void order_reader(Plan *plan, const Read *read, Step *writer)
{
    Step *reader = NULL, *outer = writer;
    while (!(reader = enclosing_step(read->step, outer->sequence))) {
        if (outer->sequence->block->is_loop_body)
            return;
        outer = outer->sequence->owner;
    }
    bool is_pointwise = reader == read->step && outer == writer && read->load &&
                        is_dense(read->load, &reader->kernel->domain);
    if (reader != outer && !reader->is_final)
        try_edge(plan, (Edge){reader, outer, .is_pointwise = is_pointwise});
}

static void order_readers(Plan *plan, Node *tensor, Step *writer)
{
    FOR_EACH (Read, read, note_of(tensor)->reads)
        order_reader(plan, read, writer);
}

/* The step that computes what a chain of moves hands on. */
static Step *first_writer(const Handover *handover)
{
    Step *writer = handover->tensor->note->step;
    while (writer->moved) {
        Step *source = writer->moved->tensor->note->step;
        if (!source || source->sequence != writer->sequence)
            break;
        writer = source;
    }
    return writer;
}

void order_overwrites(Plan *plan)
{
    FOR_EACH (Sequence, sequence, plan->sequences)
        FOR_EACH (Handover, handover, sequence->handovers)
            if (handover->replaced && !first_writer(handover)->is_final)
                order_readers(plan, handover->replaced, first_writer(handover));
    FOR_EACH_STEP (step, plan) {
        /* A copy that only final moves read is not overwritten here. */
        const List *reads = step->moved ? &step->node->note->reads : NULL;
        bool is_handed_on = reads && (reads->count ? ((Read *)reads->items[0])->step->is_final
                                                   : !step->sequence->owner || step->is_final);
        if (reads && !is_handed_on && is_writable(plan, storage_of(plan, step->moved->tensor)))
            order_readers(plan, step->moved->tensor, step);
    }
}
