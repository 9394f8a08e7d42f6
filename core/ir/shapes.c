/* Shapes, and the arithmetic of extents in a form that keeps equal sizes the same node. */
#include "ir/build.h"

enum { FACTOR_LIMIT = 32, WIDENING_DEPTH = 6 };
static const double SIZE_LIMIT = 0x1p44;

bool same_shape(const Shape *a, const Shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->extents[axis] != b->extents[axis])
            return false;
    return true;
}

void shape_append(Shape *shape, Node *extent)
{
    if (shape->rank == SF_MAX_RANK)
        decline(context_of(extent), DECLINE_RANK, "a tensor has over %d axes", SF_MAX_RANK);
    shape->extents[shape->rank++] = extent;
}

void shape_extend(Shape *shape, const Shape *more, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        shape_append(shape, more->extents[axis]);
}

int64_t static_size(const Shape *shape)
{
    uint64_t size = 1;
    bool is_known = true;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (is_constant(shape->extents[axis]))
            size *= (uint64_t)shape->extents[axis]->number;
        else
            is_known = false;
    }
    return is_known || size == 0 ? (int64_t)size : -1;
}

void check_size(Program *program, const Shape *shape)
{
    double size = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const Node *extent = shape->extents[axis];
        if (is_constant(extent) && extent->number < 0)
            decline(program->context, DECLINE_SHAPE, "an extent is negative");
        if (is_constant(extent) && extent->number > 0)
            size *= (double)extent->number;
    }
    if (size > SIZE_LIMIT)
        decline(program->context, DECLINE_TOO_LARGE, "a tensor has over 2^44 elements");
}

/* A product as a constant and its other factors, sorted by id. */
typedef struct {
    uint64_t constant;
    int count;
    Node *factors[FACTOR_LIMIT];
} Product;

static void collect_factors(Product *product, Node *node, int depth)
{
    if (is_constant(node)) {
        product->constant *= (uint64_t)node->number;
    } else if (node->op == OP_MULTIPLY && depth < SF_MAX_RANK) {
        collect_factors(product, node->inputs[0], depth + 1);
        collect_factors(product, node->inputs[1], depth + 1);
    } else {
        if (product->count == FACTOR_LIMIT)
            decline(context_of(node), DECLINE_TOO_LARGE, "an extent has too many factors");
        int at = product->count++;
        for (; at > 0 && product->factors[at - 1]->id > node->id; at--)
            product->factors[at] = product->factors[at - 1];
        product->factors[at] = node;
    }
}

static Node *product_node(Program *program, const Product *product)
{
    Node *result = index_constant(program, 1);
    for (int i = 0; i < product->count; i++)
        if (product->factors[i])
            result = multiply(result, product->factors[i]);
    return multiply(result, index_constant(program, (int64_t)product->constant));
}

Node *size_between(Program *program, const Shape *shape, int first, int end)
{
    Product product = {.constant = 1};
    for (int axis = first; axis < end; axis++)
        collect_factors(&product, shape->extents[axis], 0);
    return product_node(program, &product);
}

Node *size_of(const Node *node)
{
    return size_between(program_of(node), &node->shape, 0, node->shape.rank);
}

Node *multiply_extents(Node *a, Node *b)
{
    return size_between(program_of(a), &SHAPE(a, b), 0, 2);
}

static bool cancel(Product *product, const Node *factor)
{
    for (int i = 0; i < product->count; i++)
        if (product->factors[i] == factor) {
            product->factors[i] = NULL;
            return true;
        }
    return false;
}

Node *divide_extents(Node *a, Node *b)
{
    Product top = {.constant = 1}, bottom = {.constant = 1};
    collect_factors(&top, a, 0);
    collect_factors(&bottom, b, 0);
    bool is_exact = (int64_t)bottom.constant > 0 && (int64_t)top.constant >= 0 &&
                    top.constant % bottom.constant == 0;
    for (int i = 0; is_exact && i < bottom.count; i++)
        is_exact = cancel(&top, bottom.factors[i]);
    if (!is_exact)
        return binary(OP_QUOTIENT, a, b);
    top.constant /= bottom.constant;
    return product_node(program_of(a), &top);
}

/* The i64 form of an i32 expression made of extents and constants alone, or NULL. */
static Node *widen_extents(Node *node, int depth)
{
    if (is_constant(node))
        return cast(node, I64);
    if (node->op == OP_CAST && node->inputs[0]->is_extent)
        return node->inputs[0];
    bool is_arithmetic = node->op == OP_ADD || node->op == OP_SUBTRACT || node->op == OP_MULTIPLY;
    if (!is_arithmetic || depth == WIDENING_DEPTH)
        return NULL;
    Node *a = widen_extents(node->inputs[0], depth + 1);
    Node *b = a ? widen_extents(node->inputs[1], depth + 1) : NULL;
    if (!b)
        return NULL;
    return node->op == OP_MULTIPLY ? multiply_extents(a, b) : binary(node->op, a, b);
}

Node *as_index(Node *node)
{
    if (!dtype_in(node->dtype, INTEGERS))
        decline(context_of(node), DECLINE_DTYPE, "a position or extent is not an integer");
    Node *widened = node->dtype == I32 && !node->shape.rank ? widen_extents(node, 0) : NULL;
    return widened ? widened : cast(node, I64);
}

static Node *broadcast_extents(Node *a, Node *b)
{
    if (a == b || is_filled_with(b, 1))
        return a;
    if (is_filled_with(a, 1))
        return b;
    if (is_constant(a) && is_constant(b))
        decline(context_of(a), DECLINE_SHAPE, "extents %lld and %lld do not broadcast",
                (long long)a->number, (long long)b->number);
    if (a->id > b->id)
        return broadcast_extents(b, a);
    Node *one = like(a, 1);
    require(either(equal(a, b), either(equal(a, one), equal(b, one))), "shapes do not match");
    if (is_constant(a) || is_constant(b))
        return is_constant(a) ? a : b;
    /* The extent that a and another already broadcast to needs no second choice. */
    if (b->op == OP_SELECT && b->is_extent && (b->inputs[1] == a || b->inputs[2] == a) &&
        b->inputs[0] == equal(b->inputs[2], one))
        return b;
    Node *extent = choose(equal(a, one), b, a);
    extent->is_extent = true;
    return extent;
}

Shape broadcast_shapes(const Shape *a, const Shape *b)
{
    if (a->rank < b->rank)
        return broadcast_shapes(b, a);
    Shape shape = *a;
    for (int axis = 0, skipped = a->rank - b->rank; axis < b->rank; axis++)
        shape.extents[skipped + axis] =
            broadcast_extents(a->extents[skipped + axis], b->extents[axis]);
    return shape;
}
