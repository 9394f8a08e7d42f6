/* The ops behind sampled softmax and noise-contrastive losses. */
#include <float.h>
#include <math.h>

#include "frontend/ops/array/orders.h"

enum { BLOCKS_PER_CANDIDATE = 512 };

static Node *true_classes(const TfOp *tf_op)
{
    Node *classes = input(tf_op, 0);
    expect_rank(classes, 2);
    return conform(cast(classes, I64),
                   SHAPE(classes->shape.extents[0],
                         index_constant(tf_op->program, int_attribute(tf_op, "num_true", 1))));
}

/* The chance of each class in one draw. With the variant, that follows Zipf's law. */
static Node *chances_of(const TfOp *tf_op, Node *classes, int64_t class_count)
{
    Node *one = real_constant(tf_op->program, F64, 1), *rank = add(cast(classes, F64), one);
    Node *chances = tf_op->variant ? divide(unary(OP_LOG, divide(add(rank, one), rank)),
                                            like(one, log1p((double)class_count)))
                                   : like(one, 1.0 / (double)class_count);
    return broadcast_to(cast(chances, F32), classes->shape);
}

/* Where repeats were drawn again, it is the chance of coming up at all in that many tries. */
static Node *expected_counts(Node *chances, Node *count, Node *tries)
{
    Node *missed = multiply(cast(tries, F32), unary(OP_LOG1P, unary(OP_NEGATE, chances)));
    return choose(equal(tries, count), multiply(chances, cast(count, F32)),
                  unary(OP_NEGATE, unary(OP_EXPM1, missed)));
}

static void lower_sampler(TfOp *tf_op)
{
    Program *program = tf_op->program;
    int64_t wanted = int_attribute(tf_op, "num_sampled", 0);
    int64_t class_count = int_attribute(tf_op, "range_max", 0);
    bool is_unique = int_attribute(tf_op, "unique", false);
    if (wanted < 1 || wanted > INT32_MAX / (4 * BLOCKS_PER_CANDIDATE) || class_count < 1 ||
        class_count > (int64_t)1 << 53 || (is_unique && wanted > class_count))
        decline(tf_op->context, DECLINE_VALUE,
                "the count of candidates or classes is out of range");
    Node *classes = true_classes(tf_op), *count = index_constant(program, wanted);
    Node *limit = index_constant(program, class_count);
    require_within(classes, limit, "true_classes");

    List stream =
        stream_advance(tf_op->stream, index_constant(program, wanted * BLOCKS_PER_CANDIDATE))
            ->results;
    const ResultType types[] = {
        {I64, SHAPE(count)}, {I64, SHAPE(like(count, 1))}, {I64, SHAPE(add(count, count))}};
    List results = call_results(ROUTINE_RANDOM_CLASSES,
                                NODES(stream.items[0], stream.items[1], stream.items[2], count,
                                      limit, like(count, tf_op->variant), like(count, is_unique)),
                                types, 3)
                       ->results;
    Node *sampled = results.items[0], *tries = scalar_at(results.items[1], 0);
    output(tf_op, 0, sampled);
    output(tf_op, 1, expected_counts(chances_of(tf_op, classes, class_count), count, tries));
    output(tf_op, 2, expected_counts(chances_of(tf_op, sampled, class_count), count, tries));
}

/* Each true class that is also a candidate: its row, and its last place among them. */
static void lower_accidental_hits(TfOp *tf_op)
{
    Node *classes = true_classes(tf_op), *sampled = cast(input(tf_op, 1), I64);
    expect_rank(sampled, 1);
    Node *columns = classes->shape.extents[1], *zero = like(columns, 0);
    Node *matches = equal(expand(flatten(classes), 1), expand(sampled, 0));
    Node *places = choose(matches, iota(size_of(sampled), 1, 2), like(zero, -1));
    places = flatten(reduce(OP_MAXIMUM, places, 1 << 1));
    Node *hits = true_positions(less_equal(zero, places));
    output(tf_op, 0, cast(binary(OP_QUOTIENT, hits, columns), I32));
    output(tf_op, 1, elements_at(places, hits));
    output(tf_op, 2, broadcast_to(real_constant(tf_op->program, F32, -FLT_MAX), hits->shape));
}

const Rule candidate_rules[] = {
    {"ComputeAccidentalHits", lower_accidental_hits},
    {"LogUniformCandidateSampler", lower_sampler, true, true},
    {"UniformCandidateSampler", lower_sampler, false, true},
    {0},
};
