/* The geometry of convolutions and pools: which taps of a window fall inside the input, and where.
 * Positions with the same taps are handled together, so no inner loop tests for padding. */
#ifndef SF_WINDOW_H
#define SF_WINDOW_H

#include "cpu/kernels/kernel.h"

typedef struct {
    int64_t input, output, taps, stride, dilation, padding;
} Axis;

typedef struct {
    int64_t batch, channels, output_channels, groups;
    Axis down, across;
} Window;

#define read_window KERNEL_NAME(read_window)
Window read_window(const sf_argument *arguments);

static inline int64_t input_position(const Axis *axis, int64_t output, int64_t tap)
{
    return output * axis->stride + tap * axis->dilation - axis->padding;
}

/* The output positions at which a tap is inside the input. */
#define outputs_of_tap KERNEL_NAME(outputs_of_tap)
Range outputs_of_tap(const Axis *axis, int64_t tap);

/* An axis as seen from the side being computed, whose positions gather from sources on the other:
 * outputs from inputs, or, going backward, inputs from outputs. */
typedef struct {
    int64_t positions, sources, taps;
    /* A position and a tap meet source (position * source_step + tap * reach + offset) / step. */
    int64_t step, source_step, reach, offset;
    int64_t tap_step, tap_source_step; /* from one tap that meets a source to the next */
} Gather;

#define gather_along KERNEL_NAME(gather_along)
Gather gather_along(const Axis *axis, bool is_backward);

/* `count` positions, a Gather's `step` apart, that use the same taps. */
typedef struct {
    int64_t first, count;
    int64_t first_tap, tap_count;
    int64_t source; /* of the first position's first tap */
} Span;

/* Moves `span`, which starts as zeros, on to the next one within `positions`, if there is one. */
#define next_span KERNEL_NAME(next_span)
bool next_span(const Gather *gather, Range positions, Span *span);

typedef struct {
    Range images, lines, columns;
} Box;

/* Takes the largest box off the front of a range of pixels, numbered through a batch. */
#define take_box KERNEL_NAME(take_box)
Box take_box(Range *pixels, int64_t height, int64_t width);

/* Pixels that all use the same taps. */
typedef struct {
    Range images;
    Span down, across;
} Patch;

/* Calls `visit` for patches that together cover `pixels`, always in the same order. */
#define visit_patches KERNEL_NAME(visit_patches)
void visit_patches(const Gather *down, const Gather *across, Range pixels,
                   void (*visit)(void *context, const Patch *patch), void *context);

#endif
