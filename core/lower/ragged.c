/* Ops on ragged tensors, which are values and the splits that divide them into rows. */
#include <string.h>

#include "lower/positions.h"
#include "lower/runs.h"

static Node *rows_in(const Site *site, int index)
{
    Node *values = input(site, index);
    if (!values->shape.rank)
        decline(site->context, DECLINE_SHAPE, "a scalar has no rows");
    return values->shape.extents[0];
}

static Node *vector_input(const Site *site, int index)
{
    expect_rank(input(site, index), 1);
    return as_index(input(site, index));
}

/* The kernels differ over splits that leave some of the `count` elements out. Those are replayed.
 */
static Node *splits_input(const Site *site, int index, Node *count)
{
    Node *splits = vector_input(site, index), *zero = like(count, 0);
    require(both(equal(reduce_all(OP_MINIMUM, splits), zero),
                 equal(reduce_all(OP_MAXIMUM, splits), count)),
            "Ragged splits must span their values");
    require_rising(splits, OP_LESS_EQUAL, "Ragged splits must be sorted");
    return splits;
}

/* Operands up to `levels` are splits, outermost first, and the next is the values. */
static Node *nested_splits(const Site *site, int level, int levels)
{
    Node *count = level + 1 < levels ? size_of(all_but_last(vector_input(site, level + 1)))
                                     : rows_in(site, levels);
    return splits_input(site, level, count);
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
static void lower_range(Site *site)
{
    Node *operands[3];
    Shape rows = SHAPE(index_constant(site->program, 1));
    for (int i = 0; i < 3; i++)
        rows = input(site, i)->shape.rank ? vector_input(site, i)->shape : rows;
    for (int i = 0; i < 3; i++) {
        if (!dtype_in(input(site, i)->dtype, SIGNED))
            decline(site->context, DECLINE_DTYPE, "a ragged range of floats");
        Node *x = as_index(input(site, i)), *most = like(x, 1 << 30);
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
    output(site, 0, cast(runs.splits, dtype_attribute(site, "Tsplits", I64)));
    output(site, 1, cast(values, input(site, 0)->dtype));
}

static void lower_gather(Site *site)
{
    int levels = site->node->input_count - 2;
    Node *indices = as_index(input(site, levels + 1)), *chosen = flatten(indices);
    Dtype dtype = input(site, 0)->dtype;
    int outer = indices->shape.rank - 1;
    if (outer < 0 || levels < 1 || site->node->output_count != outer + levels + 1)
        decline(site->context, DECLINE_SHAPE, "a ragged gather drops an axis");
    for (int axis = 0; axis < outer; axis++) {
        Node *rows = size_between(site->program, &indices->shape, 0, axis + 1);
        Node *length = indices->shape.extents[axis + 1];
        output(site, axis, cast(range(like(rows, 0), length, add(rows, like(rows, 1))), dtype));
    }
    for (int level = 0; level < levels; level++) {
        Node *splits = nested_splits(site, level, levels);
        require_within(chosen, size_of(all_but_last(splits)), "indices");
        Runs runs = runs_of(elements_at(lengths_of(splits), chosen));
        output(site, outer + level, cast(runs.splits, dtype));
        chosen = add(elements_at(elements_at(splits, chosen), runs.owners), runs.offsets);
    }
    output(site, outer + levels, gather_axis(input(site, levels), chosen, 0, 0));
}

static void lower_to_sparse(Site *site)
{
    int levels = site->node->input_count - 1;
    if (levels < 1 || levels >= SF_MAX_RANK)
        decline(site->context, DECLINE_SHAPE, "a ragged tensor has %d levels", levels);
    Node *values = input(site, levels), *columns[SF_MAX_RANK];
    expect_rank(values, 1);
    Node *places = iota(size_of(values), 0, 1);
    Shape shape = {.rank = levels + 1};
    for (int level = levels - 1; level >= 0; level--) {
        Node *splits = nested_splits(site, level, levels);
        Node *owners = search_vector(all_but_first(splits), places, true);
        columns[level + 1] = expand(subtract(places, elements_at(splits, owners)), 1);
        shape.extents[level + 1] = longest(splits);
        shape.extents[level] = size_of(all_but_last(splits));
        places = owners;
    }
    columns[0] = expand(places, 1);
    output(site, 0, concatenate(columns, levels + 1, 1));
    output(site, 1, values);
    output(site, 2, shape_tensor(site->program, &shape, I64));
}

/* The kinds of RaggedTensorToTensor's partitions, from operand 3 on. */
typedef struct {
    int first, count;          /* the operands that are levels */
    bool has_ids[SF_MAX_RANK]; /* a row for each element, and not splits */
} Levels;

static Levels read_levels(const Site *site)
{
    static const char sized[] = "FIRST_DIM_SIZE,", ids[] = "VALUE_ROWIDS,",
                      splits[] = "ROW_SPLITS,";
    const char *text = string_attribute(site, "row_partition_types", "");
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
        decline(site->context, DECLINE_ATTRIBUTE, "row_partition_types");
    return levels;
}

/* The splits of a level that has this many rows. Its elements are the next level's rows. */
static Node *level_splits(const Site *site, const Levels *levels, int level, Node *rows,
                          Node *elements)
{
    Shape shape = SHAPE(add(rows, like(rows, 1)));
    if (!levels->has_ids[level])
        return conform(splits_input(site, levels->first + level, elements), shape);
    Node *ids = conform(vector_input(site, levels->first + level), SHAPE(elements));
    require_within(ids, rows, "value_rowids");
    require_rising(ids, OP_LESS_EQUAL, "value_rowids must be sorted");
    return search_vector(ids, iota(shape.extents[0], 0, 1), false);
}

/* How many rows a level has. Past the last level, they are the values. */
static Node *level_rows(const Site *site, const Levels *levels, int level)
{
    if (level == levels->count)
        return rows_in(site, 1);
    if (!levels->has_ids[level])
        return size_of(all_but_last(vector_input(site, levels->first + level)));
    if (!level)
        return checked_extent(as_index(scalar_input(site, 3)));
    Node *outer = vector_input(site, levels->first + level - 1);
    return levels->has_ids[level - 1] ? size_of(outer)
                                      : checked_extent(reduce_all(OP_MAXIMUM, outer));
}

static Node *wanted_extent(const Site *site, int axis, int rank, Node *natural)
{
    if (!input(site, 0)->shape.rank) {
        require(equal(as_index(input(site, 0)), like(natural, -1)), "a scalar shape must be -1");
        return natural;
    }
    Shape wanted = integers_input(site, 0);
    if (wanted.rank != rank)
        decline(site->context, DECLINE_SHAPE, "a shape differs in rank from its ragged tensor");
    Node *extent = wanted.extents[axis];
    return checked_extent(choose(equal(extent, like(extent, -1)), natural, extent));
}

/* A place beyond its row stands for the row after the last, which is empty or the default value. */
static void lower_to_tensor(Site *site)
{
    Levels levels = read_levels(site);
    Node *values = input(site, 1), *rows = level_rows(site, &levels, 0);
    int rank = levels.count + values->shape.rank;
    Node *places = minimum(iota(wanted_extent(site, 0, rank, rows), 0, 1), rows);
    for (int level = 0; level < levels.count; level++) {
        Node *elements = level_rows(site, &levels, level + 1);
        Node *splits = level_splits(site, &levels, level, rows, elements);
        Node *ends = elements_at(splits, minimum(add(places, like(rows, 1)), rows));
        Shape shape = places->shape;
        shape_append(&shape, wanted_extent(site, level + 1, rank, longest(splits)));
        require_countable(&shape);
        places = add(with_rank(elements_at(splits, places), shape.rank),
                     iota(shape.extents[level + 1], level + 1, shape.rank));
        places = choose(less(places, with_rank(ends, shape.rank)), places, elements);
        rows = elements;
    }
    Shape row = values->shape;
    row.extents[0] = like(rows, 1);
    for (int axis = 1; axis < row.rank; axis++)
        require(equal(wanted_extent(site, levels.count + axis, rank, row.extents[axis]),
                      row.extents[axis]),
                "a shape differs from the values' own");
    if (input(site, 2)->shape.rank >= row.rank)
        decline(site->context, DECLINE_SHAPE, "a default value has too many axes");
    Node *padded = concatenate(NODES(values, broadcast_to(input(site, 2), row)), 0);
    output(site, 0, gather_axis(padded, places, 0, 0));
}

const Rule ragged_rules[] = {
    {"RaggedGather", lower_gather},
    {"RaggedRange", lower_range},
    {"RaggedTensorToSparse", lower_to_sparse},
    {"RaggedTensorToTensor", lower_to_tensor},
    {0},
};
