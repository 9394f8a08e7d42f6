#include "cpu/footprint.h"

enum { MOST_TERMS = 32 };
/* Numbers are kept within this, so that no sum of them overflows. */
static const double LARGEST = 0x1p48;

/* `factor` times each whole number below `extent`, or with an `extent` below zero, any at all. */
typedef struct {
    int64_t factor, extent;
} Term;

/* An address as a sum. The first term is the one that partitions cut. */
typedef struct {
    int64_t constant;
    Term terms[MOST_TERMS];
    int count, visits;
} Sum;

static bool is_small_product(int64_t a, int64_t b)
{
    double product = (double)a * (double)b;
    return -LARGEST < product && product < LARGEST;
}

static bool add_term(Sum *sum, int64_t factor, int64_t extent)
{
    if (sum->count == MOST_TERMS || !is_small_product(factor, extent))
        return false;
    sum->terms[sum->count++] = (Term){factor, extent};
    return true;
}

/* Adds `factor` times an i64 scalar. */
static bool add_offset(Sum *sum, const Node *node, int64_t factor, const Node *counter)
{
    Node *const *inputs = node->inputs;
    if (sum->visits++ == 2 * MOST_TERMS)
        return false;
    if (node == counter) {
        sum->terms[0].factor += factor;
        return true;
    }
    if (is_constant(node)) {
        if (!is_small_product(factor, node->number))
            return false;
        sum->constant += factor * node->number;
        return true;
    }
    if (node->op == OP_ADD || node->op == OP_SUBTRACT)
        return add_offset(sum, inputs[0], factor, counter) &&
               add_offset(sum, inputs[1], node->op == OP_ADD ? factor : -factor, counter);
    if (node->op == OP_MULTIPLY && is_constant(inputs[1]))
        return is_small_product(factor, inputs[1]->number) &&
               add_offset(sum, inputs[0], factor * inputs[1]->number, counter);
    return add_term(sum, factor, -1);
}

static bool read_sum(const Footprint *footprint, Sum *sum)
{
    const Node *load = footprint->load;
    if (footprint->counter)
        add_term(sum, 0, footprint->iterations);
    for (int i = 0; i < footprint->sweep_count; i++) {
        Sweep sweep = footprint->sweeps[i];
        if (!is_constant(sweep.stride) ||
            !add_term(sum, sweep.stride->number,
                      is_constant(sweep.extent) ? sweep.extent->number : -1))
            return false;
    }
    return sum->count &&
           (!load || (is_filled_with(load->inputs[LOAD_VARYING], 0) &&
                      add_offset(sum, load->inputs[LOAD_OFFSET], 1, footprint->counter)));
}

int64_t partition_length(const Footprint *footprint, int count)
{
    Sum sum = {0};
    if (!read_sum(footprint, &sum))
        return 0;
    Term *cut = &sum.terms[0];
    if (cut->factor < 1 || cut->extent < 1 || cut->extent % count ||
        !is_small_product(cut->factor, cut->extent))
        return 0;
    /* Each partition is the first one moved on by `length`, so only the first need be bounded. */
    int64_t period = cut->factor * cut->extent, length = period / count;
    int64_t lowest = (sum.constant % period + period) % period, highest = lowest;
    cut->extent /= count;
    for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
        if (term->factor % period == 0)
            continue;
        if (term->extent < 1)
            return 0;
        *(term->factor < 0 ? &lowest : &highest) += term->factor * (term->extent - 1);
    }
    return lowest >= 0 && highest < length ? length : 0;
}
