/* Running sums and products of floats. */
#include <tgmath.h>

#include "cpu/kernels/real/real.h"
#include "cpu/kernels/scan.h"

static Real log_of_sum(Real a, Real b)
{
    Real low = b < a ? b : a, high = b < a ? a : b;
    return high == -INFINITY && low == high ? high : log1p(exp(low - high)) + high;
}

DEFINE_REAL_ROUTINE(running_sum)
{
    SCAN(Real, total + next);
}

DEFINE_REAL_ROUTINE(running_product)
{
    SCAN(Real, total * next);
}

DEFINE_REAL_ROUTINE(running_log_sum)
{
    SCAN(Real, log_of_sum(total, next));
}
