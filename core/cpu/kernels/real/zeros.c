#include "cpu/kernels/real/zeros.h"

/* The block's lines of adjacent elements. */
typedef struct {
    const Real *data;
    int64_t count, stride, length;
} Lines;

static bool has_lines(Matrix matrix)
{
    return matrix.column_stride == 1 || matrix.depth_stride == 1;
}

SF_INLINE Lines lines_of(Matrix matrix, Range depths, Range columns)
{
    const Real *data =
        matrix.data + depths.first * matrix.depth_stride + columns.first * matrix.column_stride;
    if (matrix.column_stride == 1)
        return (Lines){data, range_length(depths), matrix.depth_stride, range_length(columns)};
    return (Lines){data, range_length(columns), matrix.column_stride, range_length(depths)};
}

/* Whether every element times `factor` is zero. */
SF_INLINE bool gives_zeros(Lines lines, Real factor)
{
    Mask found = {0};
    int64_t whole = lines.length / LANES * LANES;
    for (int64_t line = 0; line < lines.count; line++, lines.data += lines.stride) {
        for (int64_t at = 0; at < whole; at += LANES)
            found |= (Mask)(vector_load(lines.data + at, LANES) * factor);
        if (whole < lines.length)
            found |= (Mask)(vector_load(lines.data + whole, lines.length - whole) * factor);
    }
    found = (found & ~(Mask)vector_splat(-0.0)) != 0;
    return add_lanes((Vector)(found & (Mask)vector_splat(1))) == 0;
}

Range nonzero_depths(Matrix a, Range rows, Range depths)
{
    enum { STEP = 16 };
    if (!has_lines(a))
        return depths;
    while (range_length(depths) >= STEP &&
           gives_zeros(lines_of(a, (Range){depths.end - STEP, depths.end}, rows), 1))
        depths.end -= STEP;
    while (range_length(depths) >= STEP &&
           gives_zeros(lines_of(a, range_piece(depths, depths.first, STEP), rows), 1))
        depths.first += STEP;
    return depths;
}

bool is_surely_finite(Matrix b, Range depths, Range columns)
{
    return has_lines(b) && gives_zeros(lines_of(b, depths, columns), 0);
}
