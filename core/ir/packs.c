/* Small tensors as lists of scalars. This is how shapes computed in the graph become extents. */
#include "ir/build.h"

enum { CONSTANT_TENSOR = 1024 };

Node *pack(Program *program, Dtype dtype, Shape shape, Node *const *scalars)
{
    int count = (int)static_size(&shape);
    if (count == 0)
        return zeros(program, dtype, shape);
    bool is_uniform = true;
    for (int i = 0; i < count; i++) {
        if (scalars[i]->dtype != dtype || scalars[i]->shape.rank)
            decline(program->context, DECLINE_SHAPE, "stacked values differ in type");
        is_uniform &= scalars[i] == scalars[0];
    }
    if (is_uniform)
        return broadcast_to(scalars[0], shape);
    return intern(program,
                  (Node){.op = OP_PACK,
                         .dtype = dtype,
                         .shape = shape,
                         .input_count = count,
                         .inputs = (Node **)scalars},
                  PLACE_FREELY);
}

bool is_listed(const Node *node)
{
    if (node->op == OP_BROADCAST)
        node = node->inputs[0];
    return node->op == OP_PACK || node->op == OP_RANGE || !node->shape.rank;
}

static void index_at(const Node *tensor, int64_t position, Node **index)
{
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        Node *extent = tensor->shape.extents[axis];
        index[axis] = index_constant(program_of(extent), position % extent->number);
        position /= extent->number;
    }
}

static Node *scalar_at_index(Node *tensor, Node *const *index)
{
    Node *position = linear_position(program_of(tensor), &tensor->shape, index);
    bool is_inside = is_constant(position) && position->number >= 0 &&
                     position->number < static_size(&tensor->shape);
    return is_inside || !tensor->shape.rank ? scalar_at(tensor, position->number) : NULL;
}

/* One element of the node that `draft` describes, or NULL if its position is not constant. */
static Node *draft_element(const Node *draft, int64_t position)
{
    Node *index[SF_MAX_RANK], *parts[SF_MAX_RANK];
    if (is_elementwise(draft->op)) {
        for (int i = 0; i < draft->input_count; i++)
            parts[i] = scalar_at(draft->inputs[i], position);
        return elementwise(draft->op, draft->dtype, parts);
    }
    if (draft->op == OP_RESHAPE)
        return scalar_at(draft->inputs[0], position);
    if (draft->op == OP_GATHER) {
        for (int i = 1; i < draft->input_count; i++)
            parts[i - 1] = scalar_at(draft->inputs[i], position);
    } else {
        index_at(draft, position, index);
        view_source_index(draft, index, parts);
    }
    return scalar_at_index(draft->inputs[0], parts);
}

Node *scalar_at(Node *tensor, int64_t position)
{
    Program *program = program_of(tensor);
    if (!tensor->shape.rank)
        return tensor;
    int64_t size = static_size(&tensor->shape);
    if (position < 0 || (size >= 0 && position >= size))
        decline(program->context, DECLINE_SHAPE, "an operand has too few elements");
    if (tensor->op == OP_PACK)
        return tensor->inputs[position];
    if (tensor->op == OP_RANGE)
        return add(tensor->inputs[0],
                   multiply(integer_constant(program, tensor->dtype, position), tensor->inputs[1]));
    Node *element = NULL;
    if (tensor->op == OP_BROADCAST && !tensor->inputs[0]->shape.rank)
        element = tensor->inputs[0];
    else if (tensor->op == OP_BROADCAST && size > 0)
        element = draft_element(tensor, position);
    if (element)
        return element;
    Node *where = index_constant(program, position);
    if (size < 0)
        require(less(where, size_of(tensor)), "an operand has too few elements");
    return take(flatten(tensor), 0, where);
}

static bool is_all_constant(const Node *node)
{
    if (node->op == OP_BROADCAST)
        node = node->inputs[0];
    for (int i = 0; i < node->input_count && node->shape.rank; i++)
        if (!is_constant(node->inputs[i]))
            return false;
    return node->shape.rank || is_constant(node);
}

Node *unroll(Program *program, const Node *draft)
{
    int64_t size = static_size(&draft->shape);
    if (size < 0 || size > CONSTANT_TENSOR || (is_elementwise(draft->op) && !draft->shape.rank))
        return NULL;
    for (int i = 0; i < draft->input_count; i++) {
        const Node *input = draft->inputs[i];
        if (!is_listed(input) || static_size(&input->shape) < 0)
            return NULL;
        /* Floats are worth listing only as constants; a long range is better left a range. */
        bool is_cheap = is_view(draft->op) || dtype_in(input->dtype, BITS);
        if (size > SMALL_TENSOR ? input->op == OP_RANGE || !is_all_constant(input)
                                : !is_cheap && !is_all_constant(input))
            return NULL;
    }
    Node **scalars = NEW(program->context, Node *, size);
    for (int64_t position = 0; position < size; position++) {
        scalars[position] = draft_element(draft, position);
        bool is_work = is_elementwise(draft->op) && scalars[position] &&
                       !is_constant(scalars[position]) && size > SMALL_TENSOR;
        if (!scalars[position] || is_work)
            return NULL;
    }
    return pack(program, draft->dtype, draft->shape, scalars);
}

int known_integers(Node *tensor, int64_t *values)
{
    int64_t count = static_size(&tensor->shape);
    bool is_short = tensor->shape.rank <= 1 && count >= 0 && count <= SF_MAX_RANK;
    if (!is_short || !dtype_in(tensor->dtype, SIGNED) || (count && !is_listed(tensor)))
        return -1;
    for (int64_t i = 0; i < count; i++) {
        const Node *element = scalar_at(tensor, i);
        if (!is_constant(element))
            return -1;
        values[i] = element->number;
    }
    return (int)count;
}
