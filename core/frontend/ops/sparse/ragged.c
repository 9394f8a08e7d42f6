/* Ops on ragged tensors, which are values and the splits that divide them into rows. */
#include <string.h>

#include "frontend/ops/array/positions.h"
#include "frontend/ops/sparse/runs.h"

static Node *rows_in(const TfOp *tf_op, int index)
{
    Node *values = input(tf_op, index);
    if (!values->shape.rank)
        decline(tf_op->context, DECLINE_SHAPE, "a scalar has no rows");
    return values->shape.extents[0];
}

static Node *vector_input(const TfOp *tf_op, int index)
{
    expect_rank(input(tf_op, index), 1);
    return as_index(input(tf_op, index));
}

/* The kernels differ over splits that leave some of the `count` elements out. Those are replayed.
 */
static Node *splits_input(const TfOp *tf_op, int index, Node *count)
{
    Node *splits = vector_input(tf_op, index), *zero = like(count, 0);
    require(both(equal(reduce_all(OP_MINIMUM, splits), zero),
                 equal(reduce_all(OP_MAXIMUM, splits), count)),
            "Ragged splits must span their values");
    require_rising(splits, OP_LESS_EQUAL, "Ragged splits must be sorted");
    return splits;
}

/* Operands up to `levels` are splits, outermost first, and the next is the values. */
static Node *nested_splits(const TfOp *tf_op, int level, int levels)
{
    Node *count = level + 1 < levels ? size_of(all_but_last(vector_input(tf_op, level + 1)))
                                     : rows_in(tf_op, levels);
    return splits_input(tf_op, level, count);
}

static Node *lengths_of(Node *splits)
{
    return subtract(all_but_first(splits), all_but_last(splits));
}

static Node *longest(Node *splits)
{
    return maximum(reduce_all(OP_MAXIMUM, lengths_of(splits)), like(splits, 0));
}

/* Floats are left out: TensorFlow adds their steps up, and so rounds at each. */
static void lower_range(TfOp *tf_op)
{
    Node *operands[3];
    Shape rows = SHAPE(index_constant(tf_op->program, 1));
    for (int i = 0; i < 3; i++)
        rows = input(tf_op, i)->shape.rank ? vector_input(tf_op, i)->shape : rows;
    for (int i = 0; i < 3; i++) {
        if (!dtype_in(input(tf_op, i)->dtype, SIGNED))
            decline(tf_op->context, DECLINE_DTYPE, "a ragged range of floats");
        Node *x = as_index(input(tf_op, i)), *most = like(x, 1 << 30);
        require(both(less(x, most), less(unary(OP_NEGATE, most), x)), "a range may overflow");
        operands[i] = x->shape.rank ? conform(x, rows) : broadcast_to(x, rows);
    }
    Node *starts = operands[0], *steps = operands[2], *zero = like(steps, 0);
    require(not_equal(steps, zero), "Requires delta != 0");
    Node *beyond = subtract(steps, choose(less(steps, zero), like(zero, -1), like(zero, 1)));
    Node *span = add(subtract(operands[1], starts), beyond);
    Node *lengths = maximum(binary(OP_QUOTIENT, span, steps), zero);
    require(less(reduce_all(OP_ADD, lengths), like(zero, INT32_MAX)), "a range is too long");
    Runs runs = runs_of(lengths);
    Node *values = add(elements_at(starts, runs.owners),
                       multiply(runs.offsets, elements_at(steps, runs.owners)));
    output(tf_op, 0, cast(runs.splits, dtype_attribute(tf_op, "Tsplits", I64)));
    output(tf_op, 1, cast(values, input(tf_op, 0)->dtype));
}

static void lower_gather(TfOp *tf_op)
{
    int levels = tf_op->node->input_count - 2;
    Node *indices = as_index(input(tf_op, levels + 1)), *chosen = flatten(indices);
    Dtype dtype = input(tf_op, 0)->dtype;
    int outer = indices->shape.rank - 1;
    if (outer < 0 || levels < 1 || tf_op->node->output_count != outer + levels + 1)
        decline(tf_op->context, DECLINE_SHAPE, "a ragged gather drops an axis");
    for (int axis = 0; axis < outer; axis++) {
        Node *rows = size_between(tf_op->program, &indices->shape, 0, axis + 1);
        Node *length = indices->shape.extents[axis + 1];
        output(tf_op, axis, cast(range(like(rows, 0), length, add(rows, like(rows, 1))), dtype));
    }
    for (int level = 0; level < levels; level++) {
        Node *splits = nested_splits(tf_op, level, levels);
        require_within(chosen, size_of(all_but_last(splits)), "indices");
        Runs runs = runs_of(elements_at(lengths_of(splits), chosen));
        output(tf_op, outer + level, cast(runs.splits, dtype));
        chosen = add(elements_at(elements_at(splits, chosen), runs.owners), runs.offsets);
    }
    output(tf_op, outer + levels, gather_axis(input(tf_op, levels), chosen, 0, 0));
}

static void lower_to_sparse(TfOp *tf_op)
{
    int levels = tf_op->node->input_count - 1;
    if (levels < 1 || levels >= SF_MAX_RANK)
        decline(tf_op->context, DECLINE_SHAPE, "a ragged tensor has %d levels", levels);
    Node *values = input(tf_op, levels), *columns[SF_MAX_RANK];
    expect_rank(values, 1);
    Node *places = iota(size_of(values), 0, 1);
    Shape shape = {.rank = levels + 1};
    for (int level = levels - 1; level >= 0; level--) {
        Node *splits = nested_splits(tf_op, level, levels);
        Node *owners = search_vector(all_but_first(splits), places, true);
        columns[level + 1] = expand(subtract(places, elements_at(splits, owners)), 1);
        shape.extents[level + 1] = longest(splits);
        shape.extents[level] = size_of(all_but_last(splits));
        places = owners;
    }
    columns[0] = expand(places, 1);
    output(tf_op, 0, concatenate(columns, levels + 1, 1));
    output(tf_op, 1, values);
    output(tf_op, 2, shape_tensor(tf_op->program, &shape, I64));
}

/* The kinds of RaggedTensorToTensor's partitions, from operand 3 on. */
typedef struct {
    int first, count;          /* the operands that are levels */
    bool has_ids[SF_MAX_RANK]; /* a row for each element, and not splits */
} Levels;

static Levels read_levels(const TfOp *tf_op)
{
    static const char sized[] = "FIRST_DIM_SIZE,", ids[] = "VALUE_ROWIDS,",
                      splits[] = "ROW_SPLITS,";
    const char *text = string_attribute(tf_op, "row_partition_types", "");
    bool is_sized = strncmp(text, sized, strlen(sized)) == 0;
    Levels levels = {.first = 3 + is_sized};
    for (text += is_sized * strlen(sized); *text && levels.count + 1 < SF_MAX_RANK;
         levels.count++) {
        levels.has_ids[levels.count] = strncmp(text, ids, strlen(ids)) == 0;
        if (!levels.has_ids[levels.count] && strncmp(text, splits, strlen(splits)) != 0)
            break;
        text += strlen(levels.has_ids[levels.count] ? ids : splits);
    }
    if (*text || !levels.count || levels.has_ids[0] != is_sized)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "row_partition_types");
    return levels;
}

/* The splits of a level that has this many rows. Its elements are the next level's rows. */
static Node *level_splits(const TfOp *tf_op, const Levels *levels, int level, Node *rows,
                          Node *elements)
{
    Shape shape = SHAPE(add(rows, like(rows, 1)));
    if (!levels->has_ids[level])
        return conform(splits_input(tf_op, levels->first + level, elements), shape);
    Node *ids = conform(vector_input(tf_op, levels->first + level), SHAPE(elements));
    require_within(ids, rows, "value_rowids");
    require_rising(ids, OP_LESS_EQUAL, "value_rowids must be sorted");
    return search_vector(ids, iota(shape.extents[0], 0, 1), false);
}

/* How many rows a level has. Past the last level, they are the values. */
static Node *level_rows(const TfOp *tf_op, const Levels *levels, int level)
{
    if (level == levels->count)
        return rows_in(tf_op, 1);
    if (!levels->has_ids[level])
        return size_of(all_but_last(vector_input(tf_op, levels->first + level)));
    if (!level)
        return checked_extent(as_index(scalar_input(tf_op, 3)));
    Node *outer = vector_input(tf_op, levels->first + level - 1);
    return levels->has_ids[level - 1] ? size_of(outer)
                                      : checked_extent(reduce_all(OP_MAXIMUM, outer));
}

static Node *wanted_extent(const TfOp *tf_op, int axis, int rank, Node *natural)
{
    if (!input(tf_op, 0)->shape.rank) {
        require(equal(as_index(input(tf_op, 0)), like(natural, -1)), "a scalar shape must be -1");
        return natural;
    }
    Shape wanted = integers_input(tf_op, 0);
    if (wanted.rank != rank)
        decline(tf_op->context, DECLINE_SHAPE, "a shape differs in rank from its ragged tensor");
    Node *extent = wanted.extents[axis];
    return checked_extent(choose(equal(extent, like(extent, -1)), natural, extent));
}

/* A place beyond its row stands for the row after the last, which is empty or the default value. */
static void lower_to_tensor(TfOp *tf_op)
{
    Levels levels = read_levels(tf_op);
    Node *values = input(tf_op, 1), *rows = level_rows(tf_op, &levels, 0);
    int rank = levels.count + values->shape.rank;
    Node *places = minimum(iota(wanted_extent(tf_op, 0, rank, rows), 0, 1), rows);
    for (int level = 0; level < levels.count; level++) {
        Node *elements = level_rows(tf_op, &levels, level + 1);
        Node *splits = level_splits(tf_op, &levels, level, rows, elements);
        Node *ends = elements_at(splits, minimum(add(places, like(rows, 1)), rows));
        Shape shape = places->shape;
        shape_append(&shape, wanted_extent(tf_op, level + 1, rank, longest(splits)));
        require_countable(&shape);
        places = add(with_rank(elements_at(splits, places), shape.rank),
                     iota(shape.extents[level + 1], level + 1, shape.rank));
        places = choose(less(places, with_rank(ends, shape.rank)), places, elements);
        rows = elements;
    }
    Shape row = values->shape;
    row.extents[0] = like(rows, 1);
    for (int axis = 1; axis < row.rank; axis++)
        require(equal(wanted_extent(tf_op, levels.count + axis, rank, row.extents[axis]),
                      row.extents[axis]),
                "a shape differs from the values' own");
    if (input(tf_op, 2)->shape.rank >= row.rank)
        decline(tf_op->context, DECLINE_SHAPE, "a default value has too many axes");
    Node *padded = concatenate(NODES(values, broadcast_to(input(tf_op, 2), row)), 0);
    output(tf_op, 0, gather_axis(padded, places, 0, 0));
}

const Rule ragged_rules[] = {
    {"RaggedGather", lower_gather},
    {"RaggedRange", lower_range},
    {"RaggedTensorToSparse", lower_to_sparse},
    {"RaggedTensorToTensor", lower_to_tensor},
    {0},
};
