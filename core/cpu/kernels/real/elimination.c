/* Factorizations and solves by row operations. They are not blocked, so they suit matrices that
 * fit the cache. */
#include <tgmath.h>

#include "cpu/kernels/real/real.h"

static inline void subtract_multiple(Real *row, const Real *other, Real factor, int64_t length)
{
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        vector_store(row + i, vector_load(row + i, LANES) - vector_load(other + i, LANES) * factor,
                     LANES);
    for (; i < length; i++)
        row[i] -= other[i] * factor;
}

static inline void divide_row(Real *row, Real divisor, int64_t length)
{
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        vector_store(row + i, vector_load(row + i, LANES) / divisor, LANES);
    for (; i < length; i++)
        row[i] /= divisor;
}

static void swap_rows(Real *matrix, int64_t first, int64_t second, int64_t length)
{
    for (Real *a = matrix + first * length, *b = matrix + second * length; length--; a++, b++) {
        Real held = *a;
        *a = *b;
        *b = held;
    }
}

static void copy_elements(void *target, const void *source, int64_t count)
{
    if (count)
        __builtin_memcpy(target, source, count * sizeof(Real));
}

/* Clears below the diagonal of the first `size` columns. Returns the sign of the row exchanges. */
static Real eliminate(Real *matrix, int64_t size, int64_t width)
{
    Real sign = 1;
    for (int64_t column = 0; column < size; column++) {
        int64_t best = column;
        for (int64_t row = column + 1; row < size; row++)
            if (fabs(matrix[row * width + column]) > fabs(matrix[best * width + column]))
                best = row;
        if (best != column) {
            swap_rows(matrix, best, column, width);
            sign = -sign;
        }
        Real *pivot = matrix + column * width + column;
        for (int64_t below = 1; below < size - column && *pivot != 0; below++) {
            Real *row = pivot + below * width;
            subtract_multiple(row + 1, pivot + 1, *row / *pivot, width - column - 1);
        }
    }
    return sign;
}

DEFINE_REAL_ROUTINE(triangulate)
{
    int64_t batch = arguments[0].integer, size = arguments[1].integer, width = arguments[2].integer;
    Real *matrices = arguments[4].pointer, *signs = arguments[5].pointer;
    copy_elements(matrices, arguments[3].pointer, batch * size * width);
    for (int64_t i = 0; i < batch; i++)
        signs[i] = eliminate(matrices + i * size * width, size, width);
}

static void substitute(const Real *upper, Real *sides, int64_t size, int64_t columns)
{
    for (int64_t row = size - 1; row >= 0; row--) {
        Real *own = sides + row * columns;
        for (int64_t known = size - 1; known > row; known--)
            subtract_multiple(own, sides + known * columns, upper[row * size + known], columns);
        divide_row(own, upper[row * size + row], columns);
    }
}

DEFINE_REAL_ROUTINE(back_substitute)
{
    int64_t batch = arguments[0].integer, size = arguments[1].integer;
    int64_t columns = arguments[2].integer;
    const Real *matrices = arguments[3].pointer;
    Real *sides = arguments[5].pointer;
    copy_elements(sides, arguments[4].pointer, batch * size * columns);
    for (int64_t i = 0; i < batch; i++)
        substitute(matrices + i * size * size, sides + i * size * columns, size, columns);
}

static bool factor_upper(Real *matrix, int64_t size)
{
    for (int64_t step = 0; step < size; step++) {
        Real *pivot = matrix + step * (size + 1);
        if (*pivot <= 0)
            return false;
        *pivot = sqrt(*pivot);
        divide_row(pivot + 1, *pivot, size - step - 1);
        for (int64_t below = 1; below < size - step; below++)
            subtract_multiple(pivot + below * (size + 1), pivot + below, pivot[below],
                              size - step - below);
    }
    return true;
}

DEFINE_REAL_ROUTINE(cholesky)
{
    int64_t batch = arguments[0].integer, size = arguments[1].integer;
    Real *matrix = arguments[3].pointer;
    copy_elements(matrix, arguments[2].pointer, batch * size * size);
    for (; batch > 0; batch--, matrix += size * size)
        if (!factor_upper(matrix, size))
            for (int64_t i = 0; i < size * size; i++)
                matrix[i] = NAN;
}
