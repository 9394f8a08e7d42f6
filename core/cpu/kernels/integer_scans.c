/* Running sums and products of integers, which wrap. */
#include "cpu/kernels/scan.h"

DEFINE_ROUTINE(running_sum_i64)
{
    SCAN(uint64_t, total + next);
}

DEFINE_ROUTINE(running_product_i64)
{
    SCAN(uint64_t, total *next);
}
