/* Small linear algebra: solves, inverses, determinants and Cholesky factors. */
#include <float.h>

#include "frontend/ops/formulas.h"
#include "frontend/ops/linalg/matrices.h"

/* Past this, TensorFlow's blocked algorithms are the better ones. */
enum { LARGEST_SIDE = 256 };

static Node *square_input(const TfOp *tf_op, int index)
{
    Node *x = matrices_input(tf_op, index);
    Node *side = is_constant(rows_of(x)) ? rows_of(x) : columns_of(x);
    if (is_constant(side) && side->number > LARGEST_SIDE)
        decline(tf_op->context, DECLINE_TOO_LARGE, "a matrix has over %d rows", LARGEST_SIDE);
    return conform(x, matrices_shape(batch_of(x), side, side));
}

static Node *count_of(const Node *matrices)
{
    return size_between(program_of(matrices), &matrices->shape, 0, matrices->shape.rank - 2);
}

typedef struct {
    Node *upper;  /* the operand after elimination; what is below its diagonal means nothing */
    Node *parity; /* of the row exchanges: 1 or -1 for each matrix */
} Elimination;

static Elimination eliminate(Node *x)
{
    Routine routine = real_routine(ROUTINE_TRIANGULATE_F32, x);
    if (static_size(&x->shape) == 0)
        return (Elimination){x, broadcast_to(like(x, 1), batch_of(x))};
    ResultType types[] = {{x->dtype, x->shape}, {x->dtype, SHAPE(count_of(x))}};
    Node *call = call_results(routine, NODES(count_of(x), rows_of(x), columns_of(x), x), types, 2);
    return (Elimination){call->results.items[0], reshape(call->results.items[1], batch_of(x))};
}

static Node *solve_upper(Node *upper, Node *sides)
{
    return call_routine(real_routine(ROUTINE_BACK_SUBSTITUTE_F32, upper),
                        NODES(count_of(sides), rows_of(sides), columns_of(sides), upper, sides),
                        sides->dtype, sides->shape);
}

static Node *over_last_axis(Op combiner, Node *x)
{
    Shape shape = x->shape;
    shape.rank--;
    return reshape(reduce(combiner, x, 1 << shape.rank), shape);
}

/* TensorFlow refuses a pivot of zero. One that is zero but for rounding is left to it as well. */
static Node *solve(Node *matrices, Node *sides)
{
    int across = matrices->shape.rank - 1;
    Node *size = rows_of(matrices),
         *upper = eliminate(concatenate(NODES(matrices, sides), across)).upper;
    sides = slice_axis(upper, across, size, columns_of(sides));
    upper = slice_axis(upper, across, like(size, 0), size);
    Node *pivots = unary(OP_MAGNITUDE, diagonal_of(upper, 0));
    Node *scales = over_last_axis(OP_MAXIMUM, unary(OP_MAGNITUDE, transposed(matrices)));
    require(less(multiply(scales, like(scales, scales->dtype == F32 ? FLT_EPSILON : DBL_EPSILON)),
                 pivots),
            "Input is not invertible.");
    return solve_upper(upper, sides);
}

static void lower_solve(TfOp *tf_op)
{
    Node *matrices = transposed_if(tf_op, "adjoint", square_input(tf_op, 0)),
         *sides = matrices_input(tf_op, 1);
    sides =
        conform(sides, matrices_shape(batch_of(matrices), rows_of(matrices), columns_of(sides)));
    output(tf_op, 0, solve(matrices, sides));
}

static void lower_inverse(TfOp *tf_op)
{
    Node *x = transposed_if(tf_op, "adjoint", square_input(tf_op, 0));
    Node *identity = cast(equal(iota(rows_of(x), 0, 2), iota(rows_of(x), 1, 2)), x->dtype);
    output(tf_op, 0, solve(x, broadcast_to(identity, x->shape)));
}

/* A lower triangle is an upper one, read backwards. */
static void lower_triangular_solve(TfOp *tf_op)
{
    Node *matrices = transposed_if(tf_op, "adjoint", square_input(tf_op, 0));
    Node *sides = matrices_input(tf_op, 1), *size = rows_of(matrices);
    Shape own = batch_of(matrices), other = batch_of(sides), batch = broadcast_shapes(&own, &other);
    sides = conform(sides, matrices_shape(other, size, columns_of(sides)));
    sides = broadcast_to(sides, matrices_shape(batch, size, columns_of(sides)));
    matrices = broadcast_to(matrices, matrices_shape(batch, size, size));
    if (int_attribute(tf_op, "lower", true) == int_attribute(tf_op, "adjoint", false)) {
        output(tf_op, 0, solve_upper(matrices, sides));
        return;
    }
    matrices = reverse_axis(reverse_axis(matrices, batch.rank), batch.rank + 1);
    output(tf_op, 0,
           reverse_axis(solve_upper(matrices, reverse_axis(sides, batch.rank)), batch.rank));
}

typedef struct {
    Node *sign, *logarithm;
} Determinant;

static Determinant determinant_of(Node *x)
{
    Elimination elimination = eliminate(required_finite(x));
    Node *pivots = diagonal_of(elimination.upper, 0);
    return (Determinant){multiply(elimination.parity, over_last_axis(OP_MULTIPLY, sign(pivots))),
                         over_last_axis(OP_ADD, unary(OP_LOG, unary(OP_MAGNITUDE, pivots)))};
}

static void lower_determinant(TfOp *tf_op)
{
    Determinant determinant = determinant_of(square_input(tf_op, 0));
    output(tf_op, 0, multiply(determinant.sign, unary(OP_EXP, determinant.logarithm)));
}

static void lower_log_determinant(TfOp *tf_op)
{
    Determinant determinant = determinant_of(square_input(tf_op, 0));
    output(tf_op, 0, determinant.sign);
    output(tf_op, 1, determinant.logarithm);
}

static void lower_cholesky(TfOp *tf_op)
{
    Node *x = square_input(tf_op, 0), *size = rows_of(x);
    Node *upper = call_routine(real_routine(ROUTINE_CHOLESKY_F32, x),
                               NODES(count_of(x), size, transposed(x)), x->dtype, x->shape);
    Node *is_above = less(like(size, 0), diagonal_numbers(size, size));
    output(tf_op, 0, choose(is_above, like(x, 0), transposed(upper)));
}

const Rule solver_rules[] = {
    {"Cholesky", lower_cholesky},
    {"LogMatrixDeterminant", lower_log_determinant},
    {"MatrixDeterminant", lower_determinant},
    {"MatrixInverse", lower_inverse},
    {"MatrixSolve", lower_solve},
    {"MatrixTriangularSolve", lower_triangular_solve},
    {0},
};
