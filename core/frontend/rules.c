/* The op table: the rows of every family. */
#include <string.h>

#include "frontend/lower.h"
#include "frontend/tf_op.h"

#define FAMILIES(X)                                                                                \
    X(activation_rules)                                                                            \
    X(arithmetic_rules)                                                                            \
    X(branch_rules)                                                                                \
    X(check_rules)                                                                                 \
    X(color_rules)                                                                                 \
    X(complex_linear_rules)                                                                        \
    X(complex_rules)                                                                               \
    X(convolution_rules)                                                                           \
    X(diagonal_rules)                                                                              \
    X(einsum_rules)                                                                                \
    X(fourier_rules)                                                                               \
    X(gather_rules)                                                                                \
    X(list_piece_rules)                                                                            \
    X(list_rules)                                                                                  \
    X(local_response_rules)                                                                        \
    X(loop_rules)                                                                                  \
    X(matrix_rules)                                                                                \
    X(normalization_rules)                                                                         \
    X(optimizer_rules)                                                                             \
    X(order_rules)                                                                                 \
    X(plumbing_rules)                                                                              \
    X(pooling_rules)                                                                               \
    X(quantization_rules)                                                                          \
    X(candidate_rules)                                                                             \
    X(ragged_rules)                                                                                \
    X(random_rules)                                                                                \
    X(rearranging_rules)                                                                           \
    X(reduction_rules)                                                                             \
    X(resizing_rules)                                                                              \
    X(scan_rules)                                                                                  \
    X(scatter_rules)                                                                               \
    X(segment_rules)                                                                               \
    X(selection_rules)                                                                             \
    X(shape_rules)                                                                                 \
    X(slice_rules)                                                                                 \
    X(solver_rules)                                                                                \
    X(space_to_batch_rules)                                                                        \
    X(sparse_index_rules)                                                                          \
    X(sparse_rules)                                                                                \
    X(special_rules)                                                                               \
    X(variable_rules)                                                                              \
    X(warping_rules)

#define AS_DECLARATION(rules) extern const Rule rules[];
FAMILIES(AS_DECLARATION)
#define AS_ITEM(rules) rules,
static const Rule *const families[] = {FAMILIES(AS_ITEM) NULL};

enum { TABLE_SLOTS = 2048 };

const Rule *rule_at(int index)
{
    for (const Rule *const *family = families; *family; family++)
        for (const Rule *rule = *family; rule->op; rule++)
            if (index-- == 0)
                return rule;
    return NULL;
}

const Rule *find_rule(const char *op)
{
    for (const Rule *const *family = families; *family; family++)
        for (const Rule *rule = *family; rule->op; rule++)
            if (strcmp(rule->op, op) == 0)
                return rule;
    return NULL;
}

static const Rule **slot_for(const Rule **table, const char *op)
{
    uint64_t slot = hash_string(op) % TABLE_SLOTS;
    while (table[slot] && strcmp(table[slot]->op, op) != 0)
        slot = (slot + 1) % TABLE_SLOTS;
    return &table[slot];
}

void attach_rules(Context *context, Graph *graph)
{
    const Rule **table = NEW(context, const Rule *, TABLE_SLOTS);
    for (const Rule *const *family = families; *family; family++)
        for (const Rule *rule = *family; rule->op; rule++)
            *slot_for(table, rule->op) = rule;
    FOR_EACH (GraphFunction, function, graph->functions)
        FOR_EACH (GraphNode, node, function->nodes)
            node->rule = *slot_for(table, node->op);
}
