/* Gamma, Poisson, binomial and categorical draws. They take words from the stream in the order that
 * TensorFlow does, and round as it does, so that every accept or reject falls the same way. */
#include <float.h>

#include "cpu/kernels/philox.h"

enum { BLOCKS_PER_DRAW = 256, BLOCKS_PER_WAIT = 42, DRAW_OPERATIONS = 300 };

/* A block makes two numbers, and TensorFlow uses the second one first. */
typedef struct {
    Philox philox;
    double uniforms[2], normals[2];
    int uniforms_left, normals_left;
} Source;

static Source source_at(Philox philox, int64_t block)
{
    return (Source){.philox = skip_blocks(philox, block)};
}

static double next_uniform(Source *source)
{
    if (!source->uniforms_left) {
        uint32_t words[BLOCK_WORDS];
        next_block(&source->philox, words);
        source->uniforms[0] = uniform_f64(words);
        source->uniforms[1] = uniform_f64(words + 2);
        source->uniforms_left = 2;
    }
    return source->uniforms[--source->uniforms_left];
}

static double next_normal(Source *source)
{
    if (!source->normals_left) {
        uint32_t words[BLOCK_WORDS];
        next_block(&source->philox, words);
        normal_pair_f64(words, source->normals);
        source->normals_left = 2;
    }
    return source->normals[--source->normals_left];
}

/* Draw number `draw` of the call, for the parameters at `position`. */
typedef double (*Draw)(Philox philox, int64_t draw, const sf_argument *parameters,
                       int64_t position);

static double parameter_at(sf_argument parameter, int64_t position)
{
    return ((const double *)parameter.pointer)[position];
}

/* Marsaglia and Tsang, "A simple method for generating gamma variables" (2000). */
static double draw_gamma(Philox philox, int64_t draw, const sf_argument *parameters,
                         int64_t position)
{
    Source source = source_at(philox, draw * BLOCKS_PER_DRAW);
    double shape = parameter_at(parameters[0], position);
    if (shape == 1)
        return -log1p(-next_uniform(&source));
    double mode = shape < 1 ? shape + 2.0 / 3 : shape - 1.0 / 3, spread = 1.0 / 3 / sqrt(mode);
    double cube = 0;
    for (bool is_accepted = false; !is_accepted;) {
        double normal = next_normal(&source), root = 1 + spread * normal, square = normal * normal;
        if (root <= 0)
            continue;
        cube = root * root * root;
        double level = next_uniform(&source);
        is_accepted = level < 1 - 0.0331 * square * square ||
                      log(level) < 0.5 * square + mode * (1 - cube + log(cube));
    }
    return shape < 1 ? mode * cube * pow(next_uniform(&source), 1 / shape) : mode * cube;
}

/* Hormann's transformed rejection with squeeze (1993) proposes a whole number under a hat
 * function, and a level to hold against it. */
typedef struct {
    double value, level;
    double margin; /* from the edge of the uniform draw: small in the tails */
    double hat;
} Proposal;

static Proposal propose(Source *source, double tail, double width, double center, double shift)
{
    double offset = next_uniform(source) - 0.5, margin = 0.5 - fabs(offset);
    double value = floor((2 * tail / margin + width) * offset + center + shift);
    return (Proposal){value, next_uniform(source), margin, tail / (margin * margin) + width};
}

static double reject_poisson(Source *source, double rate)
{
    double width = 0.931 + 2.53 * sqrt(rate), tail = -0.059 + 0.02483 * width;
    double scale = 1.1239 + 1.1328 / (width - 3.4), sure_level = 0.9277 - 3.6224 / (width - 2);
    for (;;) {
        Proposal next = propose(source, tail, width, rate, 0.43);
        if (next.margin >= 0.07 && next.level <= sure_level)
            return next.value;
        bool is_hopeless = next.value < 0 || (next.margin < 0.013 && next.level > next.margin);
        if (!is_hopeless && log(next.level * scale / next.hat) <=
                                -rate + next.value * log(rate) - lgamma(next.value + 1))
            return next.value;
    }
}

static double draw_poisson(Philox philox, int64_t draw, const sf_argument *parameters,
                           int64_t position)
{
    Source source = source_at(philox, draw * BLOCKS_PER_DRAW);
    double rate = parameter_at(parameters[0], position);
    if (!(rate <= DBL_MAX))
        return rate;
    if (rate >= 10)
        return reject_poisson(&source, rate);
    /* Count the arrivals in a unit of time. */
    double threshold = exp(-rate), product = next_uniform(&source);
    int arrivals = 0;
    for (; product > threshold; arrivals++)
        product *= next_uniform(&source);
    return arrivals;
}

/* What Stirling's formula leaves out of log(n!). */
static double stirling_error(double n)
{
    double next = n + 1, square = next * next, whole = floor(next);
    if (n <= 9)
        return lgamma(whole) - (whole - 0.5) * log(whole) + whole - 0.5 * log(2 * M_PI);
    return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / square) / square) / next;
}

/* log(P(value) / P(mode)) for the binomial distribution. */
static double log_binomial_ratio(double trials, double chance, double value)
{
    double odds = chance / (1 - chance), mode = floor((trials + 1) * chance);
    double above_mode = trials - mode + 1, above_value = trials - value + 1;
    return (mode + 0.5) * log((mode + 1) / (odds * above_mode)) +
           (trials + 1) * log(above_mode / above_value) +
           (value + 0.5) * log(odds * above_value / (value + 1)) + stirling_error(mode) +
           stirling_error(trials - mode) - stirling_error(value) - stirling_error(trials - value);
}

static double reject_binomial(Source source, double trials, double chance)
{
    double deviation = sqrt(trials * chance * (1 - chance)), width = 1.15 + 2.53 * deviation;
    double tail = -0.0873 + 0.0248 * width + 0.01 * chance;
    double scale = (2.83 + 5.1 / width) * deviation, sure_level = 0.92 - 4.2 / width;
    for (;;) {
        Proposal next = propose(&source, tail, width, trials * chance + 0.5, 0);
        if (next.margin >= 0.07 && next.level <= sure_level)
            return next.value;
        if (next.value >= 0 && next.value <= trials &&
            log(next.level * scale / next.hat) <= log_binomial_ratio(trials, chance, next.value))
            return next.value;
    }
}

/* Counts the geometric waits for a success that fit into the trials. */
static double count_successes(Source source, double trials, double chance)
{
    double log_failure = log1p(-chance), used = 0;
    int successes = -1;
    for (; used <= trials; successes++)
        used += ceil(log(next_uniform(&source)) / log_failure);
    return successes;
}

static double draw_binomial(Philox philox, int64_t draw, const sf_argument *parameters,
                            int64_t position)
{
    double trials = parameter_at(parameters[0], position),
           chance = parameter_at(parameters[1], position);
    if (trials <= 0 || chance <= 0)
        return 0;
    if (chance >= 1)
        return trials;
    /* Draw the rarer outcome. Its mean is rounded to the parameters' own type. */
    double rarer = chance <= 0.5 ? chance : 1 - chance, mean = trials * rarer;
    if (!isfinite(mean))
        return NAN;
    double count = (parameters[2].integer ? (float)mean : mean) >= 10
                       ? reject_binomial(source_at(philox, draw * BLOCKS_PER_DRAW), trials, rarer)
                       : count_successes(source_at(philox, draw * BLOCKS_PER_WAIT), trials, rarer);
    return chance <= 0.5 ? count : trials - count;
}

typedef struct {
    Draw draw;
    const sf_argument *arguments;
    double *result;
} Draws;

/* The draws are numbered by parameter first, but laid out by sample first. */
static void draw_share(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    (void)run;
    const Draws *draws = context;
    const sf_argument *arguments = draws->arguments;
    int64_t samples = arguments[3].integer, positions = arguments[4].integer;
    Range own = share_range(samples * positions, 1, share, count);
    for (int64_t index = own.first; index < own.end; index++) {
        int64_t position = index % positions;
        draws->result[index] =
            draws->draw(read_philox(arguments), position * samples + index / positions,
                        arguments + 5, position);
    }
}

static void draw_all(const sf_run *run, const sf_argument *arguments, Draw draw,
                     int parameter_count)
{
    Draws draws = {draw, arguments, arguments[5 + parameter_count].pointer};
    double count = (double)arguments[3].integer * arguments[4].integer;
    run_shares(run, draw_share, &draws, count_shares(run, count * DRAW_OPERATIONS));
}

DEFINE_ROUTINE(random_gamma)
{
    draw_all(run, arguments, draw_gamma, 1);
}

DEFINE_ROUTINE(random_poisson)
{
    draw_all(run, arguments, draw_poisson, 1);
}

DEFINE_ROUTINE(random_binomial)
{
    draw_all(run, arguments, draw_binomial, 3);
}

/* The number of sorted `totals` that are no more than `level`. */
static int64_t count_up_to(const double *totals, int64_t count, double level)
{
    Range open = {0, count};
    while (open.first < open.end) {
        int64_t middle = open.first + range_length(open) / 2;
        if (totals[middle] <= level)
            open.first = middle + 1;
        else
            open.end = middle;
    }
    return open.first;
}

DEFINE_ROUTINE(pick_categories)
{
    int64_t rows = arguments[0].integer, classes = arguments[1].integer,
            samples = arguments[2].integer;
    const double *weights = arguments[3].pointer, *uniforms = arguments[4].pointer;
    int64_t *result = arguments[5].pointer;
    double *totals = arguments[6].pointer;
    for (int64_t row = 0; row < rows; row++) {
        double total = 0;
        for (int64_t index = 0; index < classes; index++)
            totals[index] = total += *weights++;
        for (int64_t sample = 0; sample < samples; sample++)
            *result++ = count_up_to(totals, classes, *uniforms++ * total);
    }
}
