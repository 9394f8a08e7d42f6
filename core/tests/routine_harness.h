/* Runs a routine as a program would, on every instruction set that this CPU has, and compares its
 * result with that of plain loops. Tensors hold small whole numbers, so that sums in any order are
 * exact, and lie against a page that may not be touched. */
#ifndef SF_ROUTINE_HARNESS_H
#define SF_ROUTINE_HARNESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/abi.h"
#include "runtime/processor.h"
#include "runtime/routines.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PICK(array) ((array)[draw(COUNT_OF(array))])
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            printf("%s:%d: %s\n  %s\n  %s\n", __FILE__, __LINE__, #condition, harness.subject,     \
                   harness.setting);                                                               \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

enum { MOST_WORKERS = 6, MOST_KEPT = 64, GUARD_BYTE = 0xFF /* makes NaNs */, START = 3 };

extern const sf_routine sf_routines_16[], sf_routines_32[], sf_routines_64[],
    sf_routines_portable[];

typedef struct {
    const char *name;
    int vector_bytes;
    const sf_routine *routines;
} KernelSet;

static const KernelSet kernel_sets[] = {
    {"portable", 64, sf_routines_portable},
    {"16-byte", 16, sf_routines_16},
#ifdef __x86_64__
    {"AVX2", 32, sf_routines_32},
    {"AVX-512", 64, sf_routines_64},
#endif
};

static struct {
    uint64_t random;
    char subject[300], setting[100]; /* what to print on failure */
    int parallel_calls;
    _Alignas(SF_ALIGNMENT) char workspaces[MOST_WORKERS][SF_WORKSPACE_BYTES];
} harness;

static inline bool can_run(const KernelSet *set)
{
    return set->routines == sf_routines_portable || set->vector_bytes <= processor_vector_bytes();
}

static inline int64_t draw(int64_t limit)
{
    harness.random = harness.random * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(harness.random >> 33) % limit;
}

typedef struct {
    char *data, *mapping;
    int64_t count;
    size_t element_bytes, mapping_bytes;
} Tensor;

static inline Tensor new_tensor(int64_t count, size_t element_bytes)
{
    size_t page = sysconf(_SC_PAGESIZE), bytes = count * element_bytes;
    size_t inside = (bytes / page + 1) * page;
    char *mapping = mmap(0, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mapping != MAP_FAILED && mprotect(mapping + page, inside, PROT_READ | PROT_WRITE) == 0);
    memset(mapping + page, GUARD_BYTE, inside);
    char *data = mapping + page + (draw(4) ? inside - bytes : 0);
    return (Tensor){data, mapping, count, element_bytes, inside + 2 * page};
}

/* Also checks that the bytes around the elements are as they were. */
static inline void free_tensor(Tensor tensor)
{
    size_t page = sysconf(_SC_PAGESIZE);
    const char *end = tensor.data + tensor.count * tensor.element_bytes;
    for (const char *byte = tensor.mapping + page; byte < tensor.data; byte++)
        REQUIRE((unsigned char)*byte == GUARD_BYTE);
    for (; end < tensor.mapping + tensor.mapping_bytes - page; end++)
        REQUIRE((unsigned char)*end == GUARD_BYTE);
    munmap(tensor.mapping, tensor.mapping_bytes);
}

static inline double element(Tensor tensor, int64_t index)
{
    return tensor.element_bytes == 4 ? ((float *)tensor.data)[index]
                                     : ((double *)tensor.data)[index];
}

static inline void set_element(Tensor tensor, int64_t index, double value)
{
    if (tensor.element_bytes == 4)
        ((float *)tensor.data)[index] = (float)value;
    else
        ((double *)tensor.data)[index] = value;
}

static inline Tensor random_tensor(int64_t count, size_t element_bytes)
{
    Tensor tensor = new_tensor(count, element_bytes);
    for (int64_t index = 0; index < count; index++)
        set_element(tensor, index, (double)(draw(15) - 7));
    return tensor;
}

/* The copies that one call has asked for. Asking again gives the first, so a key that leaves
 * something out makes a wrong result. */
static struct {
    sf_recipe recipes[MOST_KEPT];
    Tensor copies[MOST_KEPT];
    int count;
} kept;

static inline const void *keep_copy(const sf_run *run, const sf_recipe *recipe)
{
    (void)run;
    for (int i = 0; i < kept.count; i++)
        if (kept.recipes[i].source == recipe->source &&
            memcmp(kept.recipes[i].key, recipe->key, sizeof recipe->key) == 0)
            return kept.copies[i].data;
    if (kept.count == MOST_KEPT)
        return 0;
    kept.recipes[kept.count] = *recipe;
    kept.copies[kept.count] = new_tensor(recipe->bytes, 1);
    recipe->fill(recipe->context, kept.copies[kept.count].data);
    return kept.copies[kept.count++].data;
}

/* Last share first, and sometimes all in the caller's workspace, as when the workers are busy. */
static void run_in_turn(const sf_run *run, sf_task task, const void *context, sf_int32 count)
{
    REQUIRE(count > 1 && count <= run->thread_count);
    harness.parallel_calls++;
    bool workers_are_busy = draw(2);
    for (int share = count - 1; share >= 0; share--) {
        sf_run own = {.workspace = harness.workspaces[workers_are_busy ? 0 : share],
                      .thread_count = 1,
                      .kept_copy = run->kept_copy};
        task(&own, context, share, count);
    }
}

static inline sf_run new_run(int thread_count)
{
    return (sf_run){
        .workspace = harness.workspaces[0], .thread_count = thread_count, .parallel = run_in_turn};
}

typedef struct {
    Tensor result;
    int64_t columns, lanes;
    int thread_count;
    bool adds; /* to a result that is filled with START */
} Receiver;

/* An epilogue that stores each result, and holds the routine to the protocol of abi.h. */
static void receive_block(const sf_argument *arguments, const sf_block *block)
{
    const Receiver *receiver = arguments->pointer;
    Tensor source = {.data = (char *)block->data, .element_bytes = receiver->result.element_bytes};
    int64_t end = block->column + block->column_count;
    REQUIRE(block->row_count > 0 && block->column_count > 0 && end <= receiver->columns);
    REQUIRE(end == receiver->columns || block->column_count % receiver->lanes == 0);
    REQUIRE(block->worker >= 0 && block->worker < receiver->thread_count);
    for (int64_t row = 0; row < block->row_count; row++) {
        int64_t first = (block->row + row * block->row_step) * receiver->columns + block->column;
        REQUIRE(first >= 0 && first + block->column_count <= receiver->result.count);
        for (int64_t column = 0; column < block->column_count; column++) {
            double old = element(receiver->result, first + column);
            REQUIRE(receiver->adds ? old == START : __builtin_isnan(old));
            set_element(receiver->result, first + column,
                        element(source, row * block->stride + column) + receiver->adds * START);
        }
    }
}

typedef struct {
    Routine routine; /* the float32 one, which its float64 form follows */
    size_t element_bytes;
    sf_argument *arguments;
    int result_argument;
    int64_t rows, columns;
    bool takes_epilogue;
    const double *expected;
} RoutineCase;

static inline void check_call(const RoutineCase *test, const KernelSet *set, bool has_epilogue)
{
    int threads = draw(2) ? 1 + (int)draw(MOST_WORKERS) : 2;
    snprintf(harness.setting, sizeof harness.setting,
             "%s, %zu-byte elements, %d threads, epilogue %d", set->name, test->element_bytes,
             threads, has_epilogue);
    Tensor result = new_tensor(test->rows * test->columns, test->element_bytes);
    Receiver receiver = {result, test->columns, set->vector_bytes / (int)test->element_bytes,
                         threads, has_epilogue && draw(2)};
    for (int64_t index = 0; receiver.adds && index < result.count; index++)
        set_element(result, index, START);
    sf_epilogue epilogue = {receive_block, &(sf_argument){.pointer = &receiver},
                            receiver.adds ? result.data : 0};
    test->arguments[test->result_argument].pointer = has_epilogue ? 0 : result.data;
    sf_run run = new_run(threads);
    run.kept_copy = draw(2) ? keep_copy : 0;
    set->routines[test->routine + (test->element_bytes == 8)](&run, test->arguments,
                                                              has_epilogue ? &epilogue : 0);
    for (int64_t index = 0; index < result.count; index++)
        REQUIRE(element(result, index) == test->expected[index] + receiver.adds * START);
    free_tensor(result);
    while (kept.count)
        free_tensor(kept.copies[--kept.count]);
}

static inline void check_routine(const RoutineCase *test)
{
    for (int set = 0; set < COUNT_OF(kernel_sets); set++)
        if (can_run(&kernel_sets[set]))
            check_call(test, &kernel_sets[set], test->takes_epilogue && draw(2));
}

/* How many times over to run a sweep: the first argument, if there is one. */
static inline int sweep_rounds(int argument_count, char **arguments)
{
    return argument_count > 1 ? (int)strtol(arguments[1], 0, 10) : 1;
}

#endif
