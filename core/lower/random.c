/* Random ops, on TensorFlow's own Philox streams. */
#include <float.h>
#include <math.h>

#include "lower/formulas.h"

/* Where an op's stream comes from. The value is the number of operands that say so. */
typedef enum { STATEFUL = 0, SEEDED = 1, KEYED = 3 } StreamSource;

enum { PHILOX = 1, AUTOMATIC = 3, BLOCKS_PER_DRAW = 256, STATE_WORDS = 3 };

typedef struct {
    Node *key, *low, *high;
} Stream;

#define STREAM_NODES(stream) (stream).key, (stream).low, (stream).high

static Stream stream_of_seed(const Site *site, int index)
{
    Program *program = site->program;
    Node *two = index_constant(program, 2),
         *seed = cast(cast(conform(input(site, index), SHAPE(two)), I64), U64);
    Stream mixer = {integer_constant(program, U64, 0x02461E293EC8F720), scalar_at(seed, 0),
                    scalar_at(seed, 1)};
    Node *mixed =
        call_routine(ROUTINE_RANDOM_LONG_BITS, NODES(STREAM_NODES(mixer), two), U64, SHAPE(two));
    return (Stream){scalar_at(mixed, 0), like(mixer.key, 0), scalar_at(mixed, 1)};
}

static void require_philox(const Site *site, int index)
{
    Node *algorithm = scalar_input(site, index);
    if (is_constant(algorithm) && algorithm->number != PHILOX && algorithm->number != AUTOMATIC)
        decline(site->context, DECLINE_VALUE, "the random algorithm is not Philox");
    require(either(equal(algorithm, like(algorithm, PHILOX)),
                   equal(algorithm, like(algorithm, AUTOMATIC))),
            "Unsupported algorithm id");
}

static Node *leading_words(Node *vector, int count)
{
    expect_rank(vector, 1);
    Node *extent = vector->shape.extents[0];
    if (constant_of(extent) < count)
        decline(context_of(vector), DECLINE_SHAPE, "a random state is too short");
    return cast(slice_axis(vector, 0, like(extent, 0), like(extent, count)), U64);
}

/* The stream that the operands from `first` on name; or the op's own, moved on by `blocks`. */
static Stream take_stream(const Site *site, int first, Node *blocks)
{
    if (site->variant == SEEDED)
        return stream_of_seed(site, first);
    if (site->variant == KEYED) {
        require_philox(site, first + 2);
        Node *counter = leading_words(input(site, first + 1), 2);
        return (Stream){scalar_input(site, first), scalar_at(counter, 0), scalar_at(counter, 1)};
    }
    List results = stream_advance(site->stream, blocks)->results;
    return (Stream){results.items[0], results.items[1], results.items[2]};
}

/* What an op whose first operand is a shape is asked for. */
typedef struct {
    Shape shape;
    Node *count;
    Stream stream;
} Draws;

static Draws take_draws(const Site *site, Shape shape)
{
    Node *count = size_between(site->program, &shape, 0, shape.rank);
    return (Draws){shape, count,
                   take_stream(site, 1, multiply(count, like(count, BLOCKS_PER_DRAW)))};
}

/* The operands that follow the first one and the stream's. */
static Node *parameter_input(const Site *site, int index)
{
    return input(site, 1 + site->variant + index);
}

static Dtype result_dtype(const Site *site, const char *name, int dtypes)
{
    Dtype dtype = dtype_attribute(site, name, DTYPE_COUNT);
    if (!dtype_in(dtype, dtypes) || dtype_info[dtype].bytes < 4)
        decline(site->context, DECLINE_DTYPE, "%s of %s", site->node->op, dtype_info[dtype].name);
    return dtype;
}

static Node *call_draws(Routine routine, const Draws *draws, Dtype dtype)
{
    Node *flat = call_routine(routine, NODES(STREAM_NODES(draws->stream), draws->count), dtype,
                              SHAPE(draws->count));
    return reshape(flat, draws->shape);
}

/* Unsigned words as wide as `dtype`. */
static Node *random_words(const Draws *draws, Dtype dtype)
{
    return dtype_info[dtype].bytes == 4 ? call_draws(ROUTINE_RANDOM_BITS, draws, U32)
                                        : call_draws(ROUTINE_RANDOM_LONG_BITS, draws, U64);
}

static Node *uniform(const Draws *draws, Dtype dtype)
{
    Node *words = random_words(draws, dtype), *fraction;
    if (dtype == F32) {
        fraction = cast(bitcast(both(words, like(words, 0x7FFFFF)), I32), F32);
        return multiply(fraction, like(fraction, FLT_EPSILON));
    }
    /* The first word, which is the low one here, makes the fraction's high bits. */
    Node *high = binary(OP_SHIFT_LEFT, both(words, like(words, 0xFFFFF)), like(words, 32));
    fraction =
        cast(bitcast(either(high, binary(OP_SHIFT_RIGHT, words, like(words, 32))), I64), F64);
    return multiply(fraction, like(fraction, DBL_EPSILON));
}

static void lower_uniform(Site *site)
{
    Draws draws = take_draws(site, shape_input(site, 0));
    output(site, 0, uniform(&draws, result_dtype(site, "dtype", FLOATS)));
}

static void lower_full_integers(Site *site)
{
    Draws draws = take_draws(site, shape_input(site, 0));
    Dtype dtype = result_dtype(site, "dtype", INTEGERS);
    output(site, 0, cast(random_words(&draws, dtype), dtype));
}

static void lower_integers(Site *site)
{
    Node *lowest = parameter_input(site, 0), *limit = parameter_input(site, 1);
    Dtype dtype = result_dtype(site, site->variant == STATEFUL ? "Tout" : "dtype", SIGNED);
    expect_rank(lowest, 0);
    expect_rank(limit, 0);
    Draws draws = take_draws(site, shape_input(site, 0));
    require_that(either(less(lowest, limit), equal(draws.count, like(draws.count, 0))),
                 INVALID_ARGUMENT, "Need minval < maxval, got {} >= {}", lowest, limit);
    Node *words = random_words(&draws, dtype), *start = cast(lowest, words->dtype);
    Node *offsets = binary(OP_REMAINDER, words, subtract(cast(limit, words->dtype), start));
    output(site, 0, cast(add(start, offsets), dtype));
}

static void output_reals(Site *site, Routine routine)
{
    Draws draws = take_draws(site, shape_input(site, 0));
    Dtype dtype = result_dtype(site, "dtype", FLOATS);
    output(site, 0, call_draws(routine + (dtype == F64), &draws, dtype));
}

static void lower_normal(Site *site)
{
    output_reals(site, ROUTINE_RANDOM_NORMAL_F32);
}

static void lower_truncated_normal(Site *site)
{
    output_reals(site, ROUTINE_TRUNCATED_NORMAL_F32);
}

/* Draws whose shape ends with that of their parameters. A stateful op's operand leaves that out. */
static Draws take_draws_for(const Site *site, const Shape *parameters, Node **samples)
{
    Shape shape = shape_input(site, 0);
    if (site->variant == STATEFUL)
        shape_extend(&shape, parameters, 0, parameters->rank);
    int leading = shape.rank - parameters->rank;
    if (leading < 0)
        decline(site->context, DECLINE_SHAPE, "the parameters have more axes than the result");
    for (int axis = 0; axis < parameters->rank; axis++)
        require(equal(shape.extents[leading + axis], parameters->extents[axis]),
                "Shape passed in must end with broadcasted shape.");
    require_countable(&shape);
    *samples = size_between(site->program, &shape, 0, leading);
    return take_draws(site, shape);
}

static Node *draw_for(const Site *site, Routine routine, Node *parameter)
{
    Node *samples, *flat = flatten(cast(parameter, F64));
    Draws draws = take_draws_for(site, &parameter->shape, &samples);
    return reshape(call_routine(routine,
                                NODES(STREAM_NODES(draws.stream), samples, size_of(flat), flat),
                                F64, SHAPE(draws.count)),
                   draws.shape);
}

static void lower_gamma(Site *site)
{
    Node *alpha = parameter_input(site, 0);
    output(site, 0, cast(draw_for(site, ROUTINE_RANDOM_GAMMA, alpha), alpha->dtype));
}

static void lower_poisson(Site *site)
{
    Node *rate = cast(parameter_input(site, 0), F64);
    Dtype dtype = result_dtype(site, "dtype", FLOATS | SIGNED);
    /* Near the result's limit TensorFlow draws again, so leave that to it. */
    require(less(rate, like(rate, dtype == I32 ? 0x1p30 : 0x1p62)), "The rate is too large");
    output(site, 0, cast(draw_for(site, ROUTINE_RANDOM_POISSON, rate), dtype));
}

static void lower_binomial(Site *site)
{
    Node *trials = parameter_input(site, 0), *chances = parameter_input(site, 1), *samples;
    if (!dtype_in(trials->dtype, FLOATS))
        decline(site->context, DECLINE_DTYPE, "binomial parameters are integers");
    Shape shape = broadcast_shapes(&trials->shape, &chances->shape);
    Node *is_single = index_constant(site->program, trials->dtype == F32);
    require(not_equal(unary(OP_MAGNITUDE, trials), like(trials, INFINITY)),
            "The count is infinite");
    trials = flatten(broadcast_to(cast(trials, F64), shape));
    chances = flatten(broadcast_to(cast(chances, F64), shape));
    Draws draws = take_draws_for(site, &shape, &samples);
    Node *flat = call_routine(
        ROUTINE_RANDOM_BINOMIAL,
        NODES(STREAM_NODES(draws.stream), samples, size_of(trials), trials, chances, is_single),
        F64, SHAPE(draws.count));
    output(site, 0, cast(reshape(flat, draws.shape), result_dtype(site, "dtype", FLOATS | SIGNED)));
}

static void lower_shuffle(Site *site)
{
    Node *x = input(site, 0);
    if (x->shape.rank == 0) {
        output(site, 0, x);
        return;
    }
    /* One word for each row but the last, and none for an empty tensor. */
    Node *rows = x->shape.extents[0], *zero = like(rows, 0);
    Node *blocks = binary(OP_QUOTIENT, add(rows, like(rows, 2)), like(rows, 4));
    Draws draws = {SHAPE(rows), rows,
                   take_stream(site, 1, choose(equal(size_of(x), zero), zero, blocks))};
    output(site, 0, gather_axis(x, call_draws(ROUTINE_RANDOM_PERMUTATION, &draws, I64), 0, 0));
}

/* TensorFlow splits the rows among its threads once its estimate of their cost reaches this, and
 * the draws then depend on how many threads it has. */
static const double SPLITTING_COST = 210000;

static void expect_unsplit(const Site *site, Node *rows, Node *classes, Node *samples)
{
    bool is_unseeded = site->variant == STATEFUL && !int_attribute(site, "seed", 0) &&
                       !int_attribute(site, "seed2", 0);
    if (is_unseeded || is_filled_with(rows, 1))
        return;
    double count = (double)constant_of(classes);
    double cost = floor(50 * ((double)constant_of(samples) * log(count) / log(2) + count));
    if ((double)constant_of(rows) * cost >= SPLITTING_COST)
        decline(site->context, DECLINE_TOO_LARGE,
                "this many seeded categorical draws depend on TensorFlow's thread count");
}

static void lower_categorical(Site *site)
{
    Node *logits = cast(input(site, 0), F64),
         *samples = checked_extent(as_index(scalar_input(site, 1)));
    expect_rank(logits, 2);
    Node *rows = logits->shape.extents[0], *classes = logits->shape.extents[1];
    require(less(like(classes, 0), classes), "num_classes should be positive");
    expect_unsplit(site, rows, classes, samples);

    Node *counts = is_finite(logits);
    Node *largest = reduce(OP_MAXIMUM, choose(counts, logits, like(logits, -DBL_MAX)), 1 << 1);
    Node *weights = choose(counts, unary(OP_EXP, subtract(logits, largest)), like(logits, 0));

    /* Each row reserves two draws for each sample, with the samples rounded up to fours. */
    Node *fours = binary(OP_QUOTIENT, add(samples, like(samples, 3)), like(samples, 4));
    Node *blocks = multiply(multiply(rows, fours), like(rows, 8 * BLOCKS_PER_DRAW));
    Draws draws = {SHAPE(rows, samples), multiply_extents(rows, samples),
                   take_stream(site, 2, blocks)};
    const ResultType types[] = {{I64, draws.shape}, {F64, SHAPE(classes)}};
    Node *call =
        call_results(ROUTINE_PICK_CATEGORIES,
                     NODES(rows, classes, samples, weights, uniform(&draws, F64)), types, 2);
    output(site, 0, cast(call->results.items[0], result_dtype(site, "output_dtype", SIGNED)));
}

static void lower_algorithm(Site *site)
{
    output(site, site->node->output_count - 1, integer_constant(site->program, I32, PHILOX));
}

static void lower_key_and_counter(Site *site)
{
    Stream stream = stream_of_seed(site, 0);
    output(site, 0, shape_tensor(site->program, &SHAPE(stream.key), U64));
    output(site, 1, shape_tensor(site->program, &SHAPE(stream.low, stream.high), U64));
    if (site->variant)
        lower_algorithm(site);
}

/* A tf.random.Generator's variable holds the counter's low and high halves, then the key. */
static void lower_read_and_skip(Site *site)
{
    require_philox(site, 1);
    Node *variable = read_variable(site, 0), *state = leading_words(variable, STATE_WORDS);
    Node *draws = cast(scalar_input(site, 2), U64),
         *blocks = multiply(draws, like(draws, BLOCKS_PER_DRAW));
    Node *low = add(scalar_at(state, 0), blocks),
         *high = add(scalar_at(state, 1), cast(less(low, blocks), U64));
    Node *next = shape_tensor(site->program, &SHAPE(low, high, scalar_at(state, 2)), I64);
    Box box = whole_box(next);
    assign_variable(site, 0, update_box(variable, next, &box, OP_NONE));
    output(site, 0, cast(state, I64));
}

const Rule random_rules[] = {
    {"Multinomial", lower_categorical, STATEFUL, true},
    {"RandomGamma", lower_gamma, STATEFUL, true},
    {"RandomPoissonV2", lower_poisson, STATEFUL, true},
    {"RandomShuffle", lower_shuffle, STATEFUL, true},
    {"RandomStandardNormal", lower_normal, STATEFUL, true},
    {"RandomUniform", lower_uniform, STATEFUL, true},
    {"RandomUniformInt", lower_integers, STATEFUL, true},
    {"RngReadAndSkip", lower_read_and_skip},
    {"StatelessMultinomial", lower_categorical, SEEDED},
    {"StatelessRandomBinomial", lower_binomial, SEEDED},
    {"StatelessRandomGammaV2", lower_gamma, SEEDED},
    {"StatelessRandomGammaV3", lower_gamma, KEYED},
    {"StatelessRandomGetAlg", lower_algorithm},
    {"StatelessRandomGetKeyCounter", lower_key_and_counter, false},
    {"StatelessRandomGetKeyCounterAlg", lower_key_and_counter, true},
    {"StatelessRandomNormal", lower_normal, SEEDED},
    {"StatelessRandomNormalV2", lower_normal, KEYED},
    {"StatelessRandomPoisson", lower_poisson, SEEDED},
    {"StatelessRandomUniform", lower_uniform, SEEDED},
    {"StatelessRandomUniformFullInt", lower_full_integers, SEEDED},
    {"StatelessRandomUniformFullIntV2", lower_full_integers, KEYED},
    {"StatelessRandomUniformInt", lower_integers, SEEDED},
    {"StatelessRandomUniformIntV2", lower_integers, KEYED},
    {"StatelessRandomUniformV2", lower_uniform, KEYED},
    {"StatelessShuffle", lower_shuffle, KEYED},
    {"StatelessTruncatedNormal", lower_truncated_normal, SEEDED},
    {"StatelessTruncatedNormalV2", lower_truncated_normal, KEYED},
    {"TruncatedNormal", lower_truncated_normal, STATEFUL, true},
    {0},
};
