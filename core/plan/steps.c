/* Makes a step for each scalar and materialized tensor that the program's results need.
 *
 * Whatever must end up in particular memory (the base of an update, a loop's state, a branch's
 * result, an output, a variable) gets there by a copy. That is always right; share_storage() then
 * removes each copy whose source can lie there from the start. */
#include "plan/plan.h"

/* Past this, the C compiler would take minutes. */
enum { STEP_LIMIT = 200000 };

typedef struct {
    Plan *plan;
    Context *context;
    List pending;
} Maker;

static Sequence *sequence_new(Plan *plan, Block *block, Step *owner)
{
    Sequence *sequence = NEW(plan->context, Sequence, 1);
    sequence->block = block;
    sequence->owner = owner;
    block->sequence = sequence;
    list_push(plan->context, &plan->sequences, sequence);
    return sequence;
}

static bool has_no_step(Maker *maker, Node *node)
{
    return is_constant(node) || node->op == OP_INPUT || node->op == OP_PARAMETER ||
           (node->op == OP_PACK && storage_of(maker->plan, node)->kind == STORAGE_CONSTANT);
}

/* The step that defines the node, which is made if need be and filled in later. */
static Step *demand(Maker *maker, Node *node, int order)
{
    if (!node || has_no_step(maker, node))
        return NULL;
    Note *note = note_of(node);
    if (note->step)
        return note->step;
    if (node->op == OP_RESULT)
        return note->step = demand(maker, node->inputs[0], order);
    if (maker->pending.count == STEP_LIMIT)
        decline(maker->context, DECLINE_TOO_LARGE, "the program has over %d steps", STEP_LIMIT);
    Step *step = note->step = NEW(maker->context, Step, 1);
    step->node = node;
    step->sequence = node->block->sequence;
    step->order = node->op == OP_COPY ? order : node->order;
    list_push(maker->context, &step->sequence->steps, step);
    list_push(maker->context, &maker->pending, step);
    return step;
}

static void need(Maker *maker, Step *step, Node *node)
{
    if (demand(maker, node, step->order))
        list_push(maker->context, &step->needs, node);
}

static void need_shape(Maker *maker, Step *step, const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        need(maker, step, shape->extents[axis]);
}

static void need_address(Maker *maker, Step *step, const Node *load)
{
    for (int i = LOAD_OFFSET; i < load->input_count; i++)
        if (!load->inputs[i]->index_mask)
            need(maker, step, load->inputs[i]);
    need(maker, step, load->after);
}

static Read *read_tensor(Maker *maker, Step *step, Node *tensor, Node *load)
{
    Read *read = NEW(maker->context, Read, 1);
    *read = (Read){tensor, load, step};
    demand(maker, tensor, step->order);
    list_push(maker->context, &step->reads, read);
    list_push(maker->context, &note_of(tensor)->reads, read);
    return read;
}

static void define(Maker *maker, Step *step, Node *tensor)
{
    note_of(tensor)->step = step;
    list_push(maker->context, &step->defines, tensor);
    need_shape(maker, step, &tensor->shape);
}

static void need_kernel_operands(Maker *maker, Step *step)
{
    const Kernel *kernel = step->kernel;
    need_shape(maker, step, &kernel->domain);
    FOR_EACH (Node, node, kernel->nodes) {
        if (node->op == OP_LOAD) {
            read_tensor(maker, step, node->inputs[LOAD_TENSOR], node);
            need_address(maker, step, node);
        }
        for (int i = 0; i < node->input_count && node->op != OP_LOAD; i++)
            if (!node->inputs[i]->index_mask)
                need(maker, step, node->inputs[i]);
    }
    FOR_EACH (Store, store, kernel->stores) {
        need_address(maker, step, store->address);
        if (!store->expression->index_mask)
            need(maker, step, store->expression);
    }
}

static bool copies_whole_tensor(const Step *step)
{
    const Node *expression = ((Store *)step->kernel->stores.items[0])->expression;
    return step->node->op == OP_COPY && expression->op == OP_LOAD && expression->index_mask &&
           is_dense(expression, &step->kernel->domain) &&
           size_of(expression->inputs[LOAD_TENSOR]) == size_of(step->node);
}

static void take_over_base(Maker *maker, Step *step)
{
    Node *base = step->node->inputs[0];
    if (!is_in_place(base->op) || base->note->use_count > 1 || base->block != step->node->block)
        base = copy_of(base);
    read_tensor(maker, step, base, NULL);
    bind_storage(maker->plan, base, step->node);
}

static void fill_tensor_step(Maker *maker, Step *step)
{
    Node *tensor = step->node, *source = tensor->op == OP_COPY ? tensor->inputs[0] : tensor;
    bool writes_nothing =
        source->op == OP_UNDEFINED || tensor->op == OP_RESIZE || static_size(&tensor->shape) == 0;
    step->kind = writes_nothing ? STEP_DECLARE : STEP_COMPUTE;
    define(maker, step, tensor);
    if (!writes_nothing) {
        step->kernel = kernel_for(tensor);
        need_kernel_operands(maker, step);
        step->moved = copies_whole_tensor(step) ? step->reads.items[0] : NULL;
    }
    if (is_in_place(tensor->op))
        take_over_base(maker, step);
}

static void fill_call_step(Maker *maker, Step *step)
{
    Node *call = step->call = step->node;
    step->kind = STEP_COMPUTE;
    for (int i = 0; i < call->input_count; i++) {
        Operand *operand = operand_for(call->inputs[i], call);
        list_push(maker->context, &step->operands, operand);
        need(maker, step, operand->scalar);
        if (operand->load) {
            read_tensor(maker, step, operand->load->inputs[LOAD_TENSOR], NULL);
            need_address(maker, step, operand->load);
        }
    }
    FOR_EACH (Node, result, call->results)
        define(maker, step, result);
}

/* Has the current block leave `value` in a copy of its own, which is returned. */
static Node *hand_over(Maker *maker, Node *value, Node *replaced)
{
    Node *copy = copy_of(value);
    demand(maker, copy, value->order);
    /* What is replaced may be read until the end, so the value waits elsewhere until then. */
    if (replaced && static_size(&copy->shape) != 1)
        copy = copy_of(copy);
    demand(maker, copy, value->order)->is_final = replaced != NULL;
    Handover *handover = NEW(maker->context, Handover, 1);
    *handover = (Handover){copy, replaced};
    list_push(maker->context, &maker->plan->program->current->sequence->handovers, handover);
    if (replaced)
        bind_storage(maker->plan, replaced, copy);
    return copy;
}

static void fill_carried(Maker *maker, Step *step, Block *body, Node *parameter)
{
    Program *program = maker->plan->program;
    Node *first = step->node->inputs[1 + parameter->number];
    Node *next = next_value(parameter);
    if (!parameter->shape.rank) {
        need(maker, step, first);
        need(maker, step, next);
        return;
    }
    program->current = body->parent;
    Node *start = copy_of(first);
    read_tensor(maker, step, start, NULL);
    bind_storage(maker->plan, start, parameter);
    bind_storage(maker->plan, start, node_at(&step->node->results, parameter->number));
    program->current = body;
    hand_over(maker, next, parameter);
}

static void fill_body(Maker *maker, Step *step, Block *body)
{
    sequence_new(maker->plan, body, step);
    maker->plan->program->current = body;
    need(maker, step, body->last_check);
    if (body->is_loop_body)
        need(maker, step, node_at(&body->yields, 0));
    FOR_EACH (Node, parameter, body->parameters)
        if (note_of(parameter)->is_live)
            fill_carried(maker, step, body, parameter);
    FOR_EACH (Node, result, step->node->results) {
        if (body->is_loop_body || !note_of(result)->is_live)
            continue;
        Node *value = node_at(&body->yields, result_index);
        if (result->shape.rank)
            bind_storage(maker->plan, result, hand_over(maker, value, NULL));
        else
            need(maker, step, value);
    }
}

static void fill_control_step(Maker *maker, Step *step)
{
    step->kind = STEP_CONTROL;
    need(maker, step, step->node->inputs[0]);
    need(maker, step, step->node->iterations);
    FOR_EACH (Block, body, step->node->bodies)
        fill_body(maker, step, body);
    FOR_EACH (Node, result, step->node->results)
        if (note_of(result)->is_live && result->shape.rank) {
            result->note->step = step;
            list_push(maker->context, &step->defines, result);
        }
}

static void fill_scalar_step(Maker *maker, Step *step)
{
    Node *node = step->node;
    step->kind = node->op == OP_CHECK    ? STEP_CHECK
                 : node->op == OP_STREAM ? STEP_STREAM
                                         : STEP_SCALAR;
    if (node->op == OP_LOAD) {
        read_tensor(maker, step, node->inputs[LOAD_TENSOR], NULL);
        need_address(maker, step, node);
    } else if (is_view(node->op) || node->op == OP_GATHER) {
        node->note->alias = scalar_expression(node);
        need(maker, step, node->note->alias);
    } else {
        for (int i = 0; i < node->input_count; i++)
            need(maker, step, node->inputs[i]);
    }
}

static void fill_step(Maker *maker, Step *step)
{
    Node *node = step->node;
    maker->plan->program->current = node->block;
    maker->context->origin = node->origin;
    need(maker, step, node->after);
    if (node->bodies.count)
        fill_control_step(maker, step);
    else if (node->op == OP_CALL)
        fill_call_step(maker, step);
    else if (node->shape.rank)
        fill_tensor_step(maker, step);
    else
        fill_scalar_step(maker, step);
}

void make_steps(Plan *plan)
{
    Program *program = plan->program;
    Maker maker = {plan, plan->context, {0}};
    sequence_new(plan, program->root, NULL);
    demand(&maker, program->root->last_check, 0);
    FOR_EACH (Node, value, program->root->yields) {
        Node *output = hand_over(&maker, value, NULL);
        storage_of(plan, output)->kind = STORAGE_OUTPUT;
        storage_of(plan, output)->number = value_index;
        list_push(plan->context, &plan->outputs, output);
    }
    FOR_EACH (Input, input, program->inputs)
        if (input->final_value)
            hand_over(&maker, input->final_value, input->node);
    FOR_EACH (Step, step, maker.pending)
        fill_step(&maker, step);
    program->current = program->root;
    plan->context->origin = -1;
}
