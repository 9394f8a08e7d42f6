/* Ops that rank elements or search among them. */
#include "frontend/ops/array/orders.h"

#include <string.h>

#include "frontend/ops/array/positions.h"
#include "frontend/ops/formulas.h"

/* Integers that compare as the elements do. */
static Node *keys_of(Node *x)
{
    if (x->dtype == U64)
        return binary(OP_XOR, cast(x, I64), index_constant(program_of(x), INT64_MIN));
    if (!dtype_in(x->dtype, FLOATS))
        return cast(x, I64);
    require_numbers(x);
    Node *bits = bitcast(unary(OP_MAGNITUDE, x), x->dtype == F32 ? I32 : I64);
    Node *keys = choose(less(x, like(x, 0)), unary(OP_NEGATE, bits), bits);
    return cast(choose(equal(x, like(x, 0)), like(bits, 0), keys), I64);
}

Node *first_equals(Node *vector)
{
    Node *count = size_of(vector), *slots = multiply_extents(count, like(count, 4));
    if (is_filled_with(count, 0))
        return cast(vector, I64);
    ResultType types[] = {{I64, SHAPE(count)}, {I64, SHAPE(slots)}};
    return call_results(ROUTINE_FIRST_EQUAL_KEYS, NODES(count, keys_of(vector)), types, 2)
        ->results.items[0];
}

Node *search_rows(Node *sorted, Node *wanted, bool passes_equals)
{
    Node *rows = wanted->shape.extents[0], *length = sorted->shape.extents[1];
    sorted = conform(sorted, SHAPE(rows, length));
    return call_routine(ROUTINE_SEARCH_KEYS,
                        NODES(rows, length, wanted->shape.extents[1], like(rows, passes_equals),
                              keys_of(sorted), keys_of(wanted)),
                        I64, wanted->shape);
}

Node *leading_positions(Node *x, Node *count, bool is_descending)
{
    Program *program = program_of(x);
    int last = x->shape.rank - 1;
    if (last < 0)
        decline(program->context, DECLINE_SHAPE, "a scalar is sorted");
    Node *rows = size_between(program, &x->shape, 0, last), *length = x->shape.extents[last];
    require(less_equal(count, length), "k is more than the length");
    Shape shape = x->shape;
    shape.extents[last] = count;
    if (static_size(&shape) == 0 || is_filled_with(length, 0))
        return zeros(program, I64, shape);
    Node *keys = is_descending ? binary(OP_XOR, keys_of(x), like(rows, -1)) : keys_of(x);
    int shares = is_filled_with(rows, 1) ? 1 : program->options.thread_count;
    ResultType types[] = {{I64, shape}, {I64, SHAPE(like(rows, shares * SORTING_WORK), length)}};
    Node *call =
        call_results(ROUTINE_LOWEST_KEYS,
                     NODES(rows, length, count, like(rows, shares), flatten(keys)), types, 2);
    return reshape(call->results.items[0], shape);
}

static Node *along_rows(Node *x, Node *columns)
{
    Node *positions[SF_MAX_RANK];
    for (int axis = 0, rank = x->shape.rank; axis < rank; axis++)
        positions[axis] = axis == rank - 1 ? columns : iota(x->shape.extents[axis], axis, rank);
    return gather(x, positions, columns->shape);
}

static void lower_top(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *count = checked_extent(as_index(scalar_input(tf_op, 1)));
    if (!int_attribute(tf_op, "sorted", true) && !is_filled_with(count, 1))
        decline(tf_op->context, DECLINE_ATTRIBUTE, "sorted=False leaves the order to TensorFlow");
    Node *positions = leading_positions(x, count, true);
    output(tf_op, 0, along_rows(x, positions));
    output(tf_op, 1, cast(positions, dtype_attribute(tf_op, "index_type", I32)));
}

static void lower_nth(TfOp *tf_op)
{
    Node *x = input(tf_op, 0), *place = checked_extent(as_index(scalar_input(tf_op, 1)));
    Node *count = checked_extent(add(place, like(place, 1)));
    Node *positions = leading_positions(x, count, int_attribute(tf_op, "reverse", false));
    output(tf_op, 0, take(along_rows(x, positions), x->shape.rank - 1, place));
}

static void lower_in_top(TfOp *tf_op)
{
    Node *scores = input(tf_op, 0);
    expect_rank(scores, 2);
    Node *targets = expand(cast(conform(input(tf_op, 1), SHAPE(scores->shape.extents[0])), I64), 1);
    Node *is_target = equal(targets, iota(scores->shape.extents[1], 1, 2));
    Node *own = reduce(OP_ADD, choose(is_target, scores, like(scores, 0)), 1 << 1);
    Node *better = reduce(OP_ADD, cast(less(own, scores), I32), 1 << 1);
    Node *can_say =
        both(reduce(OP_OR, is_target, 1 << 1), reduce(OP_AND, is_finite(scores), 1 << 1));
    output(tf_op, 0,
           flatten(both(can_say, less(cast(better, I64), as_index(scalar_input(tf_op, 2))))));
}

static void lower_search(TfOp *tf_op)
{
    expect_rank(input(tf_op, 0), 2);
    expect_rank(input(tf_op, 1), 2);
    Node *places = search_rows(input(tf_op, 0), input(tf_op, 1), tf_op->variant);
    output(tf_op, 0, cast(places, dtype_attribute(tf_op, "out_type", I32)));
}

static void lower_bucketize(TfOp *tf_op)
{
    const Attribute *boundaries = attribute(tf_op, "boundaries", ATTRIBUTE_FLOATS);
    Node *x = input(tf_op, 0), **edges = NEW(tf_op->context, Node *, boundaries->count + 1);
    x = x->dtype == F64 ? x : cast(x, F32);
    for (int i = 0; i < boundaries->count; i++) {
        double edge;
        memcpy(&edge, boundaries->numbers + i, sizeof edge);
        edges[i] = like(x, edge);
        if (i && edge < real_value(edges[i - 1]))
            decline(tf_op->context, DECLINE_ATTRIBUTE, "boundaries are not sorted");
    }
    Shape shape = SHAPE(index_constant(tf_op->program, boundaries->count));
    Node *column = with_rank(pack(tf_op->program, x->dtype, shape, edges), x->shape.rank + 1);
    output(tf_op, 0, reshape(reduce(OP_ADD, cast(logical_not(less(x, column)), I32), 1), x->shape));
}

const Rule order_rules[] = {
    {"Bucketize", lower_bucketize},
    {"InTopKV2", lower_in_top},
    {"LowerBound", lower_search, false},
    {"NthElement", lower_nth},
    {"TopKV2", lower_top},
    {"UpperBound", lower_search, true},
    {0},
};
