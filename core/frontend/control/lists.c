/* TensorList ops, on the columns of value.h. */
#include "frontend/tf_op.h"

static Value *list_input(const TfOp *tf_op, int index)
{
    return input_of_kind(tf_op, index, VALUE_LIST);
}

static Shape declared_input(const TfOp *tf_op, int index)
{
    return input(tf_op, index)->shape.rank ? integers_input(tf_op, index) : (Shape){.rank = -1};
}

static Value *list_new(Node *length, Shape declared)
{
    return value_new(context_of(length), (Value){.kind = VALUE_LIST,
                                                 .node = length,
                                                 .has_unset = !is_filled_with(length, 0),
                                                 .declared = declared});
}

static bool is_known(Program *program, const Node *extent)
{
    return !is_filled_with(extent, -1) && is_visible(extent, program->current);
}

/* An element must have the rank and the extents that were declared, as far as any were. */
static void require_declared(Program *program, const Value *element, Shape declared)
{
    if (!element || element->kind != VALUE_TENSOR || declared.rank < 0)
        return;
    expect_rank(element->node, declared.rank);
    for (int axis = 0; axis < declared.rank; axis++) {
        Node *wanted = declared.extents[axis], *extent = element->node->shape.extents[axis];
        if (wanted != extent && is_known(program, wanted) && is_visible(extent, program->current))
            require(either(equal(wanted, like(wanted, -1)), equal(wanted, extent)),
                    "An element does not have its list's shape");
    }
}

static Value *list_of_rows(Node *rows, Shape declared)
{
    Program *program = program_of(rows);
    if (!rows->shape.rank)
        decline(program->context, DECLINE_SHAPE, "a scalar has no rows");
    Value *list = list_new(rows->shape.extents[0], declared);
    Shape shape = {0};
    shape_extend(&shape, &rows->shape, 1, rows->shape.rank);
    list->element = tensor_value(undefined(program, rows->dtype, shape));
    require_declared(program, list->element, declared);
    list_push(program->context, &list->parts, column_new(COLUMN_ROWS, rows));
    return list;
}

/* The elements' shape as the list and the op's operand declare it, if that is all of it. */
static bool find_declared_shape(const TfOp *tf_op, const Value *list, int operand, Shape *shape)
{
    Shape given = declared_input(tf_op, operand);
    *shape = list->declared.rank < 0 ? given : list->declared;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!is_known(tf_op->program, shape->extents[axis]) && given.rank == shape->rank)
            shape->extents[axis] = given.extents[axis];
        if (!is_known(tf_op->program, shape->extents[axis]))
            return false;
    }
    return shape->rank >= 0;
}

/* A list that nothing was written to reads as zeros of its declared shape. */
static Value *readable_list(const TfOp *tf_op, int shape_operand)
{
    Value *list = list_input(tf_op, 0);
    Shape element, shape = SHAPE(list->node);
    if (list->element)
        return list;
    if (!find_declared_shape(tf_op, list, shape_operand, &element))
        decline(tf_op->context, DECLINE_VALUE, "an unwritten list of unknown shape is read");
    for (int axis = 0; axis < element.rank; axis++)
        shape_append(&shape, checked_extent(element.extents[axis]));
    Dtype dtype = dtype_attribute(tf_op, "element_dtype", DTYPE_COUNT);
    return list_of_rows(zeros(tf_op->program, dtype, shape), list->declared);
}

static Node *list_rows(const Value *list)
{
    if (list->element->kind != VALUE_TENSOR)
        decline(context_of(list->node), DECLINE_VALUE, "a list of lists or optionals is stacked");
    return column_stack(list->parts.items[0], list->node);
}

/* The same, for an op that declares the elements' shape once more. */
static Node *declared_rows(const TfOp *tf_op, const Value *list, int shape_operand)
{
    Node *rows = list_rows(list);
    list_of_rows(rows, declared_input(tf_op, shape_operand));
    return rows;
}

static Value *read_element(const Value *list, Node *position)
{
    Context *context = context_of(position);
    Node **leaves = NEW(context, Node *, list->parts.count);
    FOR_EACH (Value, column, list->parts)
        leaves[column_index] = column_read(column, position);
    return with_leaves(context, list->element, &leaves);
}

/* The list, with columns for elements like `item`, which `leaves` receives. */
static Value *writable_list(const Value *list, Value *item, List *leaves)
{
    Program *program = program_of(list->node);
    Value *writable = value_new(program->context, *list);
    if (list->element)
        item = widen(program, item, list->element);
    if (list->element && !same_structure(item, list->element))
        decline(program->context, DECLINE_CHANGING_STRUCTURE,
                "a list's elements differ in structure");
    collect_leaves(program->context, item, leaves);
    writable->element = item;
    for (int i = list->parts.count; i < leaves->count; i++)
        list_push(program->context, &writable->parts,
                  blank_column(program, column_new(COLUMN_SAME, leaves->items[i]), list->node,
                               list->has_unset));
    return writable;
}

static Value *write_element(const Value *list, Node *position, Value *item)
{
    List leaves = {0};
    require_declared(program_of(position), item, list->declared);
    Value *written = writable_list(list, item, &leaves);
    FOR_EACH (Value, column, written->parts)
        written->parts.items[column_index] =
            column_write(column, list->node, position, leaves.items[column_index]);
    return written;
}

static Value *resized_list(Value *list, Node *length)
{
    if (length == list->node)
        return list;
    Value *resized = value_new(context_of(length), *list);
    resized->node = length;
    resized->has_unset = true;
    FOR_EACH (Value, column, list->parts)
        resized->parts.items[column_index] = column_resize(column, list->node, length);
    return resized;
}

static Node *length_input(const TfOp *tf_op, int index)
{
    return checked_extent(as_index(scalar_input(tf_op, index)));
}

static void lower_empty(TfOp *tf_op)
{
    Value *list = list_new(index_constant(tf_op->program, 0), declared_input(tf_op, 0));
    list->capacity = as_index(scalar_input(tf_op, 1));
    output_value(tf_op, 0, list);
}

static void lower_reserve(TfOp *tf_op)
{
    output_value(tf_op, 0, list_new(length_input(tf_op, 1), declared_input(tf_op, 0)));
}

static void lower_from_tensor(TfOp *tf_op)
{
    output_value(tf_op, 0, list_of_rows(input(tf_op, 0), declared_input(tf_op, 1)));
}

static void lower_resize(TfOp *tf_op)
{
    output_value(tf_op, 0, resized_list(list_input(tf_op, 0), length_input(tf_op, 1)));
}

static void lower_length(TfOp *tf_op)
{
    Node *length = list_input(tf_op, 0)->node;
    length->is_extent = true;
    output(tf_op, 0, cast(length, I32));
}

static void lower_element_shape(TfOp *tf_op)
{
    Shape shape = list_input(tf_op, 0)->declared;
    Dtype dtype = dtype_attribute(tf_op, "shape_type", I32);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!is_known(tf_op->program, shape.extents[axis]))
            shape.extents[axis] = index_constant(tf_op->program, -1);
    output(tf_op, 0,
           shape.rank < 0 ? integer_constant(tf_op->program, dtype, -1)
                          : shape_tensor(tf_op->program, &shape, dtype));
}

static void lower_push(TfOp *tf_op)
{
    const Value *list = list_input(tf_op, 0);
    Node *capacity = list->capacity;
    if (capacity && !is_filled_with(capacity, -1)) {
        if (!is_visible(capacity, tf_op->program->current))
            decline(tf_op->context, DECLINE_VALUE, "a list's capacity is set inside a branch");
        require(either(equal(capacity, like(capacity, -1)), less(list->node, capacity)),
                "Tried to push item into a full list");
    }
    Value *pushed = write_element(list, list->node, input_value(tf_op, 1));
    pushed->node = add(list->node, like(list->node, 1));
    output_value(tf_op, 0, pushed);
}

static void lower_pop(TfOp *tf_op)
{
    Value *list = value_new(tf_op->context, *readable_list(tf_op, 1));
    Node *zero = like(list->node, 0);
    require(less(zero, list->node), "Trying to pop from an empty list.");
    list->node = subtract(list->node, like(zero, 1));
    output_value(tf_op, 0, list);
    output_value(tf_op, 1, read_element(list, list->node));
}

static void lower_get(TfOp *tf_op)
{
    const Value *list = readable_list(tf_op, 2);
    Node *position = as_index(scalar_input(tf_op, 1));
    require_within(position, list->node, "list index");
    output_value(tf_op, 0, read_element(list, position));
}

static void lower_set(TfOp *tf_op)
{
    Value *list = list_input(tf_op, 0);
    Node *position = as_index(scalar_input(tf_op, 1));
    if (int_attribute(tf_op, "resize_if_index_out_of_bounds", false))
        list = resized_list(list, maximum(list->node, add(position, like(position, 1))));
    require_within(position, list->node, "list index");
    bool always_fails = position == list->node || is_filled_with(list->node, 0);
    output_value(tf_op, 0,
                 always_fails ? list : write_element(list, position, input_value(tf_op, 2)));
}

static void lower_stack(TfOp *tf_op)
{
    Value *list = value_new(tf_op->context, *readable_list(tf_op, 1));
    Node *expected = index_constant(tf_op->program, int_attribute(tf_op, "num_elements", -1));
    Shape declared;
    if (!find_declared_shape(tf_op, list, 1, &declared))
        require(less(like(expected, 0), list->node),
                "Tried to stack elements of an empty list with non-fully-defined element_shape");
    if (expected->number >= 0) {
        require(equal(list->node, expected), "a list has another length");
        list->node = expected;
    }
    output(tf_op, 0, declared_rows(tf_op, list, 1));
}

static void lower_gather(TfOp *tf_op)
{
    Node *indices = input(tf_op, 1);
    expect_rank(indices, 1);
    output(tf_op, 0, gather_axis(declared_rows(tf_op, readable_list(tf_op, 2), 2), indices, 0, 0));
}

/* Rows written to the given places of a list, which grows to hold them. */
static Value *scatter_into(Value *list, Node *rows, Node *indices)
{
    expect_rank(indices, 1);
    Node *highest = as_index(reduce_all(OP_MAXIMUM, indices));
    Node *length = maximum(list->node, add(maximum(highest, like(highest, -1)), like(highest, 1)));
    list = resized_list(widen(program_of(rows), list, list_of_rows(rows, list->declared)), length);
    return list_of_rows(scatter_rows(list_rows(list), indices, rows, OP_NONE), list->declared);
}

static void lower_scatter(TfOp *tf_op)
{
    Node *zero = index_constant(tf_op->program, 0);
    Node *length = tf_op->variant ? maximum(as_index(scalar_input(tf_op, 3)), zero) : zero;
    if (tf_op->variant) {
        Node *count = as_index(scalar_input(tf_op, 3));
        require(either(equal(count, like(count, -1)), less(as_index(input(tf_op, 1)), count)),
                "TensorListScatter: an index is past the end of the list");
    }
    Value *list = list_new(length, declared_input(tf_op, 2));
    output_value(tf_op, 0, scatter_into(list, input(tf_op, 0), input(tf_op, 1)));
}

static void lower_scatter_into_existing(TfOp *tf_op)
{
    output_value(tf_op, 0, scatter_into(list_input(tf_op, 0), input(tf_op, 1), input(tf_op, 2)));
}

Value *zeros_of_variant(Program *program, Value *value)
{
    bool holds_tensors = value->element && value->element->kind == VALUE_TENSOR;
    List leaves = {0};
    collect_leaves(program->context, value, &leaves);
    /* Integer leaves are lengths and offsets, except for the elements of a plain list. */
    FOR_EACH (Node, leaf, leaves)
        if (dtype_in(leaf->dtype, FLOATS) || (holds_tensors && leaf_index == 1))
            leaves.items[leaf_index] = zeros(program, leaf->dtype, leaf->shape);
    Node **cursor = (Node **)leaves.items;
    return with_leaves(program->context, value, &cursor);
}

static Value *add_lists(Program *program, Value *a, Value *b)
{
    require(equal(a->node, b->node), "added lists differ in length");
    if (!a->element || !b->element)
        return a->element ? a : b;
    Value *sum = value_new(program->context, *a);
    if (!same_structure(a->element, b->element))
        decline(program->context, DECLINE_CHANGING_STRUCTURE, "added lists differ in structure");
    FOR_EACH (Value, column, a->parts) {
        Value *other = b->parts.items[column_index];
        if (column->kind == COLUMN_RAGGED || other->kind == COLUMN_RAGGED)
            decline(program->context, DECLINE_VALUE, "lists of tensors of varying shape are added");
        if (!dtype_in(column->node->dtype, FLOATS) && a->element->kind != VALUE_TENSOR)
            continue;
        Node *rows = column_stack(column, a->node);
        sum->parts.items[column_index] =
            column_new(COLUMN_ROWS, add(rows, conform(column_stack(other, b->node), rows->shape)));
    }
    return sum;
}

Value *add_variants(Program *program, Value *a, Value *b)
{
    if (a->kind == VALUE_TENSOR && b->kind == VALUE_TENSOR)
        return tensor_value(add(a->node, conform(b->node, a->node->shape)));
    if (a->kind == VALUE_LIST && b->kind == VALUE_LIST)
        return add_lists(program, a, b);
    bool have_parts =
        a->kind == VALUE_OPTIONAL || a->kind == VALUE_CONTENTS || a->kind == VALUE_COMPLEX;
    if (!have_parts || a->kind != b->kind || a->label != b->label ||
        a->parts.count != b->parts.count)
        decline(program->context, DECLINE_VALUE, "values of different kinds are added");
    if (a->kind == VALUE_OPTIONAL)
        require(equal(a->node, b->node),
                "Cannot add optionals because one has a value and the other doesn't.");
    Value *sum = value_new(program->context, *a);
    FOR_EACH (Value, part, a->parts)
        sum->parts.items[part_index] = add_variants(program, part, b->parts.items[part_index]);
    return sum;
}

const Rule list_rules[] = {
    {"EmptyTensorList", lower_empty},
    {"TensorListReserve", lower_reserve},
    {"TensorListFromTensor", lower_from_tensor},
    {"TensorListResize", lower_resize},
    {"TensorListLength", lower_length},
    {"TensorListElementShape", lower_element_shape},
    {"TensorListPushBack", lower_push},
    {"TensorListPopBack", lower_pop},
    {"TensorListGetItem", lower_get},
    {"TensorListSetItem", lower_set},
    {"TensorListStack", lower_stack},
    {"TensorListGather", lower_gather},
    {"TensorListScatter", lower_scatter, false},
    {"TensorListScatterV2", lower_scatter, true},
    {"TensorListScatterIntoExistingList", lower_scatter_into_existing},
    {0},
};
