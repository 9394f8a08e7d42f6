/* Matrix products and convolutions as one thing: independent groups, each the product of rows of
 * a, which a callback finds, and a matrix b. This splits them among threads and into panels. */
#ifndef SF_PRODUCT_H
#define SF_PRODUCT_H

#include "cpu/kernels/real/pass.h"

/* Where each group's matrix starts. With an `inner_count`, the groups lie on two axes. */
typedef struct {
    int64_t stride, inner_count, outer_stride;
} Groups;

static inline int64_t group_offset(const Groups *groups, int64_t group)
{
    if (!groups->inner_count)
        return group * groups->stride;
    return group / groups->inner_count * groups->outer_stride +
           group % groups->inner_count * groups->stride;
}

/* The right-hand factor. Its depths may come in taps of `tap_depth`, laid out on a grid. */
typedef struct {
    Matrix matrix;
    Groups groups;
    int64_t tap_depth; /* zero for a plain matrix */
    int64_t taps_across, across_stride, down_stride;
} Factor;

/* The pixels in an image and in one of its lines, where cuts are best made; or zeros. */
typedef struct {
    int64_t image, line;
} Granules;

typedef struct Product Product;

struct Product {
    int64_t groups, rows, columns, depth;
    Factor b;
    /* Calls multiply_run for runs that cover `rows` of the pass's group. */
    void (*sweep)(const Product *product, Pass *pass, Range rows);
    const void *context;
    int64_t longest_run;
    /* For choosing how to read a. Zero unless its rows, or its depths, are adjacent in every run.
     */
    int64_t a_stride_across_adjacent_rows;
    bool a_has_adjacent_depths;
    bool has_long_segments; /* of adjacent depths, a vector or more */
    Granules row_granules, depth_granules;

    Real *result;
    const sf_epilogue *epilogue;
    bool stacks_groups; /* the groups' results lie one below another, rather than side by side */
};

/* The part of a product that one worker computes. */
typedef struct {
    Range groups, rows, columns, depths;
} Share;

static inline int64_t result_columns(const Product *product)
{
    return product->stacks_groups ? product->columns : product->groups * product->columns;
}

/* The largest granule that is no more than `limit`. */
static inline int64_t granule_within(Granules granules, int64_t limit)
{
    if (granules.image && granules.image <= limit)
        return granules.image;
    return granules.line && granules.line <= limit ? granules.line : 1;
}

/* Writes to `result`, which is laid out as the product's own, unless given an epilogue. */
#define multiply_share REAL_NAME(multiply_share)
void multiply_share(const sf_run *run, const Product *product, const Share *share, Real *result,
                    const sf_epilogue *epilogue, int32_t worker);

#define multiply REAL_NAME(multiply)
void multiply(const sf_run *run, const Product *product);

#endif
