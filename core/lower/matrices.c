/* Matrix products. */
#include "lower/matrices.h"

static void lower_matmul(Site *site)
{
    expect_rank(input(site, 0), 2);
    expect_rank(input(site, 1), 2);
    Node *a = transposed_if(site, "transpose_a", matrices_input(site, 0));
    output(site, 0, matmul(a, transposed_if(site, "transpose_b", matrices_input(site, 1))));
}

static void lower_batch_matmul(Site *site)
{
    Node *a = transposed_if(site, "adj_x", matrices_input(site, 0)),
         *b = transposed_if(site, "adj_y", matrices_input(site, 1));
    Dtype dtype = dtype_attribute(site, "Tout", a->dtype);
    output(site, 0, matmul(cast(a, dtype), cast(b, dtype)));
}

static void lower_cross(Site *site)
{
    Shape shape = input(site, 0)->shape;
    int last = normal_axis(site, -1, shape.rank);
    Node *one = index_constant(site->program, 1), *parts[2][3], *products[3];
    shape.extents[last] = like(one, 3);
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 3; j++)
            parts[i][j] = slice_axis(conform(input(site, i), shape), last, like(one, j), one);
    for (int j = 0; j < 3; j++)
        products[j] = subtract(multiply(parts[0][(j + 1) % 3], parts[1][(j + 2) % 3]),
                               multiply(parts[0][(j + 2) % 3], parts[1][(j + 1) % 3]));
    output(site, 0, concatenate(products, 3, last));
}

const Rule matrix_rules[] = {
    {"BatchMatMul", lower_batch_matmul},
    {"BatchMatMulV2", lower_batch_matmul},
    {"BatchMatMulV3", lower_batch_matmul},
    {"Cross", lower_cross},
    {"MatMul", lower_matmul},
    {0},
};
