/* Prints a kernel's nest of loops. Each node stands in the outermost loop that it can. In the
 * innermost, `n` is the number of lanes in use. */
#include "emit/scope.h"

typedef struct {
    Scope *scope;
    Context *context;
    const Step *step;
    const Kernel *kernel;
    int innermost;
} Nest;

static int level_of_axis(const Kernel *kernel, int axis)
{
    int level = 0;
    while (kernel->levels[level].last_axis < axis)
        level++;
    return level;
}

/* The innermost loop that the node varies with, or -1. */
static int level_of(const Nest *nest, const Node *node)
{
    return node->index_mask
               ? level_of_axis(nest->kernel, 31 - __builtin_clz((unsigned)node->index_mask))
               : -1;
}

static bool is_vector(const Nest *nest, const Node *node)
{
    return nest->kernel->lanes > 1 && level_of(nest, node) == nest->innermost;
}

static const char *vector_text(const Nest *nest, Node *node)
{
    const char *name = scalar_text(nest->scope, node);
    if (is_vector(nest, node))
        return name;
    return formatted(nest->context, "sf_splat_%s(%s%s)", vector_name(node->dtype),
                     node->dtype == BOOL ? "-" : "", name);
}

static const char *value_text(const Nest *nest, Node *node, bool as_vector)
{
    return as_vector ? vector_text(nest, node) : scalar_text(nest->scope, node);
}

/* Where the present point's element lies, from `base`. */
static const char *element_address(const Nest *nest, const char *base, const Node *load)
{
    Text text = {.context = nest->context};
    append(&text, "%s", base);
    if (load->inputs[LOAD_VARYING]->index_mask)
        append(&text, " + %s", scalar_text(nest->scope, load->inputs[LOAD_VARYING]));
    for (int level = 0; level <= nest->innermost; level++) {
        Node *stride = load_stride(load, nest->kernel->levels[level].last_axis);
        if (is_filled_with(stride, 1))
            append(&text, " + i%d", level);
        else if (!is_filled_with(stride, 0))
            append(&text, " + i%d * %s", level, scalar_text(nest->scope, stride));
    }
    return text_string(&text);
}

static const char *tensor_address(const Nest *nest, const Node *load)
{
    const char *base =
        import_address(nest->scope, load->inputs[LOAD_TENSOR], load->inputs[LOAD_OFFSET]);
    return element_address(nest, base, load);
}

static const char *load_text(const Nest *nest, Node *load)
{
    Node *tensor = load->inputs[LOAD_TENSOR];
    bool is_own = !is_memory_load(nest->step, load), as_vector = is_vector(nest, load);
    if (is_own && tensor->op != OP_RESULT)
        return value_text(nest, store_of(nest->kernel, tensor)->expression, as_vector);
    const char *address = is_own ? formatted(nest->context, "results + i%d", nest->innermost)
                                 : tensor_address(nest, load);
    const char *name = dtype_info[load->dtype].name;
    if (!as_vector)
        return formatted(nest->context, "*(%s)", address);
    Node *stride = load_stride(load, nest->kernel->domain.rank - 1);
    if (is_filled_with(stride, 1))
        return formatted(nest->context, "sf_load_%s(%s, n)", name, address);
    return formatted(nest->context, "sf_load_strided_%s(%s, %s, n)", name, address,
                     scalar_text(nest->scope, stride));
}

static const char *index_text(const Nest *nest, const Node *index)
{
    int level = level_of(nest, index);
    if (!is_vector(nest, index))
        return formatted(nest->context, "i%d", level);
    return formatted(nest->context, "SF_LANE_NUMBERS_%d + (%s)i%d",
                     8 * dtype_info[index->dtype].bytes, c_type(index->dtype), level);
}

static void print_lane_by_lane(const Nest *nest, Node *node)
{
    const char *operands[SF_MAX_RANK];
    for (int i = 0; i < node->input_count; i++)
        operands[i] = formatted(nest->context, "%s%s", scalar_text(nest->scope, node->inputs[i]),
                                is_vector(nest, node->inputs[i]) ? "[lane]" : "");
    const char *name = declare(nest->scope, node);
    line(nest->scope, "sf_%s %s = {0};", vector_name(node->dtype), name);
    line(nest->scope, "for (int lane = 0; lane < n; lane++) %s[lane] = (%s)%s;", name,
         c_type(node->dtype), spell_scalar(node, operands));
}

static void print_node(const Nest *nest, Node *node)
{
    bool as_vector = is_vector(nest, node);
    const char *operands[SF_MAX_RANK], *text;
    for (int i = 0; i < op_info[node->op].arity; i++)
        operands[i] = value_text(nest, node->inputs[i], as_vector);
    if (node->op == OP_LOAD)
        text = load_text(nest, node);
    else if (node->op == OP_INDEX)
        text = index_text(nest, node);
    else
        text = as_vector ? spell_vector(node, operands) : spell_scalar(node, operands);
    if (!text)
        print_lane_by_lane(nest, node);
    else if (as_vector)
        line(nest->scope, "const sf_%s %s = %s;", vector_name(node->dtype),
             declare(nest->scope, node), text);
    else
        line(nest->scope, "const %s %s = %s;", c_type(node->dtype), declare(nest->scope, node),
             text);
}

static void print_nodes(const Nest *nest, int level)
{
    FOR_EACH (Node, node, nest->kernel->nodes)
        if (level_of(nest, node) == level)
            print_node(nest, node);
}

static const char *combined(const Nest *nest, const Store *store, Dtype dtype, bool as_vector,
                            const char *a, const char *b)
{
    return spell(nest->context, store->combiner, dtype, as_vector, (const char *[]){a, b});
}

static const char *target_address(const Nest *nest, const Store *store)
{
    if (!store->partials)
        return tensor_address(nest, store->place);
    const Shape *shape = &store->partials->shape;
    const char *base = import_address(nest->scope, store->partials, NULL);
    if (!is_filled_with(shape->extents[0], 1))
        base = formatted(nest->context, "%s + worker * %s", base,
                         size_text(nest->scope, shape, 1, shape->rank));
    return element_address(nest, base, store->place);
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
    int first_axis = nest->kernel->levels[nest->innermost].first_axis;
    bool is_padded_row = store->partials && static_size(&store->tensor->shape) >= 0 &&
                         !(store->place->index_mask & ((1 << first_axis) - 1));
    return is_padded_row ? formatted(nest->context, "%d", nest->kernel->lanes) : "n";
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

static void print_point(const Nest *nest)
{
    int first_local = nest->scope->local_count;
    print_nodes(nest, nest->innermost);
    FOR_EACH (Store, store, nest->kernel->stores) {
        if (is_in_registers(nest, store))
            print_total_update(nest, store, store_index);
        else if (store->tensor->note->is_stored)
            print_store(nest, store);
    }
    nest->scope->local_count = first_local;
}

static void open_totals(const Nest *nest, int level)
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

static const char *extent_text(const Nest *nest, int first_level, int end_level)
{
    const Kernel *kernel = nest->kernel;
    if (first_level == end_level)
        return "1";
    return size_text(nest->scope, &kernel->domain, kernel->levels[first_level].first_axis,
                     kernel->levels[end_level - 1].last_axis + 1);
}

/* The innermost extent, or -1 when it is known only at run time. */
static int64_t innermost_extent(const Nest *nest)
{
    Shape inner = {0};
    shape_extend(&inner, &nest->kernel->domain, nest->kernel->levels[nest->innermost].first_axis,
                 nest->kernel->domain.rank);
    return static_size(&inner) / (nest->step->cut && !nest->innermost ? nest->step->cut->count : 1);
}

/* Blocks end on whole vectors, except at the end of the axis: a remainder is always the axis's own.
 */
static void print_vector_loop(const Nest *nest, const char *first, const char *end)
{
    Scope *scope = nest->scope;
    int lanes = nest->kernel->lanes, i = nest->innermost;
    int64_t extent = innermost_extent(nest);
    line(scope, "sf_int64 i%d = %s;", i, first);
    if (extent < 0 || extent >= lanes) {
        line(scope, "for (; i%d <= %s - %d; i%d += %d) {", i, end, lanes, i, lanes);
        line(scope, "const int n = %d;", lanes);
        print_point(nest);
        line(scope, "}");
    }
    if (extent < 0 || extent % lanes) {
        line(scope, "if (i%d < %s) {", i, end);
        if (extent < 0)
            line(scope, "const int n = %s - i%d;", end, i);
        else
            line(scope, "const int n = %d;", (int)(extent % lanes));
        print_point(nest);
        line(scope, "}");
    }
}

static void print_level(const Nest *nest, int level);

/* A routine hands over rows by their number among all the leading axes. */
static void print_epilogue_rows(const Nest *nest)
{
    line(nest->scope, "for (sf_int64 r = 0; r < row_count; r++) {");
    line(nest->scope, "const sf_uint64 row = first_row + r * row_step;");
    line(nest->scope, "results = first_results + r * stride;");
    for (int level = 0; level < nest->innermost; level++) {
        const char *wrap =
            level ? formatted(nest->context, " %% %s", extent_text(nest, level, level + 1)) : "";
        line(nest->scope, "const sf_int64 i%d = row / %s%s;", level,
             extent_text(nest, level + 1, nest->innermost), wrap);
        print_nodes(nest, level);
    }
    print_level(nest, nest->innermost);
    line(nest->scope, "}");
}

static void print_level(const Nest *nest, int level)
{
    bool is_part = nest->step->call
                       ? level == nest->innermost
                       : level == 0 && (nest->kernel->share_count > 1 || nest->step->cut);
    const char *first = is_part ? "first" : "0",
               *end = is_part ? "end" : extent_text(nest, level, level + 1);
    open_totals(nest, level);
    if (nest->step->call && level < nest->innermost) {
        print_epilogue_rows(nest);
    } else if (level == nest->innermost && nest->kernel->lanes > 1) {
        print_vector_loop(nest, first, end);
    } else {
        line(nest->scope, "for (sf_int64 i%d = %s; i%d < %s; i%d++) {", level, first, level, end,
             level);
        if (level == nest->innermost) {
            print_point(nest);
        } else {
            print_nodes(nest, level);
            print_level(nest, level + 1);
        }
        line(nest->scope, "}");
    }
    FOR_EACH (Store, store, nest->kernel->stores)
        if (store->is_reduction && store->total_level == level)
            close_total(nest, store, store_index);
}

/* Where the band's part of the outer levels starts, or with `later` 1, where it ends. */
static const char *band_edge(const Nest *nest, int end_level, int later)
{
    const Bands *bands = nest->step->cut;
    return bands ? formatted(nest->context, "%s / %d * (%s + %d)", extent_text(nest, 0, end_level),
                             bands->count, scalar_text(nest->scope, bands->number), later)
                 : "0";
}

/* The block is read into locals once: the compiler cannot tell that stores leave it alone. */
static void print_block_bounds(const Nest *nest)
{
    Scope *scope = nest->scope;
    if (nest->step->call) {
        const char *type = c_type(node_at(&nest->step->call->results, 0)->dtype);
        line(scope, "const sf_int64 first = block->column, end = first + block->column_count;");
        line(scope, "const sf_int64 first_row = %s + block->row, row_count = block->row_count;",
             band_edge(nest, nest->innermost, 0));
        line(scope, "const sf_int64 row_step = block->row_step, stride = block->stride;");
        line(scope, "const %s *const first_results = (const %s *)block->data - first;", type, type);
        line(scope, "const %s *results = first_results;", type);
    } else if (nest->step->cut) {
        line(scope, "const sf_int64 first = %s, end = %s;", band_edge(nest, 1, 0),
             band_edge(nest, 1, 1));
    } else if (nest->kernel->share_count > 1) {
        line(scope, "const sf_int64 first = block->row, end = first + block->row_count;");
    }
    if (nest->step->call || nest->kernel->share_count > 1)
        line(scope, "const sf_int64 worker = block->worker;");
}

Scope *print_kernel(Emitter *emitter, const Step *step)
{
    Nest nest = {scope_new(emitter), emitter->context, step, step->kernel,
                 step->kernel->level_count - 1};
    print_block_bounds(&nest);
    print_level(&nest, 0);
    return nest.scope;
}
