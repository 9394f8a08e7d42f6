/* The TensorList ops that treat a list's elements as pieces of one tensor's first axis. */
#include "frontend/ops/sparse/runs.h"

typedef struct {
    Node *rows, *lengths;
} Pieces;

static Node *starts_of(Node *lengths)
{
    return subtract(accumulate(OP_ADD, lengths, 0), lengths);
}

static Node *total_of(Node *lengths)
{
    return maximum(reduce_all(OP_ADD, lengths), like(lengths, 0));
}

static Pieces join_alike(Value *column, Node *count)
{
    Node *stack = column_stack(column, count);
    Shape shape = SHAPE(size_between(program_of(count), &stack->shape, 0, 2));
    shape_extend(&shape, &stack->shape, 2, stack->shape.rank);
    return (Pieces){reshape(stack, shape), broadcast_to(stack->shape.extents[1], SHAPE(count))};
}

static Pieces join_ragged(const Value *column, Node *count)
{
    Node *offsets = column_stack(column->parts.items[0], count), *zero = like(count, 0);
    require(less_equal(zero, offsets), "Tried to concatenate an unset element");
    Node *lengths = column_stack(column->parts.items[1], count), *total = total_of(lengths);
    Shape shape = SHAPE(total);
    for (int i = 2; i < column->parts.count; i++) {
        Node *extents = column_stack(column->parts.items[i], count);
        shape_append(&shape, take(extents, 0, zero));
        require(equal(extents, shape.extents[i - 1]),
                "Tried to concatenate elements of different shapes");
    }
    Node *size = size_between(program_of(count), &shape, 1, shape.rank);
    Runs runs = runs_of(lengths);
    Node *firsts = add(elements_at(offsets, runs.owners), multiply(runs.offsets, size));
    Node *positions = add(expand(firsts, 1), iota(size, 1, 2));
    return (Pieces){reshape(elements_at(column->node, positions), shape), lengths};
}

static void lower_concatenate(TfOp *tf_op)
{
    const Value *list = input_of_kind(tf_op, 0, VALUE_LIST);
    if (!list->element || list->element->kind != VALUE_TENSOR || !list->element->node->shape.rank)
        decline(tf_op->context, DECLINE_VALUE, "a list has no tensors with rows to concatenate");
    require(less(like(list->node, 0), list->node), "Tried to concatenate an empty list");
    Value *column = list->parts.items[0];
    Pieces pieces = (column->kind == COLUMN_RAGGED ? join_ragged(column, list->node)
                                                   : join_alike(column, list->node));
    Node *expected = input(tf_op, 2); /* the lengths that unset elements take */
    if (list->has_unset && static_size(&expected->shape) != 0)
        require(equal(conform(expected, pieces.lengths->shape), pieces.lengths),
                "an unset element differs in length from the others");
    output(tf_op, 0, pieces.rows);
    output(tf_op, 1, pieces.lengths);
}

static void lower_split(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *lengths = input(tf_op, 2);
    expect_rank(lengths, 1);
    if (!x->shape.rank)
        decline(tf_op->context, DECLINE_SHAPE, "a scalar has no rows");
    require_within(lengths, add(x->shape.extents[0], like(lengths, 1)), "lengths");
    require(equal(total_of(lengths), x->shape.extents[0]), "The lengths of a split must add up");
    Node *size = size_between(tf_op->program, &x->shape, 1, x->shape.rank);
    Value *column = column_new(COLUMN_RAGGED, flatten(x));
    list_push(tf_op->context, &column->parts,
              column_new(COLUMN_ROWS, multiply(starts_of(lengths), size)));
    list_push(tf_op->context, &column->parts, column_new(COLUMN_ROWS, lengths));
    for (int axis = 1; axis < x->shape.rank; axis++)
        list_push(tf_op->context, &column->parts, column_new(COLUMN_SAME, x->shape.extents[axis]));
    Shape declared = input(tf_op, 1)->shape.rank ? integers_input(tf_op, 1) : (Shape){.rank = -1};
    Value *list = value_new(tf_op->context, (Value){.kind = VALUE_LIST,
                                                    .node = size_of(lengths),
                                                    .element = tensor_value(x),
                                                    .declared = declared});
    list_push(tf_op->context, &list->parts, column);
    output_value(tf_op, 0, list);
}

const Rule list_piece_rules[] = {
    {"TensorListConcatV2", lower_concatenate},
    {"TensorListSplit", lower_split},
    {0},
};
