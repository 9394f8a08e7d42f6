/* Moves the positions within each block of an image to the batch, and back: how TensorFlow dilates
 * the convolutions and pools that its kernels cannot. */
#include "frontend/tf_op.h"

/* `order` brings the block axes of [batch, cells, block, cells, block, ..., rest] to the front. */
typedef struct {
    Shape block;
    int order[SF_MAX_RANK];
    Node *margins;
} Blocks;

static Blocks read_blocks(const TfOp *tf_op, const Node *x)
{
    Blocks blocks = {.block = integers_input(tf_op, 1)};
    int count = blocks.block.rank;
    if (count == 0 || count >= x->shape.rank || 2 * count + 2 > SF_MAX_RANK)
        decline(tf_op->context, DECLINE_SHAPE, "%d block axes in rank %d", count, x->shape.rank);
    for (int axis = 0; axis < count; axis++) {
        if (constant_of(blocks.block.extents[axis]) < 1)
            decline(tf_op->context, DECLINE_SHAPE, "a block is empty");
        blocks.order[axis] = 2 + 2 * axis;
        blocks.order[count + 1 + axis] = 1 + 2 * axis;
    }
    blocks.order[2 * count + 1] = 2 * count + 1;
    blocks.margins = conform(input(tf_op, 2), SHAPE(index_constant(tf_op->program, count),
                                                    index_constant(tf_op->program, 2)));
    return blocks;
}

static Node *margin(const Blocks *blocks, int axis, int side)
{
    return checked_extent(as_index(scalar_at(blocks->margins, 2 * (axis - 1) + side)));
}

static Node *divide_evenly(Node *extent, Node *divisor)
{
    Node *quotient = divide_extents(extent, divisor);
    require(equal(multiply_extents(quotient, divisor), extent),
            "A dimension is not divisible by its block");
    return quotient;
}

/* `cells` has the batch of the whole images, and the extents of one block's share. */
static Shape split_into_blocks(Program *program, const Shape *cells, const Shape *block)
{
    Shape split = SHAPE(cells->extents[0]);
    for (int axis = 0; axis < block->rank; axis++) {
        shape_append(&split, cells->extents[axis + 1]);
        shape_append(&split, block->extents[axis]);
    }
    shape_append(&split, size_between(program, cells, block->rank + 1, cells->rank));
    return split;
}

static void lower_space_to_batch(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Blocks blocks = read_blocks(tf_op, x);
    Shape padded = x->shape, cells = x->shape;
    Box box = whole_box(x);
    for (int axis = 1; axis <= blocks.block.rank; axis++) {
        box.starts[axis] = margin(&blocks, axis, 0);
        padded.extents[axis] = checked_extent(
            add(x->shape.extents[axis], add(box.starts[axis], margin(&blocks, axis, 1))));
        cells.extents[axis] = divide_evenly(padded.extents[axis], blocks.block.extents[axis - 1]);
    }
    require_countable(&padded);
    x = update_box(zeros(tf_op->program, x->dtype, padded), x, &box, OP_NONE);
    x = transpose(reshape(x, split_into_blocks(tf_op->program, &cells, &blocks.block)),
                  blocks.order);
    cells.extents[0] = size_between(tf_op->program, &x->shape, 0, blocks.block.rank + 1);
    output(tf_op, 0, reshape(x, cells));
}

static void lower_batch_to_space(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    Blocks blocks = read_blocks(tf_op, x);
    Shape cells = x->shape;
    cells.extents[0] = divide_evenly(
        cells.extents[0], size_between(tf_op->program, &blocks.block, 0, blocks.block.rank));
    Shape split = split_into_blocks(tf_op->program, &cells, &blocks.block), stacked = split,
          whole = cells;
    int inverse[SF_MAX_RANK];
    for (int axis = 0; axis < split.rank; axis++) {
        stacked.extents[axis] = split.extents[blocks.order[axis]];
        inverse[blocks.order[axis]] = axis;
    }
    for (int axis = 1; axis <= blocks.block.rank; axis++)
        whole.extents[axis] = multiply_extents(cells.extents[axis], blocks.block.extents[axis - 1]);
    x = reshape(transpose(reshape(x, stacked), inverse), whole);
    for (int axis = 1; axis <= blocks.block.rank; axis++) {
        Node *start = margin(&blocks, axis, 0), *cropped = add(start, margin(&blocks, axis, 1));
        x = slice_axis(x, axis, start, checked_extent(subtract(whole.extents[axis], cropped)));
    }
    output(tf_op, 0, x);
}

const Rule space_to_batch_rules[] = {
    {"BatchToSpaceND", lower_batch_to_space},
    {"SpaceToBatchND", lower_space_to_batch},
    {0},
};
