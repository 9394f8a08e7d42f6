/* Prints what a kernel writes: its elements, and the totals of its reductions. */
#include "cpu/emit/nest.h"

static const char *combined(const Nest *nest, const Store *store, Dtype dtype, bool as_vector,
                            const char *a, const char *b)
{
    return spell(nest->context, store->combiner, dtype, as_vector, (const char *[]){a, b});
}

static const char *own_partials(const Nest *nest, const Store *store)
{
    const Shape *shape = &store->partials->shape;
    const char *base = import_address(nest->scope, store->partials, NULL);
    if (is_filled_with(shape->extents[0], 1))
        return base;
    return formatted(nest->context, "%s + worker * %s", base,
                     settable_size_text(nest->scope, shape, 1, shape->rank));
}

static const char *target_address(const Nest *nest, const Store *store)
{
    if (!store->partials)
        return tensor_address(nest, store->address);
    const char *base = store->held_count
                           ? formatted(nest->context, "held%lld",
                                       (long long)list_find(&nest->kernel->stores, store))
                           : own_partials(nest, store);
    return element_address(nest, base, store->address);
}

void move_held_totals(const Nest *nest, bool is_start)
{
    FOR_EACH (Store, store, nest->kernel->stores) {
        if (!store->held_count)
            continue;
        const char *held = formatted(nest->context, "held%d", store_index),
                   *partials = own_partials(nest, store);
        if (is_start)
            line(nest->scope, "%s %s[%d];", c_type(store->partials->dtype), held,
                 store->held_count);
        line(nest->scope, "__builtin_memcpy(%s, %s, sizeof %s);", is_start ? held : partials,
             is_start ? partials : held, held);
    }
}

static bool is_widened(const Store *store)
{
    return store->is_reduction && store->tensor->dtype == F32 && total_dtype(store) == F64;
}

static const char *identity_text(const Nest *nest, const Store *store)
{
    return literal(
        identity_of(nest->scope->emitter->plan->program, store->combiner, store->tensor->dtype));
}

static void print_total_update(const Nest *nest, const Store *store, int number)
{
    bool as_vector = nest->kernel->lanes > 1;
    Dtype dtype = store->tensor->dtype;
    const char *value = value_text(nest, store->expression, as_vector);
    const char *total = formatted(nest->context, "total%d", number);
    if (as_vector)
        value = formatted(nest->context, "SF_KEEP_%d(%s, sf_splat_%s(%s), n)",
                          dtype_info[dtype].bytes == 8 ? 64 : 32, value, vector_name(dtype),
                          identity_text(nest, store));
    if (as_vector && is_widened(store))
        line(nest->scope, "%s = sf_total_add(%s, %s);", total, total, value);
    else
        line(nest->scope, "%s = %s;", total, combined(nest, store, dtype, as_vector, total, value));
}

/* A row of partial totals is padded, and the next load would have to wait for a masked store. */
static const char *stored_lanes(const Nest *nest, const Store *store)
{
    return has_padded_row(nest->kernel, store) ? formatted(nest->context, "%d", nest->kernel->lanes)
                                               : "n";
}

static void print_store(const Nest *nest, const Store *store)
{
    bool as_vector = nest->kernel->lanes > 1;
    Dtype dtype = store->partials ? store->partials->dtype : store->tensor->dtype;
    const char *value = value_text(nest, store->expression, as_vector),
               *name = dtype_info[dtype].name;
    const char *address = target_address(nest, store), *lanes = stored_lanes(nest, store);
    if (as_vector && is_widened(store)) {
        line(nest->scope, "sf_accumulate(%s, %s, %s);", address, value, lanes);
        return;
    }
    const char *old = as_vector
                          ? formatted(nest->context, "sf_load_%s(%s, %s)", name, address, lanes)
                          : formatted(nest->context, "*(%s)", address);
    if (store->combiner != OP_NONE)
        value = combined(nest, store, dtype, as_vector, old, value);
    if (as_vector)
        line(nest->scope, "sf_store_%s(%s, %s, %s);", name, address, value, lanes);
    else
        line(nest->scope, "%s = %s;", old, value);
}

static bool is_in_registers(const Nest *nest, const Store *store)
{
    return store->is_reduction && store->total_level <= nest->innermost;
}

void print_point(const Nest *nest, int interleave_count)
{
    int first_local = nest->scope->local_count;
    print_nodes(nest, nest->innermost, interleave_count);
    FOR_EACH (Store, store, nest->kernel->stores)
        for (Nest each = *nest; each.vector < interleave_count; each.vector++) {
            if (is_in_registers(nest, store))
                print_total_update(&each, store, store_index);
            else if (store->tensor->note->is_materialized)
                print_store(&each, store);
        }
    nest->scope->local_count = first_local;
}

void open_totals(const Nest *nest, int level)
{
    FOR_EACH (Store, store, nest->kernel->stores) {
        if (!store->is_reduction || store->total_level != level)
            continue;
        const char *name = vector_name(store->tensor->dtype),
                   *identity = identity_text(nest, store);
        if (nest->kernel->lanes == 1)
            line(nest->scope, "%s total%d = %s;", c_type(total_dtype(store)), store_index,
                 identity);
        else if (is_widened(store))
            line(nest->scope, "sf_total total%d = {0};", store_index);
        else
            line(nest->scope, "sf_%s total%d = sf_splat_%s(%s);", name, store_index, name,
                 identity);
    }
}

static void close_total(const Nest *nest, const Store *store, int number)
{
    Dtype dtype = total_dtype(store);
    const char *total = formatted(nest->context, "total%d", number);
    line(nest->scope, "{");
    if (nest->kernel->lanes == 1 || is_widened(store)) {
        line(nest->scope, nest->kernel->lanes == 1 ? "%s all = %s;" : "%s all = sf_total_sum(%s);",
             c_type(dtype), total);
    } else {
        line(nest->scope, "%s all = %s[0];", c_type(dtype), total);
        line(nest->scope, "for (int lane = 1; lane < %d; lane++) all = %s;", nest->kernel->lanes,
             combined(nest, store, dtype, false, "all",
                      formatted(nest->context, "%s[lane]", total)));
    }
    line(nest->scope, "%s *const target = %s;",
         c_type(store->partials ? dtype : store->tensor->dtype), target_address(nest, store));
    line(nest->scope, "*target = %s;",
         store->partials ? combined(nest, store, dtype, false, "*target", "all") : "all");
    line(nest->scope, "}");
}

void close_totals(const Nest *nest, int level)
{
    FOR_EACH (Store, store, nest->kernel->stores)
        if (store->is_reduction && store->total_level == level)
            close_total(nest, store, store_index);
}
