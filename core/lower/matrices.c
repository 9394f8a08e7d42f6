/* Matrix products. */
#include "lower/site.h"

static Node *matrix_input(const Site *site, int index, const char *transposes)
{
    Node *x = input(site, index);
    int rank = x->shape.rank, permutation[SF_MAX_RANK];
    if (rank < 2 || !int_attribute(site, transposes, false))
        return x;
    for (int axis = 0; axis < rank; axis++)
        permutation[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return transpose(x, permutation);
}

static void lower_matmul(Site *site)
{
    expect_rank(input(site, 0), 2);
    expect_rank(input(site, 1), 2);
    Node *a = matrix_input(site, 0, "transpose_a");
    output(site, 0, matmul(a, matrix_input(site, 1, "transpose_b")));
}

static void lower_batch_matmul(Site *site)
{
    Node *a = matrix_input(site, 0, "adj_x"), *b = matrix_input(site, 1, "adj_y");
    Dtype dtype = dtype_attribute(site, "Tout", a->dtype);
    output(site, 0, matmul(cast(a, dtype), cast(b, dtype)));
}

const Rule matrix_rules[] = {
    {"MatMul", lower_matmul},
    {"BatchMatMul", lower_batch_matmul},
    {"BatchMatMulV2", lower_batch_matmul},
    {"BatchMatMulV3", lower_batch_matmul},
    {0},
};
