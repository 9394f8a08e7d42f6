/* Finds the depths at which some rows of a are all zero, as those are that attention has masked. */
#ifndef SF_ZEROS_H
#define SF_ZEROS_H

#include "cpu/kernels/real/pack.h"

/* `a` is seen as depths by rows here, so its "columns" are the rows. Returns the narrowest part of
 * `depths` outside which they hold only zeros. */
#define nonzero_depths REAL_NAME(nonzero_depths)
Range nonzero_depths(Matrix a, Range rows, Range depths);

/* Whether the block surely has no NaN and no infinity, which a zero would turn into NaN. */
#define is_surely_finite REAL_NAME(is_surely_finite)
bool is_surely_finite(Matrix b, Range depths, Range columns);

#endif
