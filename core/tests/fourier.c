/* Fourier transforms against the sum that defines them. */
#include <math.h>

#include "tests/routine_harness.h"

typedef struct {
    int64_t outer, length, inner;
    size_t bytes;
    Tensor parts[4]; /* the real and imaginary parts of the input, then of the result */
} Case;

static void check_element(const Case *test, int64_t index)
{
    int64_t length = test->length, inner = test->inner, frequency = index / inner % length;
    double real = 0, imaginary = 0;
    for (int64_t at = 0; at < length; at++) {
        int64_t source = index + (at - frequency) * inner;
        double angle = -2 * M_PI * (double)(at * frequency % length) / (double)length;
        double x = element(test->parts[0], source), y = element(test->parts[1], source);
        real += x * cos(angle) - y * sin(angle);
        imaginary += x * sin(angle) + y * cos(angle);
    }
    double error =
        hypot(element(test->parts[2], index) - real, element(test->parts[3], index) - imaginary);
    REQUIRE(error <= (test->bytes == 4 ? 2e-6 : 1e-13) * (double)length);
}

static void check_case(const KernelSet *set, Case test)
{
    int64_t count = test.outer * test.length * test.inner, shares = 1 + draw(3);
    snprintf(harness.subject, sizeof harness.subject, "%s, %zu bytes, [%d, %d, %d]", set->name,
             test.bytes, (int)test.outer, (int)test.length, (int)test.inner);
    Tensor roots = new_tensor(2 * test.length, test.bytes);
    Tensor work = new_tensor(shares * test.length * FOURIER_WORK, test.bytes);
    sf_argument arguments[] = {{.integer = test.outer},       {.integer = test.length},
                               {.integer = test.inner},       {.integer = shares},
                               [8] = {.pointer = roots.data}, {.pointer = work.data}};
    for (int i = 0; i < 4; i++) {
        test.parts[i] = (i < 2 ? random_tensor : new_tensor)(count, test.bytes);
        arguments[4 + i].pointer = test.parts[i].data;
    }
    sf_run run = new_run(MOST_WORKERS);
    set->routines[ROUTINE_FOURIER_F32 + (test.bytes == 8)](&run, arguments, 0);
    for (int64_t index = 0; index < count; index += 1 + draw(1 + count / 100))
        check_element(&test, index);
    for (int i = 0; i < 4; i++)
        free_tensor(test.parts[i]);
    free_tensor(roots);
    free_tensor(work);
}

int main(int argument_count, char **arguments)
{
    const int64_t lengths[] = {1, 2, 3, 4, 7, 8, 15, 16, 18, 26, 32, 60, 77, 128};
    const int64_t outers[] = {0, 1, 3, 16, 35}, inners[] = {1, 1, 1, 2, 17, 32};
    for (int i = 0; i < 100 * sweep_rounds(argument_count, arguments); i++) {
        Case test = {PICK(outers), PICK(lengths), PICK(inners), i % 2 ? 4 : 8};
        for (const KernelSet *set = kernel_sets; set < kernel_sets + COUNT_OF(kernel_sets); set++)
            if (can_run(set))
                check_case(set, test);
    }
    REQUIRE(harness.parallel_calls > 0);
    return 0;
}
