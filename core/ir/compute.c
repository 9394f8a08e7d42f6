/* Builds the nodes that always write memory: updates, reductions and calls of routines. */
#include "ir/build.h"

void check_same_dtype(const Node *a, const Node *b)
{
    if (a->dtype != b->dtype)
        decline(context_of(a), DECLINE_DTYPE, "%s meets %s", dtype_info[a->dtype].name,
                dtype_info[b->dtype].name);
}

static void check_combiner(Op combiner, const Node *operand)
{
    if (combiner != OP_NONE && !dtype_in(operand->dtype, op_info[combiner].dtypes))
        decline(context_of(operand), DECLINE_DTYPE, "%s has no %s form", op_info[combiner].name,
                dtype_info[operand->dtype].name);
}

Node *update_box(Node *base, Node *update, const Box *box, Op combiner)
{
    check_same_dtype(base, update);
    check_combiner(combiner, base);
    if (static_size(&box->shape) == 0 || static_size(&base->shape) == 0)
        return base;
    int rank = base->shape.rank;
    Node *inputs[2 + 2 * SF_MAX_RANK] = {base, broadcast_to(update, box->shape)};
    bool is_whole = same_shape(&box->shape, &base->shape);
    for (int axis = 0; axis < rank; axis++) {
        inputs[2 + axis] = box->starts[axis];
        inputs[2 + rank + axis] = box->steps[axis];
        is_whole &= is_filled_with(box->starts[axis], 0) && is_filled_with(box->steps[axis], 1);
    }
    if (is_whole)
        return combiner == OP_NONE ? inputs[1] : binary(combiner, base, inputs[1]);
    return intern(program_of(base),
                  (Node){.op = OP_UPDATE,
                         .combiner = combiner,
                         .dtype = base->dtype,
                         .shape = base->shape,
                         .input_count = 2 + 2 * rank,
                         .inputs = inputs},
                  is_box_inside(box, &base->shape) ? PLACE_FREELY : PLACE_GUARDED);
}

Node *write_rows(Node *base, Node *first, Node *rows)
{
    Box box = whole_box(rows);
    box.starts[0] = first;
    return update_box(base, rows, &box, OP_NONE);
}

Node *scatter(Node *base, Node *update, Node *const *positions, Op combiner)
{
    check_same_dtype(base, update);
    check_combiner(combiner, base);
    if (static_size(&update->shape) == 0 || static_size(&base->shape) == 0)
        return base;
    if (!base->shape.rank) {
        Node *first = index_constant(program_of(base), 0);
        return reshape(scatter(flatten(base), update, &first, combiner), SCALAR_SHAPE);
    }
    Node *inputs[2 + SF_MAX_RANK] = {base, update};
    for (int axis = 0; axis < base->shape.rank; axis++)
        inputs[2 + axis] = broadcast_to(as_index(positions[axis]), update->shape);
    return intern(program_of(base),
                  (Node){.op = OP_SCATTER,
                         .combiner = combiner,
                         .dtype = base->dtype,
                         .shape = base->shape,
                         .input_count = 2 + base->shape.rank,
                         .inputs = inputs},
                  PLACE_GUARDED);
}

Node *resize(Node *base, Node *leading_extent)
{
    Program *program = program_of(base);
    Shape shape = base->shape;
    shape.extents[0] = leading_extent;
    if (same_shape(&shape, &base->shape))
        return base;
    if (base->op == OP_UNDEFINED || static_size(&base->shape) == 0 || static_size(&shape) == 0)
        return undefined(program, base->dtype, shape);
    return intern(program,
                  (Node){.op = OP_RESIZE,
                         .dtype = base->dtype,
                         .shape = shape,
                         .input_count = 1,
                         .inputs = &base},
                  PLACE_FREELY);
}

/* Short vectors of integers, such as shapes, stay lists of scalars. */
static Node *concatenate_small(Node *const *pieces, int count, Shape shape)
{
    int64_t size = static_size(&shape);
    if (size < 0 || size > SMALL_TENSOR)
        return NULL;
    Node *scalars[SMALL_TENSOR];
    int filled = 0;
    for (int i = 0; i < count; i++)
        if (!is_listed(pieces[i]) && !dtype_in(pieces[i]->dtype, INTEGERS))
            return NULL;
    for (int i = 0; i < count; i++)
        for (int64_t position = 0; position < static_size(&pieces[i]->shape); position++)
            scalars[filled++] = scalar_at(pieces[i], position);
    return filled == size ? pack(program_of(pieces[0]), pieces[0]->dtype, shape, scalars) : NULL;
}

Node *concatenate(Node *const *pieces, int count, int axis)
{
    Node *first = pieces[0];
    Program *program = program_of(first);
    Node **conformed = NEW(program->context, Node *, count);
    Shape shape = first->shape;
    Node *total = index_constant(program, 0);
    for (int i = 0; i < count; i++) {
        check_same_dtype(first, pieces[i]);
        if (pieces[i]->shape.rank != shape.rank)
            decline(program->context, DECLINE_SHAPE, "concatenated tensors differ in rank");
        shape.extents[axis] = pieces[i]->shape.extents[axis];
        conformed[i] = conform(pieces[i], shape);
        total = add(total, shape.extents[axis]);
    }
    shape.extents[axis] = total;
    bool is_leading = is_filled_with(size_between(program, &shape, 0, axis), 1);
    Node *result = is_leading ? concatenate_small(conformed, count, shape) : NULL;
    if (result)
        return result;
    /* A tensor that grows from one iteration to the next is extended where it lies. */
    bool grows = axis == 0 && first->op == OP_PARAMETER && !is_constant(total);
    result = grows ? resize(first, total) : undefined(program, first->dtype, shape);
    Box box = whole_box(result);
    for (int i = 0; i < count; i++) {
        box.shape = conformed[i]->shape;
        if (i > 0 || !grows)
            result = update_box(result, conformed[i], &box, OP_NONE);
        box.starts[axis] = add(box.starts[axis], box.shape.extents[axis]);
    }
    return result;
}

static Node *reduce_small(Op combiner, Node *source)
{
    int64_t size = static_size(&source->shape);
    if (size < 0 || size > SMALL_TENSOR || !is_listed(source) || dtype_in(source->dtype, FLOATS))
        return NULL;
    Node *total = scalar_at(source, 0);
    for (int64_t position = 1; position < size; position++)
        total = binary(combiner, total, scalar_at(source, position));
    return total;
}

Node *reduce(Op combiner, Node *source, int axes)
{
    Program *program = program_of(source);
    check_combiner(combiner, source);
    Shape shape = source->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (is_filled_with(shape.extents[axis], 1))
            axes &= ~(1 << axis);
        if (axes >> axis & 1)
            shape.extents[axis] = index_constant(program, 1);
    }
    axes &= (1 << shape.rank) - 1;
    if (!axes)
        return source;
    Node *identity = identity_of(program, combiner, source->dtype);
    if (static_size(&source->shape) == 0 ||
        (source->op == OP_BROADCAST && source->inputs[0] == identity))
        return broadcast_to(identity, shape);
    Node *total = static_size(&shape) == 1 ? reduce_small(combiner, source) : NULL;
    if (total)
        return broadcast_to(total, shape);
    total = combiner == OP_ADD && axes == 1 ? summed_over_batch(source) : NULL;
    if (total)
        return total;
    if (source->dtype == BOOL) {
        total = reduce(combiner == OP_AND ? OP_MINIMUM : OP_MAXIMUM, cast(source, I32), axes);
        return less(like(total, 0), total);
    }
    return intern(program,
                  (Node){.op = OP_REDUCE,
                         .combiner = combiner,
                         .dtype = source->dtype,
                         .shape = shape,
                         .input_count = 1,
                         .inputs = &source,
                         .number = axes},
                  PLACE_FREELY);
}

Node *reduce_all(Op combiner, Node *source)
{
    return reshape(reduce(combiner, source, ~0), SCALAR_SHAPE);
}

int routine_flags(const Node *call)
{
#define AS_ROUTINE_FLAGS(name, function, flags) flags,
    static const int flags[] = {ROUTINES(AS_ROUTINE_FLAGS)};
    return flags[call->number];
}

Node *call_results(Routine routine, Node *const *inputs, int input_count, const ResultType *types,
                   int result_count)
{
    Node draft = {
        .op = OP_CALL, .input_count = input_count, .inputs = (Node **)inputs, .number = routine};
    /* The strided routines are dense arithmetic, whose operands are conformed one by one. */
    bool is_safe = routine_flags(&draft) & ROUTINE_STRIDED;
    Node *call = intern(program_of(inputs[0]), draft, is_safe ? PLACE_FREELY : PLACE_GUARDED);
    for (int i = call->results.count; i < result_count; i++)
        result_new(call, types[i].dtype, types[i].shape);
    return call;
}

Node *call_routine(Routine routine, Node *const *inputs, int input_count, Dtype dtype, Shape shape)
{
    if (static_size(&shape) == 0)
        return zeros(program_of(inputs[0]), dtype, shape);
    Node *call = call_results(routine, inputs, input_count, &(ResultType){dtype, shape}, 1);
    return reshape(call->results.items[0], shape);
}
