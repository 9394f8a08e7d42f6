/* Prints the calls that run kernels and routines. */
#include "cpu/emit/scope.h"

enum { FEWEST_IN_A_TABLE = 4 };

/* A kernel of one point is a few assignments. */
static void print_assignments(Scope *scope, const Kernel *kernel)
{
    FOR_EACH (Store, store, kernel->stores) {
        const char *operands[] = {
            formatted(scope->context, "*%s",
                      address_text(scope, store->tensor, store->address->inputs[LOAD_OFFSET])),
            scalar_text(scope, store->expression)};
        line(scope, "%s = %s;", operands[0],
             store->combiner == OP_NONE
                 ? operands[1]
                 : spell(scope->context, store->combiner, store->tensor->dtype, false, operands));
    }
}

static void print_partials_start(Scope *scope, const Store *store)
{
    Node *partials = store->partials;
    Scope *helper = scope_new(scope->emitter);
    line(helper, "for (sf_int64 i = 0; i < count; i++) partials[i] = %s;",
         literal(identity_of(program_of(partials), store->combiner, store->tensor->dtype)));
    const char *parameters =
        formatted(scope->context, "%s *partials, sf_int64 count", c_type(partials->dtype));
    line(scope, "%s(%s, %s);", finish_function(scope, helper, "void", parameters, false),
         address_text(scope, partials, NULL),
         size_text(scope, &partials->shape, 0, partials->shape.rank));
}

static void print_partials_end(Scope *scope, const Store *store)
{
    Node *partials = store->partials, *tensor = store->tensor;
    Scope *helper = scope_new(scope->emitter);
    const char *type = c_type(partials->dtype),
               *operands[] = {"all", "partials[copy * stride + i]"};
    line(helper, "for (sf_int64 i = 0; i < count; i++) {");
    line(helper, "%s all = partials[i];", type);
    line(helper, "for (int copy = 1; copy < %s; copy++) all = %s;",
         literal(partials->shape.extents[0]),
         spell(scope->context, store->combiner, partials->dtype, false, operands));
    line(helper, "totals[i] = all;");
    line(helper, "}");
    const char *parameters =
        formatted(scope->context, "%s *totals, sf_int64 count, const %s *partials, sf_int64 stride",
                  c_type(tensor->dtype), type);
    line(scope, "%s(%s, %s, %s, %s);", finish_function(scope, helper, "void", parameters, false),
         address_text(scope, tensor, NULL), size_text(scope, &tensor->shape, 0, tensor->shape.rank),
         address_text(scope, partials, NULL),
         size_text(scope, &partials->shape, 1, partials->shape.rank));
}

/* The elements in a partition of a product's result. */
static long long partition_size(const Step *step)
{
    return static_size(&node_at(&step->call->results, 0)->shape) / step->cut->count;
}

static const char *epilogue_text(Scope *scope, const Step *step, const char *kernel)
{
    const Store *store = step->kernel->stores.items[0];
    const char *total = "0";
    if (step->only_adds) {
        total = address_text(scope, store->tensor, store->address->inputs[LOAD_OFFSET]);
        if (step->cut)
            total = formatted(scope->context, "%s + %s * %lld", total,
                              scalar_text(scope, step->cut->number), partition_size(step));
    }
    return formatted(scope->context, "&(sf_epilogue){%s, values, %s}", kernel, total);
}

/* Narrows the operands of a product, which are already filled in, to the partition at hand. */
static void print_partition_of_product(Scope *scope, const Step *step, bool has_epilogue)
{
    enum { A = 4, B = 8, RESULT = 12 }; /* each factor's pointer is followed by its strides */
    const Node *result = node_at(&step->call->results, 0);
    const char *partition = scalar_text(scope, step->cut->number), *type = c_type(result->dtype);
    int axis = cut_axis(step->call);
    long long length = result->shape.extents[axis]->number / step->cut->count;
    line(scope, "operands[%d].integer = %lld;", axis, length);
    for (int at = A; at <= (axis ? A : B); at += B - A)
        line(
            scope,
            "operands[%d].pointer = (%s *)operands[%d].pointer + %s * %lld * operands[%d].integer;",
            at, type, at, partition, length, at + 1 + axis);
    if (!has_epilogue)
        line(scope, "operands[%d].pointer = (%s *)operands[%d].pointer + %s * %lld;", RESULT, type,
             RESULT, partition, partition_size(step));
}

/* A window's sizes compile much faster as a table. Returns how many operands this has filled in. */
static int print_leading_integers(Scope *scope, const List *operands)
{
    Text table = {.context = scope->context};
    int count = 0;
    FOR_EACH (Operand, operand, *operands) {
        if (operand->load || !is_constant(operand->scalar) ||
            dtype_in(operand->scalar->dtype, FLOATS))
            break;
        append(&table, "%s, ", literal(operand->scalar));
        count++;
    }
    if (count < FEWEST_IN_A_TABLE)
        return 0;
    line(scope, "static const sf_int64 sizes[] = {%s};", text_string(&table));
    line(scope, "__builtin_memcpy(operands, sizes, sizeof sizes);");
    return count;
}

static void print_routine(Scope *scope, const Step *step, const char *epilogue)
{
    int count = step->call->results.count;
    FOR_EACH (Operand, operand, step->operands)
        count += 1 + operand->rank;
    declare_arguments(scope, "operands", count);
    int filled = print_leading_integers(scope, &step->operands), next = filled;
    FOR_EACH (Operand, operand, step->operands) {
        const Node *load = operand->load;
        if (operand_index < filled)
            continue;
        if (load)
            line(scope, "operands[%d].pointer = %s;", next++,
                 address_text(scope, load->inputs[LOAD_TENSOR], load->inputs[LOAD_OFFSET]));
        else
            line(scope, "operands[%d].%s = %s;", next++, argument_field(operand->scalar->dtype),
                 scalar_text(scope, operand->scalar));
        for (int axis = 0; axis < operand->rank; axis++)
            line(scope, "operands[%d].integer = %s;", next++,
                 scalar_text(scope, operand->strides[axis]));
    }
    FOR_EACH (Node, result, step->call->results)
        line(scope, "operands[%d].pointer = %s;", next++,
             epilogue ? "0" : address_text(scope, result, NULL));
    if (step->cut)
        print_partition_of_product(scope, step, epilogue != NULL);
    line(scope, "run->routines[%lld](run, operands, %s);", (long long)step->call->number,
         epilogue ? epilogue_text(scope, step, epilogue) : "0");
}

static void print_split(Scope *scope, const Kernel *kernel, const char *name)
{
    const Level *level = &kernel->levels[kernel->split_level];
    const char *shares = formatted(scope->context, "%d", kernel->share_count);
    if (kernel->share_points)
        shares = formatted(scope->context, "SF_MINIMUM(%s, %s / %lld)", shares,
                           size_text(scope, &kernel->domain, 0, kernel->domain.rank),
                           (long long)kernel->share_points);
    line(scope, "sf_split(run, %s, values, %s, %d, %s);", name,
         size_text(scope, &kernel->domain, level->first_axis, level->last_axis + 1),
         split_unit(kernel, kernel->split_level), shares);
}

static void print_launch(Scope *scope, const Step *step)
{
    const Kernel *kernel = step->kernel;
    bool is_apart = step->call || step->cut || kernel->share_count > 1 || !step->sequence->owner;
    Scope *body = print_kernel(scope->emitter, step, is_apart);
    const char *name = finish_function(scope, body, "void", KERNEL_PARAMETERS, is_apart);
    FOR_EACH (Store, store, kernel->stores)
        if (store->partials)
            print_partials_start(scope, store);
    print_arguments(scope, body);
    if (step->call)
        print_routine(scope, step, name);
    else if (kernel->share_count > 1)
        print_split(scope, kernel, name);
    else
        line(scope, "%s(values, 0);", name);
    FOR_EACH (Store, store, kernel->stores)
        if (store->partials)
            print_partials_end(scope, store);
}

void print_compute(Scope *scope, const Step *step)
{
    if (step->kernel && !step->kernel->level_count) {
        print_assignments(scope, step->kernel);
        return;
    }
    line(scope, "{");
    if (step->kernel)
        print_launch(scope, step);
    else
        print_routine(scope, step, NULL);
    line(scope, "}");
}
