/* Winograd's F(2x2, 3x3): a tile of 2 by 2 outputs from 16 products a channel, where the direct sum
 * takes 36. With the 4 by 4 inputs d and the filter g, the tile is At [(G g Gt) * (Bt d B)] A, so
 * each of the 16 points is a matrix product over the channels. */
#ifndef SF_WINOGRAD_H
#define SF_WINOGRAD_H

#include "cpu/kernels/real/pack.h"
#include "cpu/kernels/window.h"

enum { POINTS = 16, TAPS = 9 };

typedef struct {
    const Real *data;
    int64_t height, width, channels;
} Images;

/* The outputs are cut into tiles, which are numbered through the batch. */
typedef struct {
    int64_t count, down, across;
    int64_t top, left; /* the padding */
} Tiling;

typedef struct {
    int64_t image, line, column; /* of its first output */
} Corner;

static inline Corner corner_of(const Tiling *tiling, int64_t tile)
{
    int64_t line = tile / tiling->across;
    return (Corner){line / tiling->down, line % tiling->down * 2, tile % tiling->across * 2};
}

static inline Corner next_corner(const Tiling *tiling, Corner corner)
{
    if (corner.column + 2 < 2 * tiling->across)
        return (Corner){corner.image, corner.line, corner.column + 2};
    if (corner.line + 2 < 2 * tiling->down)
        return (Corner){corner.image, corner.line + 2, 0};
    return (Corner){corner.image + 1, 0, 0};
}

/* The distance between the points' matrices. The extra line keeps them out of one cache set. */
static inline int64_t point_stride(int64_t rows, int64_t columns)
{
    return round_up(rows * columns, 2 * LINE) + LINE;
}

/* Whether the window is of this kind, and large enough to repay the transforms. */
#define winograd_suits REAL_NAME(winograd_suits)
bool winograd_suits(const Window *window);

/* Whether the elements are finite, and so small that no sum of their products can overflow. The
 * transforms subtract, so they would make NaN where the direct sum has an infinity. */
#define winograd_is_tame REAL_NAME(winograd_is_tame)
bool winograd_is_tame(const sf_run *run, const Real *data, int64_t count);

/* Writes Bt d B for these tiles and channels: a matrix for each point, with a row for each tile. */
#define transform_inputs REAL_NAME(transform_inputs)
void transform_inputs(const Images *images, const Tiling *tiling, Range tiles, Range channels,
                      Real *points, int64_t stride);

/* Multiplies rows of a, which `tile` describes but for its segment, by a dense `depth` by
 * `panel->columns` matrix. */
#define multiply_point REAL_NAME(multiply_point)
void multiply_point(Tile tile, const Panel *panel, int64_t rows, int64_t depth);

/* Each of these does the work of its routine and returns true, or does nothing. */
#define winograd_convolve REAL_NAME(winograd_convolve)
bool winograd_convolve(const sf_run *run, const sf_argument *arguments, const sf_epilogue *epilogue,
                       bool is_backward);
#define winograd_filter_gradient REAL_NAME(winograd_filter_gradient)
bool winograd_filter_gradient(const sf_run *run, const sf_argument *arguments,
                              const sf_epilogue *epilogue);

#endif
