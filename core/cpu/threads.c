/* Estimates the work of each step, and gives it more cores where that repays waking them. */
#include <math.h>

#include "plan/plan.h"

enum {
    SHARE_CYCLES = 6000, /* the least work worth handing to another core */
    STEP_CYCLES = 4,
    CALL_OUT_CYCLES = 12000,
    PRODUCTS_A_CYCLE = 16,
    GUESSED_EXTENT = 32,
    GUESSED_ITERATIONS = 16,
    WHOLE_VECTORS = 64,
    SHARES_A_STEP = 8, /* with so much work for each of a team, a step keeps them all busy */
};

static const double GOOD_BALANCE = 0.8;

double estimate_iterations(const Node *loop)
{
    return loop->iterations && is_constant(loop->iterations) ? real_value(loop->iterations)
                                                             : GUESSED_ITERATIONS;
}

static double estimate_size(const Shape *shape)
{
    double size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        size *=
            is_constant(shape->extents[axis]) ? real_value(shape->extents[axis]) : GUESSED_EXTENT;
    return size;
}

static bool is_in_loop(const Sequence *sequence)
{
    while (sequence->owner && !sequence->block->is_loop_body)
        sequence = sequence->owner->sequence;
    return sequence->owner != NULL;
}

static double known_points(const Shape *domain)
{
    double points = 1;
    for (int axis = 0; axis < domain->rank; axis++)
        points *= is_constant(domain->extents[axis]) ? real_value(domain->extents[axis]) : 1;
    return points;
}

int split_unit(const Kernel *kernel, int level)
{
    return level == kernel->level_count - 1 ? WHOLE_VECTORS : 1;
}

/* The part of their time for which the shares are busy. An extent that is known only at run time
 * is taken to be long. */
static double balance_of_level(const Kernel *kernel, int level)
{
    Shape extents = {0};
    shape_extend(&extents, &kernel->domain, kernel->levels[level].first_axis,
                 kernel->levels[level].last_axis + 1);
    double pieces = (double)static_size(&extents) / split_unit(kernel, level);
    return pieces > 0 ? pieces / (ceil(pieces / kernel->share_count) * kernel->share_count) : 1;
}

/* Below the outermost loop, each share must have totals of its own to add to. */
static bool can_split_inside(const Kernel *kernel, int level)
{
    FOR_EACH (Store, store, kernel->stores)
        if (is_reduced(store, &kernel->levels[level]) ||
            (store->is_reduction && level == kernel->level_count - 1))
            return false;
    return true;
}

static void choose_split_level(Kernel *kernel)
{
    double best = balance_of_level(kernel, 0);
    for (int level = 1; level < kernel->level_count && best < GOOD_BALANCE; level++)
        if (can_split_inside(kernel, level) && balance_of_level(kernel, level) > best)
            best = balance_of_level(kernel, kernel->split_level = level);
}

static void split_kernel(const Plan *plan, const Step *step)
{
    Kernel *kernel = step->kernel;
    kernel->share_count = 1;
    if (step->call || step->node->op == OP_SCATTER || !kernel->level_count)
        return;
    double least_points = ceil((double)SHARE_CYCLES * kernel->lanes / kernel->point_cost);
    double shares = known_points(&kernel->domain) / least_points;
    int most = plan->program->options.thread_count;
    if (static_size(&kernel->domain) >= 0) {
        kernel->share_count = shares >= most ? most : shares >= 2 ? (int)shares : 1;
    } else if (!is_in_loop(step->sequence) || shares * 64 >= 1) {
        /* In a loop, a kernel that looks tiny is not worth even the test. */
        kernel->share_count = most;
        kernel->share_points = (int64_t)least_points;
    }
    if (kernel->share_count > 1)
        choose_split_level(kernel);
}

/* For a matrix product, the root of the product of its three sizes is its count of products. */
static double call_products(const Step *step)
{
    double product = 1, total = 0;
    List tensors = step->call->results;
    for (int i = 0; i < step->call->input_count + tensors.count; i++) {
        const Node *tensor =
            i < tensors.count ? node_at(&tensors, i) : step->call->inputs[i - tensors.count];
        product *= estimate_size(&tensor->shape);
        total += estimate_size(&tensor->shape);
    }
    if (routine_flags(step->call) & ROUTINE_STRIDED) { /* each matrix meets one other, not all */
        Shape batch = node_at(&tensors, 0)->shape;
        batch.rank = 1;
        product /= fmax(estimate_size(&batch), 1);
    }
    return routine_flags(step->call) & ROUTINE_EPILOGUE ? fmax(sqrt(product), total)
                                                        : total * PRODUCTS_A_CYCLE;
}

static double estimate_compute(Plan *plan, const Step *step, double repeats)
{
    if (step->call && routine_flags(step->call) & ROUTINE_FOREIGN) {
        plan->call_out_count += repeats / 2; /* each is two routines */
        return CALL_OUT_CYCLES / 2.0;
    }
    double products = step->call ? call_products(step) : 0, cycles = products / PRODUCTS_A_CYCLE;
    plan->operation_count += repeats * 2 * products;
    if (step->kernel) {
        double work = estimate_size(&step->kernel->domain) * step->kernel->point_cost;
        plan->operation_count += repeats * work;
        cycles += work / step->kernel->lanes;
    }
    FOR_EACH (Node, tensor, step->defines)
        if (!is_in_place(tensor->op))
            plan->byte_count +=
                2 * repeats * estimate_size(&tensor->shape) * dtype_info[tensor->dtype].bytes;
    return cycles;
}

static void estimate_sequence(Plan *plan, Sequence *sequence, double repeats)
{
    FOR_EACH (Step, step, sequence->steps) {
        sequence->cost += STEP_CYCLES;
        if (step->kernel)
            split_kernel(plan, step);
        if (step->kind == STEP_COMPUTE && !step->moved)
            sequence->cost += estimate_compute(plan, step, repeats);
        if (step->kind != STEP_CONTROL)
            continue;
        const List *bodies = &step->node->bodies;
        double runs =
            step->node->op == OP_LOOP ? estimate_iterations(step->node) : 1.0 / bodies->count;
        FOR_EACH (Block, body, *bodies) {
            estimate_sequence(plan, body->sequence, repeats * runs);
            sequence->cost += runs * body->sequence->cost;
        }
    }
}

void plan_threads(Plan *plan)
{
    estimate_sequence(plan, plan->program->root->sequence, 1);
}

bool writes_own_row(Plan *plan, Node *parameter)
{
    Node *next = row_update(parameter);
    return next && parameter->note->use_count == 1 && next->note->use_count == 1 &&
           storage_of(plan, next) == storage_of(plan, parameter);
}

/* A seeded stream must hand out its numbers in the order of the iterations. */
static bool draws_in_order(const Plan *plan, const Sequence *sequence)
{
    FOR_EACH (Step, step, sequence->steps) {
        const StepfuseSeed *seed =
            step->kind == STEP_STREAM ? plan->program->seeds.items[step->node->number] : NULL;
        if (seed && (seed->seed || seed->seed2))
            return true;
        for (int i = 0; step->kind == STEP_CONTROL && i < step->node->bodies.count; i++)
            if (draws_in_order(plan, ((Block *)step->node->bodies.items[i])->sequence))
                return true;
    }
    return false;
}

static bool is_worth_sharing(Plan *plan, Node *loop)
{
    const Block *body = loop->bodies.items[0];
    double iterations = estimate_iterations(loop);
    if (iterations < 2 || iterations * body->sequence->cost < 2 * SHARE_CYCLES ||
        draws_in_order(plan, body->sequence))
        return false;
    FOR_EACH (Node, parameter, body->parameters)
        if (parameter->note->is_live && !counter_step(parameter) &&
            !writes_own_row(plan, parameter))
            return false;
    return true;
}

/* With fewer iterations than threads, each goes to a team that splits the steps inside it. Where
 * those are large, fewer and larger teams may leave fewer threads idle. */
static int count_teams(const Node *loop, int threads)
{
    const Sequence *body = ((const Block *)loop->bodies.items[0])->sequence;
    double iterations = estimate_iterations(loop), best_rounds = 1;
    if (!is_constant(loop->iterations) || iterations >= threads)
        return threads;
    int best = (int)iterations;
    for (int teams = best - 1; teams > 1; teams--) {
        int size = threads / teams, best_size = threads / best;
        double rounds = ceil(iterations / teams);
        if (body->cost >= (double)SHARE_CYCLES * SHARES_A_STEP * body->steps.count * size &&
            rounds / size < GOOD_BALANCE * best_rounds / best_size) {
            best = teams;
            best_rounds = rounds;
        }
    }
    return best;
}

bool is_in_shared_loop(const Step *step)
{
    while (step && !step->is_parallel && !step->partitions)
        step = step->sequence->owner;
    return step != NULL;
}

void parallelize_loops(Plan *plan)
{
    FOR_EACH_STEP (step, plan)
        if (plan->program->options.thread_count > 1 && step->kind == STEP_CONTROL &&
            step->node->iterations && !is_in_shared_loop(step)) {
            step->is_parallel = is_worth_sharing(plan, step->node);
            step->share_count = count_teams(step->node, plan->program->options.thread_count);
        }
}
