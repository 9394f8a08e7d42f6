/* The ops behind sampled softmax and noise-contrastive losses. */
#include <float.h>
#include <math.h>

#include "lower/orders.h"

enum { BLOCKS_PER_CANDIDATE = 512 };

static Node *true_classes(const Site *site)
{
    Node *classes = input(site, 0);
    expect_rank(classes, 2);
    return conform(cast(classes, I64),
                   SHAPE(classes->shape.extents[0],
                         index_constant(site->program, int_attribute(site, "num_true", 1))));
}

/* The chance of each class in one draw. With the variant, that follows Zipf's law. */
static Node *chances_of(const Site *site, Node *classes, int64_t class_count)
{
    Node *one = real_constant(site->program, F64, 1), *rank = add(cast(classes, F64), one);
    Node *chances = site->variant ? divide(unary(OP_LOG, divide(add(rank, one), rank)),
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

static void lower_sampler(Site *site)
{
    Program *program = site->program;
    int64_t wanted = int_attribute(site, "num_sampled", 0);
    int64_t class_count = int_attribute(site, "range_max", 0);
    bool is_unique = int_attribute(site, "unique", false);
    if (wanted < 1 || wanted > INT32_MAX / (4 * BLOCKS_PER_CANDIDATE) || class_count < 1 ||
        class_count > (int64_t)1 << 53 || (is_unique && wanted > class_count))
        decline(site->context, DECLINE_VALUE, "the count of candidates or classes is out of range");
    Node *classes = true_classes(site), *count = index_constant(program, wanted);
    Node *limit = index_constant(program, class_count);
    require_within(classes, limit, "true_classes");

    List stream =
        stream_advance(site->stream, index_constant(program, wanted * BLOCKS_PER_CANDIDATE))
            ->results;
    const ResultType types[] = {
        {I64, SHAPE(count)}, {I64, SHAPE(like(count, 1))}, {I64, SHAPE(add(count, count))}};
    List results = call_results(ROUTINE_RANDOM_CLASSES,
                                NODES(stream.items[0], stream.items[1], stream.items[2], count,
                                      limit, like(count, site->variant), like(count, is_unique)),
                                types, 3)
                       ->results;
    Node *sampled = results.items[0], *tries = scalar_at(results.items[1], 0);
    output(site, 0, sampled);
    output(site, 1, expected_counts(chances_of(site, classes, class_count), count, tries));
    output(site, 2, expected_counts(chances_of(site, sampled, class_count), count, tries));
}

/* Each true class that is also a candidate: its row, and its last place among them. */
static void lower_accidental_hits(Site *site)
{
    Node *classes = true_classes(site), *sampled = cast(input(site, 1), I64);
    expect_rank(sampled, 1);
    Node *columns = classes->shape.extents[1], *zero = like(columns, 0);
    Node *matches = equal(expand(flatten(classes), 1), expand(sampled, 0));
    Node *places = choose(matches, iota(size_of(sampled), 1, 2), like(zero, -1));
    places = flatten(reduce(OP_MAXIMUM, places, 1 << 1));
    Node *hits = true_positions(less_equal(zero, places));
    output(site, 0, cast(binary(OP_QUOTIENT, hits, columns), I32));
    output(site, 1, elements_at(places, hits));
    output(site, 2, broadcast_to(real_constant(site->program, F32, -FLT_MAX), hits->shape));
}

const Rule candidate_rules[] = {
    {"ComputeAccidentalHits", lower_accidental_hits},
    {"LogUniformCandidateSampler", lower_sampler, true, true},
    {"UniformCandidateSampler", lower_sampler, false, true},
    {0},
};
