/* Ops that join the rows of a tensor by segment, or count them by bin. */
#include <float.h>

#include "frontend/ops/array/positions.h"
#include "frontend/ops/sparse/runs.h"

/* How a sparse segment's sum is scaled, whether the op is given the number of segments, and whether
 * a gradient has only the rows that were used. */
enum { PLAIN_SUM, MEAN, ROOT_MEAN, SCALING = 3, COUNTED = 4, COMPACT = 8 };

static Node *count_input(const TfOp *tf_op, int index)
{
    return checked_extent(as_index(scalar_input(tf_op, index)));
}

static Node *join_segments(Node *data, Node *segments, Node *count, Op combiner, Node *start)
{
    if (segments->shape.rank > data->shape.rank)
        decline(context_of(data), DECLINE_SHAPE, "segments have more axes than their data");
    Shape shape = SHAPE(count), aligned = segments->shape;
    shape_extend(&shape, &data->shape, aligned.rank, data->shape.rank);
    shape_extend(&aligned, &shape, 1, shape.rank);
    require_countable(&shape);
    return scatter_rows_unchecked(broadcast_to(start, shape), segments, conform(data, aligned),
                                  combiner);
}

/* A dropped row joins `start`, which changes nothing, to the first segment. The result stays a bare
 * scatter, so that a sum that follows it touches only those rows. */
static Node *join_kept(Node *data, Node *segments, Node *is_kept, Node *count, Op combiner,
                       Node *start)
{
    Node *zero = like(count, 0);
    Shape aligned = segments->shape;
    shape_extend(&aligned, &data->shape, aligned.rank, data->shape.rank);
    require(either(less(zero, count), equal(size_of(segments), zero)), "there are no segments");
    data = choose(with_rank(is_kept, aligned.rank), conform(data, aligned), start);
    return join_segments(data, choose(is_kept, segments, zero), count, combiner, start);
}

/* An empty segment holds the type's most extreme finite value, not an infinity. */
static Node *empty_segment(Op combiner, const Node *data)
{
    double largest = data->dtype == F32 ? FLT_MAX : DBL_MAX;
    if (dtype_in(data->dtype, FLOATS) && (combiner == OP_MAXIMUM || combiner == OP_MINIMUM))
        return like(data, combiner == OP_MAXIMUM ? -largest : largest);
    return identity_of(program_of(data), combiner, data->dtype);
}

static void lower_unsorted(TfOp *tf_op)
{
    Node *data = input(tf_op, 0), *segments = as_index(input(tf_op, 1)),
         *count = count_input(tf_op, 2);
    Node *highest = reduce_all(OP_MAXIMUM, segments);
    Op combiner = (Op)tf_op->variant;
    require(less(highest, count), "segment id out of range");
    if (combiner == OP_MAXIMUM || combiner == OP_MINIMUM)
        require_numbers(data);
    output(tf_op, 0,
           join_kept(data, segments, less_equal(like(count, 0), segments), count, combiner,
                     empty_segment(combiner, data)));
}

/* Checks the segments, and returns how many there are unless that is `given`. */
static Node *count_sorted(Node *segments, Node *given)
{
    expect_rank(segments, 1);
    Node *zero = like(segments, 0), *one = like(segments, 1);
    require_rising(segments, OP_LESS_EQUAL, "segment ids are not increasing");
    Node *count = given ? given : maximum(add(reduce_all(OP_MAXIMUM, segments), one), zero);
    require_within(segments, count, "segment id");
    return count;
}

/* How many rows each segment has, in a shape that broadcasts against `model`. */
static Node *sizes_of(Node *segments, Node *count, const Node *model)
{
    Node *ones = broadcast_to(like(count, 1), segments->shape);
    return with_rank(join_segments(ones, segments, count, OP_ADD, like(count, 0)),
                     model->shape.rank);
}

static Node *divisors(Node *segments, Node *count, int scaling, const Node *model)
{
    if (scaling == PLAIN_SUM)
        return like(model, 1);
    Node *sizes = cast(maximum(sizes_of(segments, count, model), like(count, 1)), model->dtype);
    return scaling == MEAN ? sizes : unary(OP_SQRT, sizes);
}

static Node *scaled_sums(Node *data, Node *segments, Node *given_count, int scaling)
{
    Node *count = count_sorted(segments, given_count);
    Node *sums = join_segments(data, segments, count, OP_ADD, like(data, 0));
    return scaling == PLAIN_SUM ? sums : divide(sums, divisors(segments, count, scaling, data));
}

BINARY_FORMULA(lower_sorted_sum, scaled_sums(x, as_index(y), NULL, tf_op->variant))

/* An empty segment's extreme is zero. */
static void lower_sorted(TfOp *tf_op)
{
    Node *data = input(tf_op, 0), *segments = as_index(input(tf_op, 1));
    Node *count = count_sorted(segments, NULL);
    Op combiner = (Op)tf_op->variant;
    Node *joined = join_segments(data, segments, count, combiner,
                                 identity_of(tf_op->program, combiner, data->dtype));
    if (combiner != OP_MULTIPLY) {
        require_numbers(data);
        joined = choose(cast(sizes_of(segments, count, data), BOOL), joined, like(data, 0));
    }
    output(tf_op, 0, joined);
}

static void lower_sparse(TfOp *tf_op)
{
    Node *rows = gather_axis(input(tf_op, 0), input(tf_op, 1), 0, 0);
    expect_rank(input(tf_op, 1), 1);
    output(tf_op, 0,
           scaled_sums(rows, as_index(input(tf_op, 2)),
                       tf_op->variant & COUNTED ? count_input(tf_op, 3) : NULL,
                       tf_op->variant & SCALING));
}

static void lower_sparse_gradient(TfOp *tf_op)
{
    Node *gradient = input(tf_op, 0), *indices = input(tf_op, 1),
         *segments = as_index(input(tf_op, 2));
    Node *rows = gather_axis(gradient, segments, 0, 0), *count = count_input(tf_op, 3);
    require_within(segments, gradient->shape.extents[0], "segment id");
    int scaling = tf_op->variant & SCALING;
    if (scaling != PLAIN_SUM) {
        Node *scales = divisors(segments, gradient->shape.extents[0], scaling, gradient);
        rows = divide(rows, gather_axis(scales, segments, 0, 0));
    }
    require_within(indices, count, "indices");
    if (tf_op->variant & COMPACT) {
        expect_rank(indices, 1);
        Node *used = sorted_uniques(indices);
        output(tf_op, 1, used);
        indices = search_vector(used, indices, false);
        count = size_of(used);
    }
    output(tf_op, 0, join_segments(rows, indices, count, OP_ADD, like(rows, 0)));
}

/* The variant is 1 when each row of a matrix has bins of its own. */
static void lower_bincount(TfOp *tf_op)
{
    Node *values = as_index(input(tf_op, 0)), *size = count_input(tf_op, 1),
         *weights = input(tf_op, 2);
    bool is_binary = int_attribute(tf_op, "binary_output", false);
    bool has_rows = tf_op->variant && values->shape.rank == 2;
    if (tf_op->variant && !has_rows)
        expect_rank(values, 1);
    require(less_equal(like(size, 0), values), "Input arr must be non-negative!");
    weights = is_binary || static_size(&weights->shape) == 0
                  ? broadcast_to(like(weights, 1), values->shape)
                  : conform(weights, values->shape);
    Shape shape = has_rows ? SHAPE(values->shape.extents[0], size) : SHAPE(size);
    require_countable(&shape);
    Node *bins = has_rows ? add(values, multiply(iota(shape.extents[0], 0, 2), size)) : values;
    Node *counts = join_kept(weights, bins, less(values, size),
                             size_between(tf_op->program, &shape, 0, shape.rank),
                             is_binary ? OP_MAXIMUM : OP_ADD, like(weights, 0));
    output(tf_op, 0, reshape(counts, shape));
}

const Rule segment_rules[] = {
    {"Bincount", lower_bincount, false},
    {"DenseBincount", lower_bincount, true},
    {"SegmentMax", lower_sorted, OP_MAXIMUM},
    {"SegmentMean", lower_sorted_sum, MEAN},
    {"SegmentMin", lower_sorted, OP_MINIMUM},
    {"SegmentProd", lower_sorted, OP_MULTIPLY},
    {"SegmentSum", lower_sorted_sum, PLAIN_SUM},
    {"SparseSegmentMean", lower_sparse, MEAN},
    {"SparseSegmentMeanGrad", lower_sparse_gradient, MEAN},
    {"SparseSegmentMeanGradV2", lower_sparse_gradient, MEAN | COMPACT},
    {"SparseSegmentMeanWithNumSegments", lower_sparse, MEAN | COUNTED},
    {"SparseSegmentSqrtN", lower_sparse, ROOT_MEAN},
    {"SparseSegmentSqrtNGrad", lower_sparse_gradient, ROOT_MEAN},
    {"SparseSegmentSqrtNGradV2", lower_sparse_gradient, ROOT_MEAN | COMPACT},
    {"SparseSegmentSqrtNWithNumSegments", lower_sparse, ROOT_MEAN | COUNTED},
    {"SparseSegmentSum", lower_sparse, PLAIN_SUM},
    {"SparseSegmentSumGrad", lower_sparse_gradient, PLAIN_SUM},
    {"SparseSegmentSumGradV2", lower_sparse_gradient, PLAIN_SUM | COMPACT},
    {"SparseSegmentSumWithNumSegments", lower_sparse, PLAIN_SUM | COUNTED},
    {"UnsortedSegmentMax", lower_unsorted, OP_MAXIMUM},
    {"UnsortedSegmentMin", lower_unsorted, OP_MINIMUM},
    {"UnsortedSegmentProd", lower_unsorted, OP_MULTIPLY},
    {"UnsortedSegmentSum", lower_unsorted, OP_ADD},
    {0},
};
