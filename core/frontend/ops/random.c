/* Random ops, on TensorFlow's own Philox streams. */
#include "frontend/ops/random.h"

#include <float.h>
#include <math.h>

#include "frontend/encodings.h"
#include "frontend/ops/formulas.h"

enum { PHILOX = 1, AUTOMATIC = 3, BLOCKS_PER_DRAW = 256, STATE_WORDS = 3 };

#define STREAM_NODES(stream) (stream).key, (stream).low, (stream).high

bool has_seed(const TfOp *tf_op)
{
    return int_attribute(tf_op, "seed", 0) || int_attribute(tf_op, "seed2", 0);
}

static Stream stream_of_seed(const TfOp *tf_op, int index)
{
    Program *program = tf_op->program;
    Node *two = index_constant(program, 2), *seed = conform(input(tf_op, index), SHAPE(two));
    /* XLA takes each seed's low half, without its sign. */
    seed = cast(cast(seed, program->options.uses_xla ? U32 : I64), U64);
    Stream mixer = {integer_constant(program, U64, 0x02461E293EC8F720), scalar_at(seed, 0),
                    scalar_at(seed, 1)};
    Node *mixed =
        call_routine(ROUTINE_RANDOM_LONG_BITS, NODES(STREAM_NODES(mixer), two), U64, SHAPE(two));
    return (Stream){scalar_at(mixed, 0), like(mixer.key, 0), scalar_at(mixed, 1)};
}

static void require_philox(const TfOp *tf_op, int index)
{
    Node *algorithm = scalar_input(tf_op, index);
    if (is_constant(algorithm) && algorithm->number != PHILOX && algorithm->number != AUTOMATIC)
        decline(tf_op->context, DECLINE_VALUE, "the random algorithm is not Philox");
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
static Stream take_stream(const TfOp *tf_op, int first, Node *blocks)
{
    if (tf_op->program->options.uses_xla && tf_op->variant == SEEDED)
        decline(tf_op->context, DECLINE_XLA_RANDOM, "%s", tf_op->node->op);
    if (tf_op->variant == SEEDED)
        return stream_of_seed(tf_op, first);
    if (tf_op->variant == KEYED) {
        require_philox(tf_op, first + 2);
        Node *counter = leading_words(input(tf_op, first + 1), 2);
        return (Stream){scalar_input(tf_op, first), scalar_at(counter, 0), scalar_at(counter, 1)};
    }
    List results = stream_advance(tf_op->stream, blocks)->results;
    return (Stream){results.items[0], results.items[1], results.items[2]};
}

Draws take_draws(const TfOp *tf_op, Shape shape)
{
    Node *count = size_between(tf_op->program, &shape, 0, shape.rank);
    return (Draws){shape, count,
                   take_stream(tf_op, 1, multiply(count, like(count, BLOCKS_PER_DRAW)))};
}

/* The operands that follow the first one and the stream's. */
static Node *parameter_input(const TfOp *tf_op, int index)
{
    return input(tf_op, 1 + tf_op->variant + index);
}

Dtype result_dtype(const TfOp *tf_op, const char *name, int dtypes)
{
    Dtype dtype = dtype_attribute(tf_op, name, DTYPE_COUNT);
    if (!dtype_in(dtype, dtypes) || dtype_info[dtype].bytes < 4)
        decline(tf_op->context, DECLINE_DTYPE, "%s of %s", tf_op->node->op, dtype_info[dtype].name);
    return dtype;
}

static Node *call_draws(Routine routine, const Draws *draws, Dtype dtype)
{
    Node *flat = call_routine(routine, NODES(STREAM_NODES(draws->stream), draws->count), dtype,
                              SHAPE(draws->count));
    return reshape(flat, draws->shape);
}

Node *random_words(const Draws *draws, Dtype dtype)
{
    return dtype_info[dtype].bytes == 4 ? call_draws(ROUTINE_RANDOM_BITS, draws, U32)
                                        : call_draws(ROUTINE_RANDOM_LONG_BITS, draws, U64);
}

/* The low bits of each word fill a fraction of so many places. */
static Node *narrow_uniform(const Draws *draws, int places)
{
    Node *words = random_words(draws, F32);
    Node *fraction = cast(bitcast(both(words, like(words, (1 << places) - 1)), I32), F32);
    return multiply(fraction, like(fraction, ldexp(1, -places)));
}

static Node *uniform(const Draws *draws, Dtype dtype)
{
    if (dtype == F32)
        return narrow_uniform(draws, FLT_MANT_DIG - 1);
    Node *words = random_words(draws, dtype);
    /* The first word, which is the low one here, makes the fraction's high bits. */
    Node *high = binary(OP_SHIFT_LEFT, both(words, like(words, 0xFFFFF)), like(words, 32));
    Node *fraction =
        cast(bitcast(either(high, binary(OP_SHIFT_RIGHT, words, like(words, 32))), I64), F64);
    return multiply(fraction, like(fraction, DBL_EPSILON));
}

static void lower_uniform(TfOp *tf_op)
{
    Draws draws = take_draws(tf_op, shape_input(tf_op, 0));
    int64_t dtype = int_attribute(tf_op, "dtype", 0);
    output(tf_op, 0,
           rounding_of(dtype) ? narrow_uniform(&draws, fraction_places(dtype))
                              : uniform(&draws, result_dtype(tf_op, "dtype", FLOATS)));
}

static void lower_full_integers(TfOp *tf_op)
{
    Draws draws = take_draws(tf_op, shape_input(tf_op, 0));
    Dtype dtype = result_dtype(tf_op, "dtype", INTEGERS);
    output(tf_op, 0, cast(random_words(&draws, dtype), dtype));
}

static void lower_integers(TfOp *tf_op)
{
    Node *lowest = parameter_input(tf_op, 0), *limit = parameter_input(tf_op, 1);
    Dtype dtype = result_dtype(tf_op, tf_op->variant == STATEFUL ? "Tout" : "dtype", SIGNED);
    expect_rank(lowest, 0);
    expect_rank(limit, 0);
    Draws draws = take_draws(tf_op, shape_input(tf_op, 0));
    require(either(less(lowest, limit), equal(draws.count, like(draws.count, 0))),
            "minval is not below maxval");
    Node *words = random_words(&draws, dtype), *start = cast(lowest, words->dtype);
    Node *offsets = binary(OP_REMAINDER, words, subtract(cast(limit, words->dtype), start));
    output(tf_op, 0, cast(add(start, offsets), dtype));
}

static void output_reals(TfOp *tf_op, Routine routine)
{
    Draws draws = take_draws(tf_op, shape_input(tf_op, 0));
    Dtype dtype = result_dtype(tf_op, "dtype", FLOATS);
    output(tf_op, 0, call_draws(routine + (dtype == F64), &draws, dtype));
}

static void lower_normal(TfOp *tf_op)
{
    output_reals(tf_op, ROUTINE_RANDOM_NORMAL_F32);
}

static void lower_truncated_normal(TfOp *tf_op)
{
    output_reals(tf_op, ROUTINE_TRUNCATED_NORMAL_F32);
}

/* Draws whose shape ends with that of their parameters. A stateful op's operand leaves that out. */
static Draws take_draws_for(const TfOp *tf_op, const Shape *parameters, Node **samples)
{
    Shape shape = shape_input(tf_op, 0);
    if (tf_op->variant == STATEFUL)
        shape_extend(&shape, parameters, 0, parameters->rank);
    int leading = shape.rank - parameters->rank;
    if (leading < 0)
        decline(tf_op->context, DECLINE_SHAPE, "the parameters have more axes than the result");
    for (int axis = 0; axis < parameters->rank; axis++)
        require(equal(shape.extents[leading + axis], parameters->extents[axis]),
                "Shape passed in must end with broadcasted shape.");
    require_countable(&shape);
    *samples = size_between(tf_op->program, &shape, 0, leading);
    return take_draws(tf_op, shape);
}

static Node *draw_for(const TfOp *tf_op, Routine routine, Node *parameter)
{
    Node *samples, *flat = flatten(cast(parameter, F64));
    Draws draws = take_draws_for(tf_op, &parameter->shape, &samples);
    return reshape(call_routine(routine,
                                NODES(STREAM_NODES(draws.stream), samples, size_of(flat), flat),
                                F64, SHAPE(draws.count)),
                   draws.shape);
}

static void lower_gamma(TfOp *tf_op)
{
    Node *alpha = parameter_input(tf_op, 0);
    output(tf_op, 0, cast(draw_for(tf_op, ROUTINE_RANDOM_GAMMA, alpha), alpha->dtype));
}

static void lower_poisson(TfOp *tf_op)
{
    Node *rate = cast(parameter_input(tf_op, 0), F64);
    Dtype dtype = result_dtype(tf_op, "dtype", FLOATS | SIGNED);
    /* Near the result's limit TensorFlow draws again, so leave that to it. */
    require(less(rate, like(rate, dtype == I32 ? 0x1p30 : 0x1p62)), "The rate is too large");
    output(tf_op, 0, cast(draw_for(tf_op, ROUTINE_RANDOM_POISSON, rate), dtype));
}

static void lower_binomial(TfOp *tf_op)
{
    Node *trials = parameter_input(tf_op, 0), *chances = parameter_input(tf_op, 1), *samples;
    if (!dtype_in(trials->dtype, FLOATS))
        decline(tf_op->context, DECLINE_DTYPE, "binomial parameters are integers");
    Shape shape = broadcast_shapes(&trials->shape, &chances->shape);
    Node *is_single = index_constant(tf_op->program, trials->dtype == F32);
    require(not_equal(unary(OP_MAGNITUDE, trials), like(trials, INFINITY)),
            "The count is infinite");
    trials = flatten(broadcast_to(cast(trials, F64), shape));
    chances = flatten(broadcast_to(cast(chances, F64), shape));
    Draws draws = take_draws_for(tf_op, &shape, &samples);
    Node *flat = call_routine(
        ROUTINE_RANDOM_BINOMIAL,
        NODES(STREAM_NODES(draws.stream), samples, size_of(trials), trials, chances, is_single),
        F64, SHAPE(draws.count));
    output(tf_op, 0,
           cast(reshape(flat, draws.shape), result_dtype(tf_op, "dtype", FLOATS | SIGNED)));
}

static void lower_shuffle(TfOp *tf_op)
{
    Node *x = input(tf_op, 0);
    if (x->shape.rank == 0) {
        output(tf_op, 0, x);
        return;
    }
    /* One word for each row but the last, and none for an empty tensor. */
    Node *rows = x->shape.extents[0], *zero = like(rows, 0);
    Node *blocks = binary(OP_QUOTIENT, add(rows, like(rows, 2)), like(rows, 4));
    Draws draws = {SHAPE(rows), rows,
                   take_stream(tf_op, 1, choose(equal(size_of(x), zero), zero, blocks))};
    output(tf_op, 0, gather_axis(x, call_draws(ROUTINE_RANDOM_PERMUTATION, &draws, I64), 0, 0));
}

/* TensorFlow splits the rows among its threads once its estimate of their cost reaches this, and
 * the draws then depend on how many threads it has. */
static const double SPLITTING_COST = 210000;

static void expect_unsplit(const TfOp *tf_op, Node *rows, Node *classes, Node *samples)
{
    bool is_unseeded = tf_op->variant == STATEFUL && !has_seed(tf_op);
    if (is_unseeded || is_filled_with(rows, 1))
        return;
    double count = (double)constant_of(classes);
    double cost = floor(50 * ((double)constant_of(samples) * log(count) / log(2) + count));
    if ((double)constant_of(rows) * cost >= SPLITTING_COST)
        decline(tf_op->context, DECLINE_TOO_LARGE,
                "this many seeded categorical draws depend on TensorFlow's thread count");
}

static void lower_categorical(TfOp *tf_op)
{
    Node *logits = cast(input(tf_op, 0), F64),
         *samples = checked_extent(as_index(scalar_input(tf_op, 1)));
    expect_rank(logits, 2);
    Node *rows = logits->shape.extents[0], *classes = logits->shape.extents[1];
    require(less(like(classes, 0), classes), "num_classes should be positive");
    expect_unsplit(tf_op, rows, classes, samples);

    Node *counts = is_finite(logits);
    Node *largest = reduce(OP_MAXIMUM, choose(counts, logits, like(logits, -DBL_MAX)), 1 << 1);
    Node *weights = choose(counts, unary(OP_EXP, subtract(logits, largest)), like(logits, 0));

    /* Each row reserves two draws for each sample, with the samples rounded up to fours. */
    Node *fours = binary(OP_QUOTIENT, add(samples, like(samples, 3)), like(samples, 4));
    Node *blocks = multiply(multiply(rows, fours), like(rows, 8 * BLOCKS_PER_DRAW));
    Draws draws = {SHAPE(rows, samples), multiply_extents(rows, samples),
                   take_stream(tf_op, 2, blocks)};
    const ResultType types[] = {{I64, draws.shape}, {F64, SHAPE(classes)}};
    Node *call =
        call_results(ROUTINE_PICK_CATEGORIES,
                     NODES(rows, classes, samples, weights, uniform(&draws, F64)), types, 2);
    output(tf_op, 0, cast(call->results.items[0], result_dtype(tf_op, "output_dtype", SIGNED)));
}

static void lower_algorithm(TfOp *tf_op)
{
    output(tf_op, tf_op->node->output_count - 1, integer_constant(tf_op->program, I32, PHILOX));
}

static void lower_key_and_counter(TfOp *tf_op)
{
    Stream stream = stream_of_seed(tf_op, 0);
    output(tf_op, 0, shape_tensor(tf_op->program, &SHAPE(stream.key), U64));
    output(tf_op, 1, shape_tensor(tf_op->program, &SHAPE(stream.low, stream.high), U64));
    if (tf_op->variant)
        lower_algorithm(tf_op);
}

/* A tf.random.Generator's variable holds the counter's low and high halves, then the key. */
static void lower_read_and_skip(TfOp *tf_op)
{
    require_philox(tf_op, 1);
    Node *variable = read_variable(tf_op, 0), *state = leading_words(variable, STATE_WORDS);
    Node *draws = cast(scalar_input(tf_op, 2), U64),
         *blocks = multiply(draws, like(draws, BLOCKS_PER_DRAW));
    Node *low = add(scalar_at(state, 0), blocks),
         *high = add(scalar_at(state, 1), cast(less(low, blocks), U64));
    Node *next = shape_tensor(tf_op->program, &SHAPE(low, high, scalar_at(state, 2)), I64);
    Box box = whole_box(next);
    assign_variable(tf_op, 0, update_box(variable, next, &box, OP_NONE));
    output(tf_op, 0, cast(state, I64));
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
