/* Discrete Fourier transforms by Stockham's algorithm, with one line in each lane of a vector. */
#include <math.h>

#include "cpu/kernels/real/transpose.h"

typedef struct {
    Vector real, imaginary;
} Pair;

typedef struct {
    int64_t lines, length, inner;
    const Real *given[2];
    Real *found[2];
    const Real *roots; /* the cosine and sine of each -2 pi i / length */
    Real *work;
} Transform;

/* One pass splits `count` interleaved transforms of `radix * rest` points each by its radix. */
typedef struct {
    int64_t radix, rest, count;
    const Real *roots, *from;
    Real *to;
} Pass;

SF_INLINE Pair load_pair(const Real *pairs, int64_t at)
{
    return (Pair){vector_load(pairs + 2 * at * LANES, LANES),
                  vector_load(pairs + (2 * at + 1) * LANES, LANES)};
}

SF_INLINE void store_pair(Real *pairs, int64_t at, Pair pair)
{
    vector_store(pairs + 2 * at * LANES, pair.real, LANES);
    vector_store(pairs + (2 * at + 1) * LANES, pair.imaginary, LANES);
}

SF_INLINE Pair plus(Pair a, Pair b)
{
    return (Pair){a.real + b.real, a.imaginary + b.imaginary};
}

SF_INLINE Pair minus(Pair a, Pair b)
{
    return (Pair){a.real - b.real, a.imaginary - b.imaginary};
}

SF_INLINE Pair turned(Pair a, const Real *roots, int64_t root)
{
    Vector cosine = vector_splat(roots[2 * root]), sine = vector_splat(roots[2 * root + 1]);
    return (Pair){a.real * cosine - a.imaginary * sine, a.real * sine + a.imaginary * cosine};
}

SF_INLINE void combine_two(const Pass *pass, int64_t from, int64_t to, int64_t root)
{
    Pair a = load_pair(pass->from, from),
         b = load_pair(pass->from, from + pass->count * pass->rest);
    store_pair(pass->to, to, plus(a, b));
    store_pair(pass->to, to + pass->count, turned(minus(a, b), pass->roots, root));
}

SF_INLINE void combine_four(const Pass *pass, int64_t from, int64_t to, int64_t root)
{
    Pair x[4];
    FOR_UNROLLED (int i = 0; i < 4; i++)
        x[i] = load_pair(pass->from, from + i * pass->count * pass->rest);
    Pair evens = plus(x[0], x[2]), odds = plus(x[1], x[3]), first = minus(x[0], x[2]);
    Pair second = {x[1].imaginary - x[3].imaginary, x[3].real - x[1].real};
    Pair y[] = {plus(first, second), minus(evens, odds), minus(first, second)};
    store_pair(pass->to, to, plus(evens, odds));
    FOR_UNROLLED (int i = 1; i < 4; i++)
        store_pair(pass->to, to + i * pass->count, turned(y[i - 1], pass->roots, i * root));
}

SF_INLINE void combine_any(const Pass *pass, int64_t from, int64_t to, int64_t root)
{
    int64_t step = pass->count * pass->rest;
    for (int64_t k = 0; k < pass->radix; k++) {
        Pair sum = load_pair(pass->from, from);
        for (int64_t j = 1, power = 0; j < pass->radix; j++) {
            power += power + k < pass->radix ? k : k - pass->radix;
            sum = plus(sum,
                       turned(load_pair(pass->from, from + j * step), pass->roots, power * step));
        }
        store_pair(pass->to, to + k * pass->count, turned(sum, pass->roots, k * root));
    }
}

static void run_pass(Pass pass)
{
    for (int64_t root = 0; root < pass.count * pass.rest; root += pass.count)
        for (int64_t i = 0; i < pass.count; i++) {
            if (pass.radix == 4)
                combine_four(&pass, root + i, 4 * root + i, root);
            else if (pass.radix == 2)
                combine_two(&pass, root + i, 2 * root + i, root);
            else
                combine_any(&pass, root + i, pass.radix * root + i, root);
        }
}

/* Returns whichever of the two buffers ends with the result. */
static const Real *transform_lanes(const Transform *job, Real *from, Real *to)
{
    for (int64_t rest = job->length, count = 1; rest > 1;) {
        int64_t radix = rest % 4 ? 2 : 4;
        while (rest % radix)
            radix++;
        rest /= radix;
        run_pass((Pass){radix, rest, count, job->roots, from, to});
        count *= radix;
        Real *spare = from;
        from = to;
        to = spare;
    }
    return from;
}

/* Where the lines of one vector start. Lanes past `count` repeat the last line. */
typedef struct {
    int64_t count, starts[LANES];
    bool are_rows, are_adjacent;
} Lanes;

static Lanes lanes_from(const Transform *job, Range lines)
{
    Lanes lanes = {smaller(LANES, lines.end - lines.first)};
    for (int64_t lane = 0; lane < LANES; lane++) {
        int64_t line = smaller(lines.first + lane, lines.end - 1);
        lanes.starts[lane] = line / job->inner * job->length * job->inner + line % job->inner;
    }
    lanes.are_rows = lanes.count == LANES && job->inner == 1 && job->length >= LANES;
    lanes.are_adjacent =
        lanes.count == LANES && lanes.starts[LANES - 1] == lanes.starts[0] + LANES - 1;
    return lanes;
}

enum { PAIR = 2 * LANES };

static void read_part(const Transform *job, const Lanes *lanes, const Real *source, Real *work)
{
    int64_t length = job->length, inner = job->inner;
    const Real *first = source + lanes->starts[0];
    if (lanes->are_rows)
        for (int64_t next = 0; next < length; next += PART) {
            int64_t at = smaller(next, length - PART);
            transpose_block(work + at * PAIR, PAIR, first + at, length);
        }
    else if (lanes->are_adjacent)
        for (int64_t at = 0; at < length; at++)
            vector_store(work + at * PAIR, vector_load(first + at * inner, LANES), LANES);
    else
        for (int64_t at = 0; at < length; at++)
            FOR_UNROLLED (int lane = 0; lane < LANES; lane++)
                work[at * PAIR + lane] = source[lanes->starts[lane] + at * inner];
}

static void write_part(const Transform *job, const Lanes *lanes, const Real *work, Real *target)
{
    int64_t length = job->length, inner = job->inner;
    Real *first = target + lanes->starts[0];
    if (lanes->are_rows)
        for (int64_t lane = 0; lane < LANES; lane += PART)
            for (int64_t next = 0; next < length; next += LANES) {
                int64_t at = smaller(next, length - LANES);
                transpose_block(first + lane * length + at, length, work + at * PAIR + lane, PAIR);
            }
    else if (lanes->are_adjacent)
        for (int64_t at = 0; at < length; at++)
            vector_store(first + at * inner, vector_load(work + at * PAIR, LANES), LANES);
    else
        for (int64_t lane = 0; lane < lanes->count; lane++)
            for (int64_t at = 0; at < length; at++)
                target[lanes->starts[lane] + at * inner] = work[at * PAIR + lane];
}

static void transform_share(const sf_run *run __attribute__((unused)), const void *context,
                            int32_t share, int32_t shares)
{
    const Transform *job = context;
    Real *work = job->work + job->length * 2 * PAIR * share;
    for (Range lines = share_range(job->lines, LANES, share, shares); lines.first < lines.end;
         lines.first += LANES) {
        Lanes lanes = lanes_from(job, lines);
        for (int64_t part = 0; part < 2; part++)
            read_part(job, &lanes, job->given[part], work + part * LANES);
        const Real *result = transform_lanes(job, work, work + job->length * PAIR);
        for (int64_t part = 0; part < 2; part++)
            write_part(job, &lanes, result + part * LANES, job->found[part]);
    }
}

/* The quarter turns are exact, and the second half mirrors the first. */
static void fill_roots(Real *roots, int64_t length)
{
    for (int64_t i = 0; 2 * i <= length; i++) {
        double angle = 2 * M_PI * (double)i / (double)length;
        int64_t mirror = i ? length - i : 0;
        roots[2 * i] = roots[2 * mirror] = 4 * i == length ? 0 : (Real)cos(angle);
        roots[2 * mirror + 1] = 2 * i == length ? 0 : (Real)sin(angle);
        roots[2 * i + 1] = -roots[2 * mirror + 1];
    }
}

DEFINE_REAL_ROUTINE(fourier)
{
    int64_t length = arguments[1].integer, inner = arguments[2].integer;
    Transform job = {arguments[0].integer * inner,
                     length,
                     inner,
                     {arguments[4].pointer, arguments[5].pointer},
                     {arguments[6].pointer, arguments[7].pointer},
                     arguments[8].pointer,
                     arguments[9].pointer};
    fill_roots(arguments[8].pointer, length);
    int64_t shares = count_shares(run, 4.0 * (double)(job.lines * length));
    run_shares(run, transform_share, &job, (int32_t)smaller(shares, arguments[3].integer));
}
