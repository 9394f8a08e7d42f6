/* The rewrites by which Grappler changes results. docs/numerics.md lists them. */
#ifndef STEPFUSE_LOWER_REWRITES_H
#define STEPFUSE_LOWER_REWRITES_H

#include "lower/site.h"

/* `kind` is STEPFUSE_FOLDING or STEPFUSE_FUSING. */
bool makes_rewrites(const Program *program, int kind);

/* The sum, difference, product or quotient of the site's two floating operands. */
Value *regrouped(const Site *site, Op op);
/* The site's logarithm or difference as one op, or NULL. */
Node *fused_logarithm(const Site *site);
Node *fused_difference(const Site *site);

/* For a site that seeks the extremes of its first operand: if that is a monotonic function's result
 * which Grappler would move aside, a site like this one on the function's operand. */
bool skip_monotonic(const Site *site, Site *skipping);
/* Applies the skipped function to the result of `skipping`. */
void apply_skipped(Site *site, const Site *skipping);

#endif
