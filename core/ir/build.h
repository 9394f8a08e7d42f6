/* The builder: every function returns a node for the value asked for, folded as far as it goes.
 * Operands that do not fit together decline the graph; where only run time can tell, they are
 * checked then. Positions are never checked here: see require(). */
#ifndef STEPFUSE_IR_BUILD_H
#define STEPFUSE_IR_BUILD_H

#include "ir/ir.h"
#include "runtime/routines.h"

/* ---- Constants (constants.c) ---- */

Node *integer_constant(Program *program, Dtype dtype, int64_t value);
Node *real_constant(Program *program, Dtype dtype, double value);
/* A scalar of the same dtype as `model`. */
Node *like(const Node *model, double value);
/* An i64 scalar, as extents and positions are. */
Node *index_constant(Program *program, int64_t value);
double real_value(const Node *constant);
/* Whether every element is a constant equal to `value`. */
bool is_filled_with(const Node *node, double value);
/* What a reduction by `combiner` gives for no elements. */
Node *identity_of(Program *program, Op combiner, Dtype dtype);
/* The constant that the op gives for constant operands, or NULL to leave it to run time. */
Node *evaluate(Op op, Dtype dtype, Node *const *operands);

/* ---- Shapes and extents (shapes.c) ---- */

#define SHAPE(...) ((Shape){(int)(sizeof((Node *[]){__VA_ARGS__}) / sizeof(Node *)), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})

bool same_shape(const Shape *a, const Shape *b);
/* Declines past SF_MAX_RANK. */
void shape_append(Shape *shape, Node *extent);
/* Appends the extents of axes `first` up to `end`. */
void shape_extend(Shape *shape, const Shape *more, int first, int end);
/* The product of the extents of axes `first` up to `end`. Equal products are the same node. */
Node *size_between(Program *program, const Shape *shape, int first, int end);
Node *size_of(const Node *node);
/* The element count, or -1 when only run time knows it. */
int64_t static_size(const Shape *shape);
void check_size(Program *program, const Shape *shape);
Node *multiply_extents(Node *a, Node *b);
/* Rounds toward zero; cancels common factors. */
Node *divide_extents(Node *a, Node *b);
/* An integer as i64. Sums and products of extents come out as the extents they were. */
Node *as_index(Node *node);
/* NumPy's rule. */
Shape broadcast_shapes(const Shape *a, const Shape *b);

/* ---- Elementwise (elementwise.c): operands broadcast by NumPy's rule ---- */

Node *elementwise(Op op, Dtype dtype, Node *const *operands);
Node *unary(Op op, Node *a);
Node *binary(Op op, Node *a, Node *b);
Node *choose(Node *condition, Node *a, Node *b);
Node *cast(Node *a, Dtype dtype);
Node *bitcast(Node *a, Dtype dtype);
Node *logical_not(Node *a);

#define DEFINE_BINARY(name, op)                                                                    \
    static inline Node *name(Node *a, Node *b)                                                     \
    {                                                                                              \
        return binary(op, a, b);                                                                   \
    }
DEFINE_BINARY(add, OP_ADD)
DEFINE_BINARY(subtract, OP_SUBTRACT)
DEFINE_BINARY(multiply, OP_MULTIPLY)
DEFINE_BINARY(divide, OP_DIVIDE)
DEFINE_BINARY(maximum, OP_MAXIMUM)
DEFINE_BINARY(minimum, OP_MINIMUM)
DEFINE_BINARY(less, OP_LESS)
DEFINE_BINARY(less_equal, OP_LESS_EQUAL)
DEFINE_BINARY(equal, OP_EQUAL)
DEFINE_BINARY(not_equal, OP_NOT_EQUAL)
DEFINE_BINARY(both, OP_AND)
DEFINE_BINARY(either, OP_OR)

/* Algebra (simplify.c): a simpler node for the same value, or NULL. */
Node *simplify(Op op, Dtype dtype, Node *const *operands, const Shape *shape);

/* ---- Small tensors as lists of scalars (packs.c) ---- */

enum { SMALL_TENSOR = 16 };

Node *pack(Program *program, Dtype dtype, Shape shape, Node *const *scalars);
/* The element at a row-major position, as a scalar. */
Node *scalar_at(Node *tensor, int64_t position);
/* Whether scalar_at() reads no memory. */
bool is_listed(const Node *node);
/* Of a scalar or a vector of up to SF_MAX_RANK signed constants: their count. Otherwise -1. */
int known_integers(Node *tensor, int64_t *values);
/* The node that `draft` describes, computed element by element, or NULL when that does not pay. */
Node *unroll(Program *program, const Node *draft);

/* ---- Views and gathers (views.c) ---- */

/* A box of positions: `start + i * step` on each axis, for i below the extent. */
typedef struct {
    Shape shape;
    Node *starts[SF_MAX_RANK], *steps[SF_MAX_RANK];
} Box;

Box whole_box(const Node *tensor);
bool is_box_inside(const Box *box, const Shape *shape);
Node *undefined(Program *program, Dtype dtype, Shape shape);
Node *zeros(Program *program, Dtype dtype, Shape shape);
Node *range(Node *start, Node *step, Node *count);
/* The i64 position along `axis`, in a shape that broadcasts against any of rank `rank`. */
Node *iota(Node *count, int axis, int rank);
/* The caller answers for the sizes being equal; conform() checks the extents. */
Node *reshape(Node *source, Shape shape);
Node *flatten(Node *source);
/* The source, with the extents of `shape`, which must equal its own. */
Node *conform(Node *source, Shape shape);
/* Axis i of the result is axis permutation[i] of the source. */
Node *transpose(Node *source, const int *permutation);
/* Swaps the last two axes. */
Node *transposed(Node *matrices);
Node *broadcast_to(Node *source, Shape shape);
Node *slice(Node *source, const Box *box);
Node *slice_axis(Node *source, int axis, Node *start, Node *count);
/* One position of an axis, which is dropped. */
Node *take(Node *source, int axis, Node *position);
/* Inserts an axis of extent 1. */
Node *expand(Node *source, int axis);
/* result[i] = source[positions[0][i], positions[1][i], ...]; the positions broadcast to `shape`. */
Node *gather(Node *source, Node *const *positions, Shape shape);
/* Whether each axis of `source` is a whole run of axes of `shape`. */
bool only_splits(Program *program, const Shape *source, const Shape *shape);
/* Where in its source the element `index` of a view lies. A reshape must only split. */
void view_source_index(const Node *view, Node *const *index, Node **source_index);
/* The row-major position of `index`. */
Node *linear_position(Program *program, const Shape *shape, Node *const *index);

/* ---- Updates, reductions and routines (compute.c) ---- */

/* `base`, with the box overwritten by `update`, or joined with it by `combiner`. */
Node *update_box(Node *base, Node *update, const Box *box, Op combiner);
/* `base`, with `rows` in place of its own from row `first` on. */
Node *write_rows(Node *base, Node *first, Node *rows);
/* For each i in order, base[positions[0][i], ...] takes update[i]. */
Node *scatter(Node *base, Node *update, Node *const *positions, Op combiner);
Node *resize(Node *base, Node *leading_extent);
Node *concatenate(Node *const *pieces, int count, int axis);
/* Joins along the axes in the mask by ADD, MULTIPLY, MAXIMUM or MINIMUM, or bools by AND or OR.
 * The axes stay, with an extent of 1. */
Node *reduce(Op combiner, Node *source, int axes);
/* Reduces over every axis, to a scalar. */
Node *reduce_all(Op combiner, Node *source);

typedef struct {
    Dtype dtype;
    Shape shape; /* of rank 1 or more */
} ResultType;

/* Calls a routine of runtime/routines.h. Its results are in the returned node's `results`. */
Node *call_results(Routine routine, Node *const *inputs, int input_count, const ResultType *types,
                   int result_count);
Node *call_routine(Routine routine, Node *const *inputs, int input_count, Dtype dtype, Shape shape);
/* NODES(a, b, c) stands for an array and its length. */
#define NODES(...) (Node *[]){__VA_ARGS__}, (int)(sizeof((Node *[]){__VA_ARGS__}) / sizeof(Node *))
int routine_flags(const Node *call);
void check_same_dtype(const Node *a, const Node *b);

/* ---- Matrix products (products.c) ---- */

/* Multiplies the last two axes; the others broadcast. */
Node *matmul(Node *a, Node *b);
/* The sum over the first axis as one deeper product, or NULL. A weight's gradient is such a sum. */
Node *summed_over_batch(Node *source);
/* Whether the call is of the matrix product. */
bool is_matmul(const Node *call);

/* ---- Checks and control flow (control.c) ---- */

/* The program fails unless every element of `condition` is true, and TensorFlow then replays the
 * call. Nodes made afterwards that could touch memory out of bounds wait for the check. The message
 * appears only in the IR's text. */
void require(Node *condition, const char *message);
/* Requires every element of `positions` to lie in [0, limit). */
void require_within(Node *positions, Node *limit, const char *what);

/* Makes a BRANCH over closed bodies, or a LOOP over a closed body, in the current block. */
Node *control_new(Op op, Node *const *inputs, int input_count, const List *bodies);
/* The value that is `choices[i]`, made in body i, when body i runs. */
Node *branch_result(Node *branch, Node *const *choices);
/* `sum + result` computed inside the branch, if some body yields zeros for it; else NULL. */
Node *add_inside_branch(Node *sum, Node *result);
Node *parameter_new(Block *body, Dtype dtype, Shape shape);
/* What a loop's parameter is in the following iteration. */
Node *next_value(const Node *parameter);
/* Takes `blocks` Philox blocks of a stream. The results are the key and the counter's halves. */
Node *stream_advance(int stream, Node *blocks);

/* ---- Loops that count (counting.c) ---- */

/* What a counter gains in each iteration, or NULL if the node is not one. */
Node *counter_step(const Node *parameter);
/* Whether an integer scalar is a counter of the loop's body, give or take an invariant. */
bool differs_each_iteration(const Node *node, const Block *body);
/* The UPDATE by which each iteration writes a row of its own in the carried value, or NULL. */
Node *row_update(const Node *parameter);
/* Whether that many iterations overwrite every element of the carried value. */
bool overwrites_carried(const Node *parameter, const Node *iterations);
/* The iterations of a LOOP with this body and these inputs, as an extent; NULL unless it only
 * counts. */
Node *count_iterations(const Block *body, Node *const *inputs);

#endif
