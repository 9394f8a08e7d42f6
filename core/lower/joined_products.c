/* In a loop, x W + h U becomes [x h] [W; U], whose right factor is put together once. That copies
 * the left factors, and spares a second pass over the results. */
#include "lower/joined_products.h"

#include "lower/matrices.h"

enum {
    FEWEST_ROWS = 16, /* so that even one trip repays copying the right factors */
    MOST_DEPTH = 256, /* past this, the pass that is spared is lost in the arithmetic */
};

typedef struct {
    Node *left, *right;
} Factors;

/* Finds the factors of a MatMul that nothing else reads, if every trip has the same right one. */
static bool find_factors(const Site *site, const Value *value, Factors *factors)
{
    const GraphNode *maker = maker_of(value);
    if (!maker || !IS_ONE_OF(maker, "MatMul") || is_folded(value))
        return false;
    Site product = *site;
    product.node = maker;
    *factors = (Factors){transposed_if(&product, "transpose_a", value->origin->operands[0]->node),
                         transposed_if(&product, "transpose_b", value->origin->operands[1]->node)};
    const Block *body = site->program->current;
    return factors->left->block == body && factors->right->block != body &&
           static_size(&factors->left->shape) > 0 && static_size(&factors->right->shape) > 0 &&
           has_one_reader(site, value);
}

static bool joining_pays(Factors first, Factors second)
{
    int64_t depth = rows_of(first.right)->number + rows_of(second.right)->number;
    return rows_of(first.left)->number >= FEWEST_ROWS && depth <= MOST_DEPTH &&
           2 * depth <= columns_of(first.right)->number;
}

Node *joined_product(const Site *site)
{
    const Value *a = input_value(site, 0), *b = input_value(site, 1);
    Factors first, second;
    if (!site->program->current->is_loop_body || a->node == b->node ||
        !same_shape(&a->node->shape, &b->node->shape) || !find_factors(site, a, &first) ||
        !find_factors(site, b, &second) || !joining_pays(first, second))
        return NULL;
    return matmul(concatenate(NODES(first.left, second.left), 1),
                  concatenate(NODES(first.right, second.right), 0));
}
