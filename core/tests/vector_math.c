/* The vector functions' errors, against the C library in long double. Built once for each
 * instruction set. With an argument, it runs that many times as long and prints what it found. */
#ifndef SF_VECTOR_BYTES
#define SF_VECTOR_BYTES 64
#endif

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpu/kernels/vector_math.h"
#include "runtime/processor.h"

enum { SKIPPED = 77, VECTORS = 4000 };

/* The most that each may be off by, in units in the last place, for float32 and for float64. */
#define FUNCTIONS(X)                                                                               \
    X(exp, 1.5, 1.5)                                                                               \
    X(expm1, 2, 2.5)                                                                               \
    X(log, 1, 1)                                                                                   \
    X(log1p, 1.5, 1.5)                                                                             \
    X(tanh, 6, 3)                                                                                  \
    X(sigmoid, 3, 3)                                                                               \
    X(erf, 8, 1.5)                                                                                 \
    X(erfc, 7, 5)                                                                                  \
    X(sin, 3, 2.5)                                                                                 \
    X(cos, 3, 2.5)                                                                                 \
    X(sqrt, 0.5, 0.5)                                                                              \
    X(floor, 0, 0)                                                                                 \
    X(ceil, 0, 0)                                                                                  \
    X(rint, 0, 0)

static long double sigmoidl(long double x)
{
    return 1 / (1 + expl(-x));
}

#define AS_CALLS(name, ...)                                                                        \
    static void name##_lanes(sf_f32 *single, sf_f64 *twice)                                        \
    {                                                                                              \
        *single = sf_##name##_f32(*single);                                                        \
        *twice = sf_##name##_f64(*twice);                                                          \
    }
FUNCTIONS(AS_CALLS)

typedef struct {
    const char *name;
    void (*lanes)(sf_f32 *, sf_f64 *);
    long double (*exact)(long double);
    double limits[2];
} Function;

#define AS_FUNCTION(name, ...) {#name, name##_lanes, name##l, {__VA_ARGS__}},
static const Function functions[] = {FUNCTIONS(AS_FUNCTION)};

static const double edges[] = {0,      INFINITY, NAN,     1,       0.5,    1.5,    2.5,
                               87.3,   88.4,     88.72,   88.73,   104,    708.3,  709.78,
                               709.79, 746,      FLT_MAX, DBL_MAX, 1e-37,  1e-300, M_PI,
                               M_PI_2, 5999.99,  6000.1,  1e22,    8388609};

/* The edges with both signs; then numbers near 1, or of any size, never denormal. */
static double next_input(int index, int most_exponent)
{
    if (index < 2 * (int)(sizeof edges / sizeof *edges))
        return index % 2 ? -edges[index / 2] : edges[index / 2];
    int exponent = index % 5 ? (int)(lrand48() % 14) - 3 : (int)(mrand48() % (most_exponent - 2));
    return ldexp((1 + drand48()) * (lrand48() % 2 ? 1 : -1), exponent);
}

/* Zeros, infinities and NaNs must be just that. A result on the edge of underflow may be flushed.
 */
static double error_of(double result, long double exact, bool is_single)
{
    double rounded = is_single ? (float)exact : (double)exact, tiny = is_single ? FLT_MIN : DBL_MIN;
    if (isnan(rounded))
        return isnan(result) ? 0 : INFINITY;
    if (isinf(rounded) || exact == 0)
        return result == rounded && !signbit(result) == !signbit(rounded) ? 0 : INFINITY;
    if (fabsl(exact) < 2 * tiny)
        return fabs(result) <= 2 * tiny ? 0 : INFINITY;
    long double scaled = fabsl(ldexpl(result, -ilogbl(exact)) - ldexpl(exact, -ilogbl(exact)));
    return isnan(result) ? INFINITY : scaled / (is_single ? FLT_EPSILON : DBL_EPSILON);
}

static bool check_function(const Function *function, int vectors, bool prints)
{
    double worst[2] = {0, 0};
    for (int vector = 0; vector < vectors; vector++) {
        sf_f32 singles = {0};
        sf_f64 doubles = {0};
        for (int lane = 0; lane < SF_LANES_32; lane++)
            singles[lane] = (float)next_input(vector * SF_LANES_32 + lane, FLT_MAX_EXP);
        for (int lane = 0; lane < SF_LANES_64; lane++)
            doubles[lane] = next_input(vector * SF_LANES_64 + lane, DBL_MAX_EXP);
        sf_f32 single_results = singles;
        sf_f64 double_results = doubles;
        function->lanes(&single_results, &double_results);
        for (int lane = 0; lane < SF_LANES_32; lane++)
            worst[0] = fmax(worst[0],
                            error_of(single_results[lane], function->exact(singles[lane]), true));
        for (int lane = 0; lane < SF_LANES_64; lane++)
            worst[1] = fmax(worst[1],
                            error_of(double_results[lane], function->exact(doubles[lane]), false));
    }
    /* Where long double is no wider than double, it has an error of its own. */
    double slack = LDBL_MANT_DIG == DBL_MANT_DIG ? 2 : 0;
    bool passes = worst[0] <= function->limits[0] && worst[1] <= function->limits[1] + slack;
    if (prints || !passes)
        printf("%s: %.2f ULP in float32, %.2f in float64\n", function->name, worst[0], worst[1]);
    return passes;
}

/* Gradients such as 1 - y * y must come out as zero, and never below it. */
static bool saturates(void)
{
    bool passes = sf_tanh_f32(sf_splat_f32(-8))[0] == -1 && sf_erf_f32(sf_splat_f32(4))[0] == 1 &&
                  sf_sigmoid_f32(sf_splat_f32(16.63F))[0] < 1 &&
                  sf_sigmoid_f32(sf_splat_f32(16.64F))[0] == 1 &&
                  sf_sigmoid_f32(sf_splat_f32(-89))[0] == 0;
    for (int step = 0; step < 1 << 16; step++) {
        sf_f32 x = sf_splat_f32(3 + (float)step / (1 << 13));
        passes &= sf_tanh_f32(x)[0] <= 1 && sf_erf_f32(x)[0] <= 1;
    }
    if (!passes)
        puts("a function does not saturate");
    return passes;
}

/* Kept out of main, which must run on a CPU that lacks this instruction set. */
static __attribute__((noinline)) bool check_all(const char *rounds)
{
    processor_flush_denormals();
    bool passes = saturates();
    for (size_t index = 0; index < sizeof functions / sizeof *functions; index++)
        passes &= check_function(&functions[index],
                                 VECTORS * (rounds ? (int)strtol(rounds, 0, 10) : 1), rounds);
    return passes;
}

int main(int argument_count, char **arguments)
{
#if defined(SF_AVX512) || defined(SF_AVX2)
    if (processor_vector_bytes() < SF_VECTOR_BYTES)
        return SKIPPED;
#endif
    return !check_all(argument_count > 1 ? arguments[1] : 0);
}
