/* A test's `main` returns whether `failures` is above zero. */
#ifndef STEPFUSE_TESTS_EXPECT_H
#define STEPFUSE_TESTS_EXPECT_H

#include <stdio.h>

static int failures;

#define EXPECT(condition)                                                                          \
    (void)((condition) || (failures++, fprintf(stderr, "line %d: %s\n", __LINE__, #condition)))

#endif
