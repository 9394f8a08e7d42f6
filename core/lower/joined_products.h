/* A sum of two matrix products as one deeper product. */
#ifndef STEPFUSE_LOWER_JOINED_PRODUCTS_H
#define STEPFUSE_LOWER_JOINED_PRODUCTS_H

#include "lower/site.h"

/* The sum of the site's two operands as one product, or NULL if that is not possible or no gain. */
Node *joined_product(const Site *site);

#endif
