/* Turns a materialized tensor into a kernel: an expression for one element, down to other
 * materialized tensors. Views vanish here, into the addresses of loads. */
#include "plan/plan.h"

Node *load_stride(const Node *load, int axis)
{
    return LOAD_STRIDES + axis < load->input_count ? load->inputs[LOAD_STRIDES + axis]
                                                   : index_constant(program_of(load), 0);
}

bool same_strides(const Node *a, const Node *b)
{
    for (int i = LOAD_VARYING; i < a->input_count && i < b->input_count; i++)
        if (a->inputs[i] != b->inputs[i])
            return false;
    return a->input_count == b->input_count;
}

bool same_address(const Node *a, const Node *b)
{
    return a->inputs[LOAD_OFFSET] == b->inputs[LOAD_OFFSET] && same_strides(a, b);
}

bool is_contiguous(const Node *load, const Shape *domain)
{
    for (int axis = 0; axis < domain->rank; axis++)
        if (load_stride(load, axis) !=
            size_between(program_of(load), domain, axis + 1, domain->rank))
            return false;
    return is_filled_with(load->inputs[LOAD_VARYING], 0);
}

bool is_dense(const Node *load, const Shape *domain)
{
    return is_filled_with(load->inputs[LOAD_OFFSET], 0) && is_contiguous(load, domain);
}

/* Adds `position * factor` to an address, as strides wherever it is linear in the indices. */
static void add_to_address(Node **address, Node *position, Node *factor)
{
    Node *const *terms = position->inputs;
    int part = position->index_mask ? LOAD_VARYING : LOAD_OFFSET;
    if (position->op == OP_INDEX) {
        part = LOAD_STRIDES + (int)position->number;
        position = like(factor, 1);
    } else if (position->index_mask && (position->op == OP_ADD || position->op == OP_SUBTRACT)) {
        add_to_address(address, terms[0], factor);
        add_to_address(address, terms[1],
                       position->op == OP_ADD ? factor : unary(OP_NEGATE, factor));
        return;
    } else if (position->op == OP_MULTIPLY && !terms[0]->index_mask != !terms[1]->index_mask) {
        int varying = terms[1]->index_mask != 0;
        add_to_address(address, terms[varying], multiply_extents(factor, terms[!varying]));
        return;
    }
    address[part] = add(address[part], multiply(position, factor));
}

static Node *load(Node *tensor, Node *position, Node *guard)
{
    Program *program = program_of(tensor);
    Node *address[LOAD_STRIDES + SF_MAX_RANK] = {tensor}, *zero = index_constant(program, 0);
    for (int i = LOAD_OFFSET; i < LOAD_STRIDES + SF_MAX_RANK; i++)
        address[i] = zero;
    add_to_address(address, position, like(zero, 1));
    Node draft = {.op = OP_LOAD,
                  .dtype = tensor->dtype,
                  .input_count = LOAD_STRIDES,
                  .inputs = address,
                  .after = guard};
    for (int axis = 0; axis < SF_MAX_RANK; axis++)
        if (address[LOAD_STRIDES + axis] != zero) {
            draft.input_count = LOAD_STRIDES + axis + 1;
            draft.index_mask |= 1 << axis;
        }
    return intern(program, draft, PLACE_GUARDED);
}

static Node *load_at(Node *tensor, const Shape *shape, Node *const *index, Node *guard)
{
    return load(tensor, linear_position(program_of(tensor), shape, index), guard);
}

static Node *compute(Node *node, Node *const *index, Node *guard);

static Node *element(Node *node, Node *const *index, Node *guard)
{
    if (!node->shape.rank)
        return node;
    return note_of(node)->is_materialized ? load_at(node, &node->shape, index, guard)
                                          : compute(node, index, guard);
}

/* `guard` is the latest check that the views above this element wait for. */
static Node *compute(Node *node, Node *const *index, Node *guard)
{
    Node *parts[SF_MAX_RANK], *const *inputs = node->inputs;
    if (node->after && (!guard || node->after->order > guard->order))
        guard = node->after;
    if (node->op == OP_UNDEFINED)
        return like(node, 0);
    if (node->op == OP_RANGE)
        return add(inputs[0], multiply(cast(index[0], node->dtype), inputs[1]));
    if (node->op == OP_COPY)
        return element(inputs[0], index, guard);
    if (node->op == OP_RESHAPE && note_of(inputs[0])->is_materialized)
        return load_at(inputs[0], &node->shape, index, guard);
    if (is_view(node->op)) {
        view_source_index(node, index, parts);
        return element(inputs[0], parts, guard);
    }
    int first = node->op == OP_GATHER;
    for (int i = first; i < node->input_count; i++) {
        int same = first;
        while (inputs[same] != inputs[i])
            same++;
        parts[i - first] = same < i ? parts[same - first] : element(inputs[i], index, guard);
    }
    return first ? element(inputs[0], parts, guard) : elementwise(node->op, node->dtype, parts);
}

/* A domain with the axes of `shape` that are not 1, and the index of `shape` within it. */
static Shape domain_over(Program *program, const Shape *shape, Node **index)
{
    Shape domain = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        index[axis] = index_constant(program, 0);
        if (is_filled_with(shape->extents[axis], 1))
            continue;
        index[axis] = intern(program,
                             (Node){.op = OP_INDEX,
                                    .dtype = I64,
                                    .number = domain.rank,
                                    .index_mask = 1 << domain.rank},
                             PLACE_FREELY);
        shape_append(&domain, shape->extents[axis]);
    }
    return domain;
}

Node *copy_of(Node *source)
{
    Program *program = program_of(source);
    Shape shape = source->shape.rank ? source->shape : SHAPE(index_constant(program, 1));
    Node *copy = intern(program,
                        (Node){.op = OP_COPY,
                               .dtype = source->dtype,
                               .shape = shape,
                               .input_count = 1,
                               .inputs = &source},
                        PLACE_UNIQUE);
    note_of(copy)->is_materialized = true;
    return copy;
}

Node *scalar_expression(Node *scalar)
{
    return compute(scalar, (Node *[]){NULL}, NULL);
}

static Store *add_store(Kernel *kernel, Node *tensor, Node *place, Node *expression)
{
    Store *store = NEW(context_of(tensor), Store, 1);
    *store = (Store){.tensor = tensor,
                     .address = place,
                     .expression = expression,
                     .combiner = tensor->combiner,
                     .is_reduction = tensor->op == OP_REDUCE};
    list_push(context_of(tensor), &kernel->stores, store);
    return store;
}

Store *store_of(const Kernel *kernel, const Node *tensor)
{
    FOR_EACH (Store, store, kernel->stores)
        if (store->tensor == tensor)
            return store;
    return NULL;
}

static void list_nodes_from(Context *context, Kernel *kernel, Node *node, const void *visitor)
{
    if (!node->index_mask || note_of(node)->visitor == visitor)
        return;
    node->note->visitor = visitor;
    const Store *source = node->op == OP_LOAD ? store_of(kernel, node->inputs[LOAD_TENSOR]) : NULL;
    if (source)
        list_nodes_from(context, kernel, source->expression, visitor);
    for (int i = 0; i < node->input_count; i++)
        list_nodes_from(context, kernel, node->inputs[i], visitor);
    list_push(context, &kernel->nodes, node);
}

void list_kernel_nodes(Context *context, Kernel *kernel)
{
    const void *visitor = NEW(context, char, 1);
    kernel->nodes = (List){0};
    FOR_EACH (Store, store, kernel->stores) {
        list_nodes_from(context, kernel, store->expression, visitor);
        list_nodes_from(context, kernel, store->address->inputs[LOAD_VARYING], visitor);
    }
}

/* Whether the kernel reads the tensor that its chain of updates started from. */
static bool reads_own_base(Kernel *kernel, const Node *tensor)
{
    while (is_in_place(tensor->op) || (tensor->op == OP_RESHAPE && !tensor->note->is_materialized))
        tensor = tensor->inputs[0];
    list_kernel_nodes(context_of(tensor), kernel);
    FOR_EACH (Node, node, kernel->nodes)
        if (node->op == OP_LOAD && node->inputs[LOAD_TENSOR] == tensor)
            return true;
    return false;
}

static void store_update(Kernel *kernel, Node *tensor)
{
    Node *index[SF_MAX_RANK], *target[SF_MAX_RANK], *update = tensor->inputs[1];
    int rank = tensor->shape.rank;
    kernel->domain = domain_over(program_of(tensor), &update->shape, index);
    for (int axis = 0; axis < rank; axis++) {
        Node *position = tensor->inputs[2 + axis];
        target[axis] = tensor->op == OP_SCATTER
                           ? element(position, index, NULL)
                           : add(position, multiply(index[axis], tensor->inputs[2 + rank + axis]));
    }
    Store *store = add_store(kernel, tensor, load_at(tensor, &tensor->shape, target, tensor->after),
                             element(update, index, NULL));
    /* Setting the update aside first costs its own size; copying the base would cost far more. */
    if (reads_own_base(kernel, tensor))
        store->expression = element(copy_of(update), index, NULL);
}

Kernel *kernel_for(Node *tensor)
{
    Program *program = program_of(tensor);
    Kernel *kernel = NEW(program->context, Kernel, 1);
    Node *index[SF_MAX_RANK];
    if (tensor->op == OP_PACK) {
        for (int i = 0; i < tensor->input_count; i++)
            add_store(kernel, tensor, load(tensor, index_constant(program, i), NULL),
                      tensor->inputs[i]);
    } else if (is_in_place(tensor->op)) {
        store_update(kernel, tensor);
    } else if (tensor->op == OP_REDUCE) {
        kernel->domain = domain_over(program, &tensor->inputs[0]->shape, index);
        Node *expression = element(tensor->inputs[0], index, NULL);
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            index[axis] = tensor->number >> axis & 1 ? index_constant(program, 0) : index[axis];
        add_store(kernel, tensor, load_at(tensor, &tensor->shape, index, NULL), expression);
    } else {
        kernel->domain = domain_over(program, &tensor->shape, index);
        add_store(kernel, tensor, load_at(tensor, &tensor->shape, index, NULL),
                  compute(tensor, index, NULL));
    }
    list_kernel_nodes(program->context, kernel);
    return kernel;
}

/* A copy made for a routine serves every routine, from the block of its source. */
static Node *shared_copy(Node *tensor)
{
    Program *program = program_of(tensor);
    Block *current = program->current;
    program->current = tensor->block;
    if (!tensor->note->copy)
        tensor->note->copy = copy_of(tensor);
    program->current = current;
    return tensor->note->copy;
}

/* A routine would transpose such a matrix in every iteration of a loop. A copy does it once. */
static bool is_invariant_transpose(const Node *input, const Node *load, const Shape *domain,
                                   const Block *user)
{
    enum { MOST_ELEMENTS = 1 << 18 };
    int64_t size = static_size(domain);
    if (domain->rank != 2 || size < 0 || size > MOST_ELEMENTS ||
        !is_filled_with(load_stride(load, 0), 1) || load_stride(load, 1) != domain->extents[0])
        return false;
    while (user && user != input->block && !user->is_loop_body)
        user = user->parent;
    return user && user != input->block;
}

Operand *operand_for(Node *input, const Node *call)
{
    bool may_be_strided = routine_flags(call) & ROUTINE_STRIDED;
    Operand *operand = NEW(context_of(input), Operand, 1);
    if (!input->shape.rank) {
        operand->scalar = input;
        return operand;
    }
    Node *index[SF_MAX_RANK];
    Shape domain = domain_over(program_of(input), &input->shape, index);
    Node *found = element(input, index, NULL);
    bool is_usable = found->op == OP_LOAD && is_filled_with(found->inputs[LOAD_VARYING], 0) &&
                     (may_be_strided ? !is_invariant_transpose(input, found, &domain, call->block)
                                     : is_contiguous(found, &domain));
    operand->load = is_usable ? found : element(shared_copy(input), index, NULL);
    operand->rank = may_be_strided ? input->shape.rank : 0;
    for (int axis = 0; axis < operand->rank; axis++)
        operand->strides[axis] = index[axis]->op == OP_INDEX
                                     ? load_stride(operand->load, (int)index[axis]->number)
                                     : index_constant(program_of(input), axis == operand->rank - 1);
    return operand;
}

bool is_memory_load(const Step *step, const Node *node)
{
    return node->op == OP_LOAD && node->inputs[LOAD_TENSOR]->note->step != step;
}
