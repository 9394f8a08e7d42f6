/* Matrix products. */
#include "frontend/ops/linalg/matrices.h"

/* With three huge sides, oneDNN's float32 product is faster than ours. Declining makes the op a
 * call-out. */
static Node *product(const TfOp *tf_op, Node *a, Node *b)
{
    enum { HUGE_SIDE = 4096 };
    Node *result = matmul(a, b), *const *last = result->shape.extents + result->shape.rank - 1;
    const Node *sides[] = {last[-1], last[0], a->shape.extents[a->shape.rank - 1]};
    const StepfuseOptions *options = &tf_op->program->options;
    bool is_huge = options->onednn_products && !options->uses_xla && a->dtype == F32 &&
                   !find_attribute(tf_op->node, "_dtypes", ATTRIBUTE_INTS);
    for (int i = 0; i < 3; i++)
        is_huge &= is_constant(sides[i]) && sides[i]->number >= HUGE_SIDE;
    if (is_huge)
        decline(tf_op->context, DECLINE_TOO_LARGE, "oneDNN is faster at so large a product");
    return result;
}

static void lower_matmul(TfOp *tf_op)
{
    expect_rank(input(tf_op, 0), 2);
    expect_rank(input(tf_op, 1), 2);
    Node *a = transposed_if(tf_op, "transpose_a", matrices_input(tf_op, 0));
    output(tf_op, 0,
           product(tf_op, a, transposed_if(tf_op, "transpose_b", matrices_input(tf_op, 1))));
}

static void lower_batch_matmul(TfOp *tf_op)
{
    Node *a = transposed_if(tf_op, "adj_x", matrices_input(tf_op, 0)),
         *b = transposed_if(tf_op, "adj_y", matrices_input(tf_op, 1));
    Dtype dtype = dtype_attribute(tf_op, "Tout", a->dtype);
    output(tf_op, 0, product(tf_op, cast(a, dtype), cast(b, dtype)));
}

static void lower_cross(TfOp *tf_op)
{
    Shape shape = input(tf_op, 0)->shape;
    int last = normal_axis(tf_op, -1, shape.rank);
    Node *one = index_constant(tf_op->program, 1), *parts[2][3], *products[3];
    shape.extents[last] = like(one, 3);
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 3; j++)
            parts[i][j] = slice_axis(conform(input(tf_op, i), shape), last, like(one, j), one);
    for (int j = 0; j < 3; j++)
        products[j] = subtract(multiply(parts[0][(j + 1) % 3], parts[1][(j + 2) % 3]),
                               multiply(parts[0][(j + 2) % 3], parts[1][(j + 1) % 3]));
    output(tf_op, 0, concatenate(products, 3, last));
}

const Rule matrix_rules[] = {
    {"BatchMatMul", lower_batch_matmul},
    {"BatchMatMulV2", lower_batch_matmul},
    {"BatchMatMulV3", lower_batch_matmul},
    {"Cross", lower_cross},
    {"MatMul", lower_matmul},
    {0},
};
