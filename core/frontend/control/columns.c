/* How a list stores one leaf of its elements: once, as rows, or ragged. A column takes the first of
 * these forms that holds what is written to it, so a loop's invariant is never stacked. */
#include "frontend/value.h"

enum { UNSET_OFFSET = -1 };

Value *column_new(ValueKind kind, Node *node)
{
    return value_new(context_of(node), (Value){.kind = kind, .node = node});
}

static Shape element_shape(const Value *column)
{
    Shape shape = {0};
    shape_extend(&shape, &column->node->shape, column->kind == COLUMN_ROWS,
                 column->node->shape.rank);
    return shape;
}

static Shape rows_shape(Node *length, const Shape *element)
{
    Shape shape = SHAPE(length);
    shape_extend(&shape, element, 0, element->rank);
    return shape;
}

static Value *as_rows(Value *column, Node *length)
{
    if (column->kind != COLUMN_SAME)
        return column;
    return column_new(COLUMN_ROWS,
                      broadcast_to(column->node, rows_shape(length, &column->node->shape)));
}

static Value *as_ragged(Value *column, Node *length)
{
    if (column->kind == COLUMN_RAGGED)
        return column;
    Program *program = program_of(length);
    Shape shape = element_shape(column);
    Node *step = column->kind == COLUMN_ROWS ? size_between(program, &shape, 0, shape.rank)
                                             : like(length, 0);
    Value *ragged = column_new(COLUMN_RAGGED, flatten(column->node));
    list_push(program->context, &ragged->parts,
              column_new(COLUMN_ROWS, range(like(length, 0), step, length)));
    for (int axis = 0; axis < shape.rank; axis++)
        list_push(program->context, &ragged->parts, column_new(COLUMN_SAME, shape.extents[axis]));
    return ragged;
}

Value *blank_column(Program *program, const Value *model, Node *length, bool has_unset)
{
    Dtype dtype = model->node->dtype;
    if (model->kind == COLUMN_SAME && !has_unset && is_visible(model->node, program->current))
        return column_new(COLUMN_SAME, model->node);
    if (model->kind != COLUMN_RAGGED) {
        Shape element = element_shape(model);
        element = visible_shape(program, &element);
        return column_new(COLUMN_ROWS, (has_unset ? zeros : undefined)(
                                           program, dtype, rows_shape(length, &element)));
    }
    Value *ragged = column_new(COLUMN_RAGGED, undefined(program, dtype, SHAPE(like(length, 0))));
    FOR_EACH (Value, part, model->parts)
        list_push(program->context, &ragged->parts,
                  part_index ? blank_column(program, part, length, false)
                             : column_new(COLUMN_ROWS,
                                          broadcast_to(like(length, UNSET_OFFSET), SHAPE(length))));
    return ragged;
}

Value *widen_column(Value *column, const Value *other, Node *length)
{
    if (other->kind != COLUMN_RAGGED)
        return other->kind == COLUMN_ROWS ? as_rows(column, length) : column;
    Value *ragged = value_new(context_of(length), *as_ragged(column, length));
    FOR_EACH (Value, part, other->parts)
        ragged->parts.items[part_index] =
            widen_column(ragged->parts.items[part_index], part, length);
    return ragged;
}

Node *column_read(const Value *column, Node *position)
{
    if (column->kind != COLUMN_RAGGED)
        return column->kind == COLUMN_SAME ? column->node : take(column->node, 0, position);
    Node *offset = column_read(column->parts.items[0], position);
    require(not_equal(offset, like(offset, UNSET_OFFSET)),
            "Trying to read an uninitialized tensor but element_shape is not fully defined");
    Shape shape = {0};
    for (int i = 1; i < column->parts.count; i++)
        shape_append(&shape, column_read(column->parts.items[i], position));
    Node *size = size_between(program_of(position), &shape, 0, shape.rank);
    return reshape(slice_axis(column->node, 0, offset, size), shape);
}

static Value *write_ragged(Value *ragged, Node *length, Node *position, Node *item)
{
    Node *end = ragged->node->shape.extents[0];
    Value *written = value_new(context_of(item), *ragged);
    written->node = write_rows(resize(ragged->node, add(end, size_of(item))), end, flatten(item));
    FOR_EACH (Value, part, ragged->parts)
        written->parts.items[part_index] = column_write(
            part, length, position, part_index ? item->shape.extents[part_index - 1] : end);
    return written;
}

Value *column_write(Value *column, Node *length, Node *position, Node *item)
{
    if (is_filled_with(length, 0) || (column->kind == COLUMN_SAME && column->node == item))
        return column_new(COLUMN_SAME, item);
    Shape shape = element_shape(column);
    if (column->kind == COLUMN_RAGGED || !same_shape(&shape, &item->shape))
        return write_ragged(as_ragged(column, length), length, position, item);
    Node *rows = as_rows(column, length)->node;
    if (position == length && column->room != length)
        rows = resize(rows, add(length, like(length, 1)));
    return column_new(COLUMN_ROWS, write_rows(rows, position, expand(item, 0)));
}

static Value *resize_rows(Value *column, Node *length, Node *new_length, int filler)
{
    Node *rows = resize(as_rows(column, length)->node, new_length);
    Shape added = rows->shape;
    added.extents[0] = maximum(subtract(new_length, length), like(length, 0));
    return column_new(COLUMN_ROWS,
                      write_rows(rows, length, broadcast_to(like(rows, filler), added)));
}

Value *column_resize(Value *column, Node *length, Node *new_length)
{
    if (column->kind != COLUMN_RAGGED)
        return resize_rows(column, length, new_length, 0);
    Value *resized = value_new(context_of(length), *column);
    FOR_EACH (Value, part, column->parts)
        if (part_index == 0 || part->kind != COLUMN_SAME)
            resized->parts.items[part_index] =
                resize_rows(part, length, new_length, part_index ? 0 : UNSET_OFFSET);
    return resized;
}

static Node *stack_ragged(Value *ragged, Node *length)
{
    Program *program = program_of(length);
    Node *offsets = column_stack(ragged->parts.items[0], length);
    require(not_equal(offsets, like(offsets, UNSET_OFFSET)), "Tried to stack an unset element");
    Shape shape = SHAPE(length);
    for (int i = 1; i < ragged->parts.count; i++) {
        Node *extents = column_stack(ragged->parts.items[i], length);
        Node *extent = maximum(reduce_all(OP_MAXIMUM, extents), like(length, 0));
        require(equal(extents, extent), "Tried to stack elements of different shapes");
        shape_append(&shape, extent);
    }
    Node *size = size_between(program, &shape, 1, shape.rank);
    Node *positions = add(expand(offsets, 1), iota(size, 1, 2));
    return reshape(gather(ragged->node, &positions, SHAPE(length, size)), shape);
}

Node *column_stack(Value *column, Node *length)
{
    if (column->kind == COLUMN_RAGGED)
        return stack_ragged(column, length);
    return slice_axis(as_rows(column, length)->node, 0, like(length, 0), length);
}
