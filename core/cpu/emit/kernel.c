/* Prints a kernel's nest of loops. */
#include "cpu/emit/nest.h"

static const char *extent_text(const Nest *nest, int first_level, int end_level)
{
    const Kernel *kernel = nest->kernel;
    if (first_level == end_level)
        return "1";
    return size_text(nest->scope, &kernel->domain, kernel->levels[first_level].first_axis,
                     kernel->levels[end_level - 1].last_axis + 1);
}

static const char *end_text(const Nest *nest, int level)
{
    const Level *axes = &nest->kernel->levels[level];
    return settable_size_text(nest->scope, &nest->kernel->domain, axes->first_axis,
                              axes->last_axis + 1);
}

/* The innermost extent, or -1 when it is known only at run time. */
static int64_t innermost_extent(const Nest *nest)
{
    return innermost_size(nest->kernel) /
           (nest->step->cut && !nest->innermost ? nest->step->cut->count : 1);
}

/* Whether the loop runs from `first` to `end`, over a block of its axis. */
static bool is_part(const Nest *nest, int level)
{
    if (nest->step->call || nest->step->cut)
        return level == (nest->step->call ? nest->innermost : 0);
    return nest->kernel->share_count > 1 && level == nest->kernel->split_level;
}

static void print_whole_vectors(const Nest *nest, const char *end, int interleave_count)
{
    int i = nest->innermost, width = nest->kernel->lanes * interleave_count;
    line(nest->scope, "for (; i%d <= %s - %d; i%d += %d) {", i, end, width, i, width);
    line(nest->scope, "const int n = %d;", nest->kernel->lanes);
    print_point(nest, interleave_count);
    line(nest->scope, "}");
}

/* Blocks end on whole vectors, except at the end of the axis: a remainder is always the axis's own.
 */
static void print_vector_loop(const Nest *nest, const char *first, const char *end)
{
    Scope *scope = nest->scope;
    int lanes = nest->kernel->lanes, interleaved = nest->kernel->interleave_count,
        i = nest->innermost;
    int64_t extent = innermost_extent(nest);
    line(scope, "sf_int64 i%d = %s;", i, first);
    int64_t rest = extent;
    if (interleaved > 1 && (extent < 0 || extent >= interleaved * lanes)) {
        print_whole_vectors(nest, end, interleaved);
        rest = is_part(nest, i) ? extent : extent % (interleaved * lanes);
    }
    if (extent < 0 || rest >= lanes)
        print_whole_vectors(nest, end, 1);
    if (extent < 0 || extent % lanes) {
        line(scope, "if (i%d < %s) {", i, end);
        if (extent < 0)
            line(scope, "const int n = %s - i%d;", end, i);
        else
            line(scope, "const int n = %d;", (int)(extent % lanes));
        print_point(nest, 1);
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
        print_nodes(nest, level, 1);
    }
    print_level(nest, nest->innermost);
    line(nest->scope, "}");
}

static void print_level(const Nest *nest, int level)
{
    const char *first = is_part(nest, level) ? "first" : "0",
               *end = is_part(nest, level) ? "end" : end_text(nest, level);
    open_totals(nest, level);
    if (nest->step->call && level < nest->innermost) {
        print_epilogue_rows(nest);
    } else if (level == nest->innermost && nest->kernel->lanes > 1) {
        print_vector_loop(nest, first, end);
    } else {
        line(nest->scope, "for (sf_int64 i%d = %s; i%d < %s; i%d++) {", level, first, level, end,
             level);
        if (level == nest->innermost) {
            print_point(nest, 1);
        } else {
            print_nodes(nest, level, 1);
            print_level(nest, level + 1);
        }
        line(nest->scope, "}");
    }
    close_totals(nest, level);
}

/* Where the partition's part of the outer levels starts, or with `later` 1, where it ends. */
static const char *partition_edge(const Nest *nest, int end_level, int later)
{
    const Partitions *partitions = nest->step->cut;
    return partitions
               ? formatted(nest->context, "%s / %d * (%s + %d)", extent_text(nest, 0, end_level),
                           partitions->count, scalar_text(nest->scope, partitions->number), later)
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
             partition_edge(nest, nest->innermost, 0));
        line(scope, "const sf_int64 row_step = block->row_step, stride = block->stride;");
        line(scope, "const %s *const first_results = (const %s *)block->data - first;", type, type);
        line(scope, "const %s *results = first_results;", type);
    } else if (nest->step->cut) {
        line(scope, "const sf_int64 first = %s, end = %s;", partition_edge(nest, 1, 0),
             partition_edge(nest, 1, 1));
    } else if (nest->kernel->share_count > 1) {
        line(scope, "const sf_int64 first = block->row, end = first + block->row_count;");
    }
    if (nest->step->call || nest->kernel->share_count > 1)
        line(scope, "const sf_int64 worker = block->worker;");
}

Scope *print_kernel(Emitter *emitter, const Step *step, bool is_apart)
{
    Nest nest = {
        scope_new(emitter), emitter->context, step, step->kernel, step->kernel->level_count - 1, 0};
    nest.scope->takes_settings = is_apart;
    print_block_bounds(&nest);
    move_held_totals(&nest, true);
    print_level(&nest, 0);
    move_held_totals(&nest, false);
    return nest.scope;
}
