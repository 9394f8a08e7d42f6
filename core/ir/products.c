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

/* Whether merging the tensor's two leading axes would take a copy. */
static bool is_scattered(const Node *tensor)
{
    return is_view(tensor->op) && tensor->op != OP_RESHAPE;
}

/* As [outer, inner, rows, columns], where `inner` is the last axis of `leading`. */
static Node *as_nested_matrices(Node *operand, const Shape *leading, Node *rows, Node *columns)
{
    Shape own = operand->shape, full = *leading;
    own.extents[own.rank - 2] = rows;
    own.extents[own.rank - 1] = columns;
    shape_extend(&full, &own, own.rank - 2, own.rank);
    Node *outer = size_between(program_of(operand), leading, 0, leading->rank - 1);
    return reshape(broadcast_to(conform(operand, own), full),
                   SHAPE(outer, leading->extents[leading->rank - 1], rows, columns));
}

/* Attention's operands are views whose heads and batch lie apart. This reads them in place. Returns
 * NULL for operands that a plain product reads as well. */
static Node *nested_product(Node *a, Node *b, const Shape *leading, Node *rows, Node *depth,
                            Node *columns)
{
    if (leading->rank < 2 || !dtype_in(a->dtype, FLOATS) ||
        (is_constant(depth) && depth->number < 2))
        return NULL;
    Node *outer = size_between(program_of(a), leading, 0, leading->rank - 1),
         *inner = leading->extents[leading->rank - 1];
    if (is_filled_with(outer, 1) || is_filled_with(inner, 1))
        return NULL;
    a = as_nested_matrices(a, leading, rows, depth);
    b = as_nested_matrices(b, leading, depth, columns);
    if (!is_scattered(a) && !is_scattered(b))
        return NULL;
    return call_routine(a->dtype == F32 ? ROUTINE_NESTED_MATMUL_F32 : ROUTINE_NESTED_MATMUL_F64,
                        NODES(outer, inner, rows, columns, depth, a, b), a->dtype,
                        SHAPE(multiply_extents(outer, inner), rows, columns));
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
    bool is_shared = is_filled_with(size_between(program, &b_leading, 0, b_leading.rank), 1);
    Node *nested = is_shared ? NULL : nested_product(a, b, &leading, rows, depth, columns);
    if (nested)
        return reshape(nested, shape);
    a = as_matrices(a, &leading, rows, depth);
    /* Matrices that share their right operand are one tall matrix, if they already lie so. */
    const Node *stored = a->op == OP_RESHAPE ? a->inputs[0] : a;
    if (is_shared && !is_view(stored->op)) {
        leading = SCALAR_SHAPE;
        a = reshape(a, SHAPE(like(rows, 1), size_between(program, &a->shape, 0, 2), depth));
    }
    return reshape(matrix_product(a, as_matrices(b, &leading, depth, columns)), shape);
}

/* Or will, since a reshape that merges axes has its source stored. */
static bool lies_in_order(const Node *tensor)
{
    if (tensor->op != OP_RESHAPE)
        return !is_view(tensor->op);
    const Node *source = tensor->inputs[0];
    return !is_view(source->op) || !only_splits(program_of(tensor), &source->shape, &tensor->shape);
}

Node *summed_over_batch(Node *source)
{
    Node *products = source->op == OP_RESHAPE ? source->inputs[0] : source;
    const Node *call = products->op == OP_RESULT ? products->inputs[0] : products;
    if (call->op != OP_CALL || !is_matmul(call) ||
        source->shape.extents[0] != products->shape.extents[0])
        return NULL;
    Node *left = transposed(call->inputs[4]),
         *right = call->inputs[5], *const *extents = products->shape.extents;
    if (!lies_in_order(left) || !lies_in_order(right))
        return NULL;
    Node *depth = multiply_extents(extents[0], call->inputs[3]);
    Node *sum = matmul(transposed(reshape(left, SHAPE(depth, extents[1]))),
                       reshape(right, SHAPE(depth, extents[2])));
    Shape shape = source->shape;
    shape.extents[0] = like(depth, 1);
    return reshape(sum, shape);
}
