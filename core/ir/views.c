/* Views and gathers: tensors defined by where their elements lie in another. */
#include "ir/build.h"

static bool is_unit(const Node *extent)
{
    return is_filled_with(extent, 1);
}

static Node *build_view(Node draft, bool is_safe)
{
    Node *source = draft.inputs[0];
    Program *program = program_of(source);
    draft.dtype = source->dtype;
    check_size(program, &draft.shape);
    if (static_size(&draft.shape) == 0 || static_size(&source->shape) == 0)
        return zeros(program, source->dtype, draft.shape);
    if (source->op == OP_BROADCAST && !source->inputs[0]->shape.rank)
        return broadcast_to(source->inputs[0], draft.shape);
    Node *unrolled = unroll(program, &draft);
    return unrolled ? unrolled : intern(program, draft, is_safe ? PLACE_FREELY : PLACE_GUARDED);
}

Node *undefined(Program *program, Dtype dtype, Shape shape)
{
    if (!shape.rank)
        return integer_constant(program, dtype, 0);
    return intern(program, (Node){.op = OP_UNDEFINED, .dtype = dtype, .shape = shape},
                  PLACE_FREELY);
}

Node *zeros(Program *program, Dtype dtype, Shape shape)
{
    return broadcast_to(integer_constant(program, dtype, 0), shape);
}

Node *range(Node *start, Node *step, Node *count)
{
    if (is_constant(count) && count->number <= 1)
        return broadcast_to(start, SHAPE(count));
    return intern(program_of(start),
                  (Node){.op = OP_RANGE,
                         .dtype = start->dtype,
                         .shape = SHAPE(count),
                         .input_count = 2,
                         .inputs = (Node *[]){start, step}},
                  PLACE_FREELY);
}

Node *iota(Node *count, int axis, int rank)
{
    Shape shape = {0};
    for (int i = 0; i < rank; i++)
        shape_append(&shape, i == axis ? count : like(count, 1));
    Node *positions = range(like(count, 0), like(count, 1), count);
    if (positions->op != OP_RANGE || rank == 1)
        return reshape(positions, shape);
    /* Not unrolled, however short, so that kernels still see a stride in it. */
    return intern(
        program_of(count),
        (Node){
            .op = OP_RESHAPE, .dtype = I64, .shape = shape, .input_count = 1, .inputs = &positions},
        PLACE_FREELY);
}

/* Consumes the axes of `shape` from `*axis` on that make up `extent`. */
static bool consume_axes(const Shape *shape, int *axis, Node *extent)
{
    for (int first = *axis; size_between(program_of(extent), shape, first, *axis) != extent;)
        if ((*axis)++ == shape->rank)
            return false;
    return true;
}

bool only_splits(Program *program, const Shape *source, const Shape *shape)
{
    int axis = 0;
    for (int i = 0; i < source->rank; i++)
        if (!consume_axes(shape, &axis, size_between(program, source, i, i + 1)))
            return false;
    return is_unit(size_between(program, shape, axis, shape->rank));
}

/* Whether a slice takes whole, adjacent rows, which lie together in its source. */
static bool takes_rows(const Node *view)
{
    const Shape *source = &view->inputs[0]->shape;
    for (int axis = 0; axis < source->rank; axis++)
        if (!is_unit(view->inputs[1 + source->rank + axis]) ||
            (axis > 0 && (view->shape.extents[axis] != source->extents[axis] ||
                          !is_filled_with(view->inputs[1 + axis], 0))))
            return false;
    return true;
}

Node *reshape(Node *source, Shape shape)
{
    Program *program = program_of(source);
    if (same_shape(&source->shape, &shape))
        return source;
    check_size(program, &shape);
    Node *size = size_between(program, &shape, 0, shape.rank), *source_size = size_of(source);
    if (size != source_size && is_constant(size) && is_constant(source_size))
        decline(program->context, DECLINE_SHAPE, "a reshape changes the number of elements");
    if (!source->shape.rank)
        return broadcast_to(source, shape);
    if (source->op == OP_RESHAPE && source->inputs[0]->shape.rank)
        return reshape(source->inputs[0], shape);
    if (source->op == OP_SLICE && source->shape.rank > 1 && takes_rows(source) &&
        !only_splits(program, &source->shape, &shape)) {
        Node *row_size = size_between(program, &source->shape, 1, source->shape.rank);
        Node *start = multiply_extents(source->inputs[1], row_size);
        return reshape(slice_axis(flatten(source->inputs[0]), 0, start, source_size), shape);
    }
    return build_view((Node){.op = OP_RESHAPE, .shape = shape, .input_count = 1, .inputs = &source},
                      size == source_size);
}

Node *flatten(Node *source)
{
    return reshape(source, SHAPE(size_of(source)));
}

Node *conform(Node *source, Shape shape)
{
    if (source->shape.rank != shape.rank)
        decline(context_of(source), DECLINE_SHAPE, "ranks %d and %d differ", source->shape.rank,
                shape.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        Node *a = source->shape.extents[axis], *b = shape.extents[axis];
        if (a != b && is_constant(a) && is_constant(b))
            decline(context_of(source), DECLINE_SHAPE, "extents %lld and %lld differ",
                    (long long)a->number, (long long)b->number);
        require(equal(a, b), "shapes do not match");
    }
    return reshape(source, shape);
}

static int permuted_axis(const Node *view, int axis)
{
    return (int)(view->number >> 4 * axis & 15);
}

Node *transpose(Node *source, const int *permutation)
{
    bool is_chained = source->op == OP_TRANSPOSE, keeps_order = true;
    Node *base = is_chained ? source->inputs[0] : source;
    Node draft = {.op = OP_TRANSPOSE, .input_count = 1, .inputs = &base};
    for (int axis = 0, previous = -1; axis < source->shape.rank; axis++) {
        int from = is_chained ? permuted_axis(source, permutation[axis]) : permutation[axis];
        shape_append(&draft.shape, base->shape.extents[from]);
        draft.number |= (int64_t)from << 4 * axis;
        if (!is_unit(base->shape.extents[from])) {
            keeps_order &= from > previous;
            previous = from;
        }
    }
    return keeps_order ? reshape(base, draft.shape) : build_view(draft, true);
}

Node *transposed(Node *matrices)
{
    int rank = matrices->shape.rank, permutation[SF_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        permutation[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return transpose(matrices, permutation);
}

Node *broadcast_to(Node *source, Shape shape)
{
    Program *program = program_of(source);
    if (same_shape(&source->shape, &shape))
        return source;
    if (source->shape.rank > shape.rank)
        decline(program->context, DECLINE_SHAPE, "a broadcast lowers the rank");
    if (source->op == OP_BROADCAST)
        source = source->inputs[0];
    if (static_size(&shape) == 0)
        source = like(source, 0);
    if (static_size(&source->shape) == 1)
        source = reshape(source, SCALAR_SHAPE);
    bool is_safe = true;
    if (source->shape.rank) {
        Shape aligned = {0};
        while (aligned.rank < shape.rank - source->shape.rank)
            shape_append(&aligned, index_constant(program, 1));
        shape_extend(&aligned, &source->shape, 0, source->shape.rank);
        source = reshape(source, aligned);
        for (int axis = 0; axis < shape.rank; axis++)
            is_safe &=
                aligned.extents[axis] == shape.extents[axis] || is_unit(aligned.extents[axis]);
    }
    if (same_shape(&source->shape, &shape))
        return source;
    return intern(program,
                  (Node){.op = OP_BROADCAST,
                         .dtype = source->dtype,
                         .shape = shape,
                         .input_count = 1,
                         .inputs = &source},
                  is_safe ? PLACE_FREELY : PLACE_GUARDED);
}

Box whole_box(const Node *tensor)
{
    Box box = {.shape = tensor->shape};
    for (int axis = 0; axis < box.shape.rank; axis++) {
        box.starts[axis] = index_constant(program_of(tensor), 0);
        box.steps[axis] = index_constant(program_of(tensor), 1);
    }
    return box;
}

static bool covers_axis(const Box *box, const Shape *shape, int axis)
{
    return box->shape.extents[axis] == shape->extents[axis] &&
           is_filled_with(box->starts[axis], 0) && is_unit(box->steps[axis]);
}

bool is_box_inside(const Box *box, const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        if (covers_axis(box, shape, axis))
            continue;
        Node *first = box->starts[axis], *count = box->shape.extents[axis];
        Node *last = add(first, multiply(subtract(count, like(count, 1)), box->steps[axis]));
        Node *is_inside = both(less_equal(like(first, 0), minimum(first, last)),
                               less(maximum(first, last), shape->extents[axis]));
        if (!is_filled_with(is_inside, 1))
            return false;
    }
    return true;
}

Node *slice(Node *source, const Box *box)
{
    int rank = source->shape.rank;
    bool is_whole = true, is_chained = source->op == OP_SLICE;
    Node *inputs[1 + 2 * SF_MAX_RANK] = {is_chained ? source->inputs[0] : source};
    Box joined = *box;
    for (int axis = 0; axis < rank; axis++) {
        is_whole &= covers_axis(box, &source->shape, axis);
        if (is_chained) {
            Node *step = source->inputs[1 + rank + axis];
            joined.starts[axis] = add(source->inputs[1 + axis], multiply(box->starts[axis], step));
            joined.steps[axis] = multiply(box->steps[axis], step);
        }
        inputs[1 + axis] = joined.starts[axis];
        inputs[1 + rank + axis] = joined.steps[axis];
    }
    if (is_whole)
        return source;
    if (source->op == OP_RANGE && dtype_in(source->dtype, INTEGERS)) {
        Node *step = source->inputs[1];
        return range(add(source->inputs[0], multiply(cast(box->starts[0], step->dtype), step)),
                     multiply(cast(box->steps[0], step->dtype), step), box->shape.extents[0]);
    }
    return build_view(
        (Node){.op = OP_SLICE, .shape = box->shape, .input_count = 1 + 2 * rank, .inputs = inputs},
        is_box_inside(&joined, &inputs[0]->shape));
}

Node *slice_axis(Node *source, int axis, Node *start, Node *count)
{
    Box box = whole_box(source);
    box.starts[axis] = start;
    box.shape.extents[axis] = count;
    return slice(source, &box);
}

Node *take(Node *source, int axis, Node *position)
{
    Shape shape = {0};
    shape_extend(&shape, &source->shape, 0, axis);
    shape_extend(&shape, &source->shape, axis + 1, source->shape.rank);
    return reshape(slice_axis(source, axis, position, like(position, 1)), shape);
}

Node *expand(Node *source, int axis)
{
    Shape shape = {0};
    shape_extend(&shape, &source->shape, 0, axis);
    shape_append(&shape, index_constant(program_of(source), 1));
    shape_extend(&shape, &source->shape, axis, source->shape.rank);
    return reshape(source, shape);
}

Node *gather(Node *source, Node *const *positions, Shape shape)
{
    if (!source->shape.rank)
        return broadcast_to(source, shape);
    Node *inputs[1 + SF_MAX_RANK] = {source};
    for (int axis = 0; axis < source->shape.rank; axis++)
        inputs[1 + axis] = broadcast_to(as_index(positions[axis]), shape);
    return build_view((Node){.op = OP_GATHER,
                             .shape = shape,
                             .input_count = 1 + source->shape.rank,
                             .inputs = inputs},
                      false);
}

Node *linear_position(Program *program, const Shape *shape, Node *const *index)
{
    Node *position = index_constant(program, 0);
    for (int axis = 0; axis < shape->rank; axis++)
        position = add(position,
                       multiply(index[axis], size_between(program, shape, axis + 1, shape->rank)));
    return position;
}

static void split_source_index(const Node *view, Node *const *index, Node **source_index)
{
    const Node *source = view->inputs[0];
    Program *program = program_of(source);
    for (int i = 0, end = 0; i < source->shape.rank; i++) {
        int first = end;
        consume_axes(&view->shape, &end, size_between(program, &source->shape, i, i + 1));
        Shape run = {0};
        shape_extend(&run, &view->shape, first, end);
        source_index[i] = linear_position(program, &run, index + first);
    }
}

void view_source_index(const Node *view, Node *const *index, Node **source_index)
{
    const Shape *source = &view->inputs[0]->shape;
    if (view->op == OP_RESHAPE) {
        split_source_index(view, index, source_index);
        return;
    }
    for (int axis = 0; axis < source->rank; axis++) {
        Node *extent = source->extents[axis];
        if (view->op == OP_TRANSPOSE)
            source_index[permuted_axis(view, axis)] = index[axis];
        else if (view->op == OP_SLICE)
            source_index[axis] = add(view->inputs[1 + axis],
                                     multiply(index[axis], view->inputs[1 + source->rank + axis]));
        else if (extent == view->shape.extents[axis])
            source_index[axis] = index[axis];
        else
            source_index[axis] =
                multiply(index[axis], cast(not_equal(extent, like(extent, 1)), I64));
    }
}
