/* Matrix products. */
#include "ir/build.h"

bool is_matmul(const Node *call)
{
    return call->number == ROUTINE_MATMUL_F32 || call->number == ROUTINE_MATMUL_F64;
}

/* An operand as [batch, rows, columns], broadcast over the leading axes of `shape`. */
static Node *as_matrices(Node *operand, const Shape *leading, Node *rows, Node *columns)
{
    Shape own = operand->shape, full = *leading;
    own.extents[own.rank - 2] = rows;
    own.extents[own.rank - 1] = columns;
    operand = conform(operand, own);
    Node *batch = size_between(program_of(operand), leading, 0, leading->rank);
    if (is_filled_with(size_between(program_of(operand), &own, 0, own.rank - 2), 1))
        return broadcast_to(reshape(operand, SHAPE(rows, columns)), SHAPE(batch, rows, columns));
    shape_extend(&full, &own, own.rank - 2, own.rank);
    return reshape(broadcast_to(operand, full), SHAPE(batch, rows, columns));
}

static Node *matrix_product(Node *a, Node *b)
{
    Node *batch = a->shape.extents[0], *rows = a->shape.extents[1], *depth = a->shape.extents[2];
    Node *columns = b->shape.extents[2];
    Shape shape = SHAPE(batch, rows, columns);
    if (is_filled_with(depth, 0))
        return zeros(program_of(a), a->dtype, shape);
    /* An outer product is elementwise, and so fuses with whatever accumulates it. */
    if (is_filled_with(depth, 1))
        return multiply(a, b);
    if (!dtype_in(a->dtype, FLOATS))
        return reshape(reduce(OP_ADD, multiply(expand(a, 3), expand(b, 1)), 1 << 2), shape);
    return call_routine(a->dtype == F32 ? ROUTINE_MATMUL_F32 : ROUTINE_MATMUL_F64,
                        NODES(batch, rows, columns, depth, a, b), a->dtype, shape);
}

/* The rows of a matrix as `outer` runs of `inner` rows, regrouped as `inner` runs of `outer`. */
static Node *swap_rows(Node *matrix, Node *outer, Node *inner)
{
    Node *runs = reshape(matrix, SHAPE(outer, inner, matrix->shape.extents[1]));
    return reshape(transpose(runs, (int[]){1, 0, 2}), matrix->shape);
}

/* The tensor whose first two axes were swapped to make the matrix's rows, or NULL. A recurrent
 * layer's outputs are such a matrix, and a product would have to copy it. */
static Node *unswapped(const Node *matrix)
{
    enum { FIRST_TWO_SWAPPED = 0x201 };
    const Node *view = matrix->op == OP_RESHAPE ? matrix->inputs[0] : matrix;
    if (matrix->shape.rank != 2 || view->op != OP_TRANSPOSE || view->number != FIRST_TWO_SWAPPED)
        return NULL;
    Node *const *extents = view->shape.extents;
    Shape rows = SHAPE(multiply_extents(extents[0], extents[1]), extents[2]);
    return same_shape(&matrix->shape, &rows) ? view->inputs[0] : NULL;
}

static bool is_far_narrower(const Node *narrow, const Node *wide)
{
    const Node *few = narrow->shape.extents[1], *many = wide->shape.extents[1];
    return is_constant(few) && is_constant(many) && few->number <= many->number / 4;
}

/* Swaps the rows of the result, or of `b` where they are summed over, if that is less to move than
 * those of `a`. Else NULL. */
static Node *product_of_swapped(Node *a, Node *b)
{
    bool sums_rows = a->op == OP_TRANSPOSE;
    Node *matrix = sums_rows ? a->inputs[0] : a, *source = unswapped(matrix);
    if (!source || b->shape.rank != 2 || b->shape.extents[0] != a->shape.extents[1] ||
        !is_far_narrower(b, matrix))
        return NULL;
    Node *rows = reshape(source, matrix->shape), *const *extents = source->shape.extents;
    if (sums_rows)
        return matmul(transposed(rows), swap_rows(b, extents[1], extents[0]));
    return swap_rows(matmul(rows, b), extents[0], extents[1]);
}

Node *matmul(Node *a, Node *b)
{
    Program *program = program_of(a);
    check_same_dtype(a, b);
    if (a->shape.rank < 2 || b->shape.rank < 2)
        decline(program->context, DECLINE_SHAPE, "a matrix has fewer than two axes");
    Node *swapped = product_of_swapped(a, b);
    if (swapped)
        return swapped;
    Shape a_leading = a->shape, b_leading = b->shape;
    a_leading.rank -= 2;
    b_leading.rank -= 2;
    Shape leading = broadcast_shapes(&a_leading, &b_leading), shape = leading;
    Node *rows = a->shape.extents[a_leading.rank], *depth = a->shape.extents[a_leading.rank + 1];
    Node *columns = b->shape.extents[b_leading.rank + 1];
    shape_append(&shape, rows);
    shape_append(&shape, columns);
    if (is_constant(b->shape.extents[b_leading.rank]) && !is_constant(depth))
        depth = b->shape.extents[b_leading.rank];
    a = as_matrices(a, &leading, rows, depth);
    /* Matrices that share their right operand are one tall matrix, if they already lie so. */
    bool is_shared = is_filled_with(size_between(program, &b_leading, 0, b_leading.rank), 1);
    const Node *stored = a->op == OP_RESHAPE ? a->inputs[0] : a;
    if (is_shared && !is_view(stored->op)) {
        leading = SCALAR_SHAPE;
        a = reshape(a, SHAPE(like(rows, 1), size_between(program, &a->shape, 0, 2), depth));
    }
    return reshape(matrix_product(a, as_matrices(b, &leading, depth, columns)), shape);
}
