/* The expansions behind the incomplete gamma function, each with its derivative by the shape. */
#include <math.h>

#include "cpu/kernels/kernel.h"

typedef struct {
    double value, slope;
} Dual;

typedef struct {
    double tolerance;
    int64_t most_terms;
} Limits;

static bool is_negligible(Dual change, Dual sum, Limits limits)
{
    return fabs(change.value) <= limits.tolerance * fabs(sum.value) &&
           fabs(change.slope) <= limits.tolerance * fabs(sum.slope);
}

/* The sum over n of x^n / (a (a + 1) ... (a + n)), but for its factor 1 / a. */
static Dual series(double a, double x, Limits limits)
{
    Dual term = {1, 0}, sum = term;
    for (int64_t n = 1; n <= limits.most_terms && !is_negligible(term, sum, limits); n++) {
        double share = 1 / (a + (double)n), ratio = x * share;
        term = (Dual){term.value * ratio, (term.slope - term.value * share) * ratio};
        sum = (Dual){sum.value + term.value, sum.slope + term.slope};
    }
    return sum;
}

/* Legendre's 1 / (x + 1 - a + 1 (a - 1) / (x + 3 - a + 2 (a - 2) / ...)), by Steed's method. */
static Dual continued_fraction(double a, double x, Limits limits)
{
    double inverse = 1 / (x + 1 - a);
    Dual ratio = {inverse, inverse * inverse}, change = ratio, sum = ratio;
    for (int64_t i = 1; i <= limits.most_terms && !is_negligible(change, sum, limits); i++) {
        double n = (double)i, above = n * (a - n);
        Dual carried = {above * ratio.value, n * ratio.value + above * ratio.slope};
        inverse = 1 / (x + 2 * n + 1 - a + carried.value);
        ratio = (Dual){inverse, (1 - carried.slope) * inverse * inverse};
        Dual factor = {-carried.value * inverse,
                       -carried.slope * inverse - carried.value * ratio.slope};
        change = (Dual){change.value * factor.value,
                        change.slope * factor.value + change.value * factor.slope};
        sum = (Dual){sum.value + change.value, sum.slope + change.slope};
    }
    return sum;
}

static void expand_share(const sf_run *run __attribute__((unused)), const void *context,
                         int32_t share, int32_t shares)
{
    const sf_argument *arguments = context;
    Limits limits = {arguments[2].integer ? 0x1p-26 : 0x1p-54, arguments[1].integer};
    const double *a = arguments[3].pointer, *x = arguments[4].pointer;
    double *values = arguments[5].pointer, *slopes = arguments[6].pointer;
    Range range = share_range(arguments[0].integer, 1, share, shares);
    for (int64_t i = range.first; i < range.end; i++) {
        bool is_upper = x[i] > 1 && x[i] > a[i];
        Dual sum = is_upper ? continued_fraction(a[i], x[i], limits) : series(a[i], x[i], limits);
        values[i] = sum.value;
        slopes[i] = sum.slope;
    }
}

DEFINE_ROUTINE(expand_gamma)
{
    enum { OPERATIONS = 300 };
    run_shares(run, expand_share, arguments,
               count_shares(run, (double)arguments[0].integer * OPERATIONS));
}
