/* The random routines, against Philox one block at a time. The Python tests hold the distributions
 * against TensorFlow; these cover the instruction sets and thread counts that those cannot. */
#include "tests/routine_harness.h"

typedef struct {
    uint64_t key, low, high;
} Stream;

static uint32_t plain_word(Stream stream, uint64_t index)
{
    uint64_t low = stream.low + index / 4, high = stream.high + (low < stream.low);
    uint32_t words[] = {low, low >> 32, high, high >> 32};
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t first = 0xD2511F53ULL * words[0], second = 0xCD9E8D57ULL * words[2];
        uint32_t next[] = {second >> 32 ^ words[1] ^ (stream.key + round * 0x9E3779B9U), second,
                           first >> 32 ^ words[3] ^ ((stream.key >> 32) + round * 0xBB67AE85U),
                           first};
        memcpy(words, next, sizeof words);
    }
    return words[index % 4];
}

/* `parameters` are those between the stream and the result. */
static Tensor call(const KernelSet *set, int threads, Routine routine, Stream stream,
                   const sf_argument *parameters, int parameter_count, int64_t count,
                   size_t element_bytes)
{
    snprintf(harness.subject, sizeof harness.subject, "routine %d, %d draws", routine, (int)count);
    snprintf(harness.setting, sizeof harness.setting, "%s, %d threads", set->name, threads);
    Tensor result = new_tensor(count, element_bytes);
    sf_argument arguments[9] = {
        {.integer = stream.key}, {.integer = stream.low}, {.integer = stream.high}};
    memcpy(arguments + 3, parameters, parameter_count * sizeof *parameters);
    arguments[3 + parameter_count].pointer = result.data;
    sf_run run = new_run(threads);
    set->routines[routine](&run, arguments, 0);
    return result;
}

static void check_words(const KernelSet *set, Stream stream, int64_t count)
{
    Tensor words =
        call(set, 3, ROUTINE_RANDOM_BITS, stream, &(sf_argument){.integer = count}, 1, count, 4);
    for (int64_t index = 0; index < count; index++)
        REQUIRE(((uint32_t *)words.data)[index] == plain_word(stream, index));
    free_tensor(words);
}

static void check_permutation(const KernelSet *set, Stream stream, int64_t count)
{
    Tensor result = call(set, 3, ROUTINE_RANDOM_PERMUTATION, stream,
                         &(sf_argument){.integer = count}, 1, count, 8);
    int64_t *positions = (int64_t *)result.data;
    /* Undoing the swaps, last first, must leave everything in its place. */
    for (int64_t index = count - 2; index >= 0; index--) {
        int64_t other = index + plain_word(stream, index) % (count - index),
                kept = positions[other];
        positions[other] = positions[index];
        positions[index] = kept;
    }
    for (int64_t index = 0; index < count; index++)
        REQUIRE(positions[index] == index);
    free_tensor(result);
}

static void check_same_everywhere(const KernelSet *set, Routine routine, Stream stream,
                                  const sf_argument *parameters, int parameter_count, int64_t count,
                                  size_t element_bytes)
{
    Tensor alone = call(&kernel_sets[0], 1, routine, stream, parameters, parameter_count, count,
                        element_bytes);
    Tensor shared =
        call(set, 3, routine, stream, parameters, parameter_count, count, element_bytes);
    for (int64_t index = 0; index < count; index++)
        REQUIRE(element(alone, index) == element(shared, index));
    free_tensor(alone);
    free_tensor(shared);
}

static void check_distributions(const KernelSet *set, Stream stream, int64_t count)
{
    for (int routine = ROUTINE_RANDOM_NORMAL_F32; routine <= ROUTINE_TRUNCATED_NORMAL_F64;
         routine++)
        check_same_everywhere(set, routine, stream, &(sf_argument){.integer = count}, 1, count,
                              4 << (routine - ROUTINE_RANDOM_NORMAL_F32) % 2);
    double sizes[] = {0.3, 1, 7, 120}, chances[] = {0.2, 0.5, 0.9, 0.4};
    sf_argument parameters[] = {{.integer = count},
                                {.integer = 4},
                                {.pointer = sizes},
                                {.pointer = chances},
                                {.integer = 0}};
    check_same_everywhere(set, ROUTINE_RANDOM_GAMMA, stream, parameters, 3, 4 * count, 8);
    check_same_everywhere(set, ROUTINE_RANDOM_POISSON, stream, parameters, 3, 4 * count, 8);
    check_same_everywhere(set, ROUTINE_RANDOM_BINOMIAL, stream, parameters, 5, 4 * count, 8);
}

int main(void)
{
    /* The known answers that Philox's authors publish. */
    REQUIRE(plain_word((Stream){0, 0, 0}, 0) == 0x6627E8D5 &&
            plain_word((Stream){0, 0, 0}, 3) == 0x9B00DBD8);
    REQUIRE(plain_word((Stream){UINT64_MAX, UINT64_MAX, UINT64_MAX}, 0) == 0x408F276D);

    /* The second and third counters carry, within a vector, out of their first and second words. */
    const Stream streams[] = {{0x243F6A8885A308D3, 7, 0x13198A2E03707344},
                              {UINT64_MAX, UINT32_MAX - 2, 1},
                              {5, UINT64_MAX - 4, UINT32_MAX}};
    const int counts[] = {0, 1, 2, 3, 4, 5, 31, 32, 33, 64, 127, 258, 1501};
    for (const KernelSet *set = kernel_sets; set < kernel_sets + COUNT_OF(kernel_sets); set++) {
        for (int stream = 0; can_run(set) && stream < COUNT_OF(streams); stream++) {
            check_words(set, streams[stream], 30001);
            for (int index = 0; index < COUNT_OF(counts); index++) {
                check_words(set, streams[stream], counts[index]);
                check_permutation(set, streams[stream], counts[index]);
                check_distributions(set, streams[stream], counts[index]);
            }
        }
    }
    REQUIRE(harness.parallel_calls > 0);
    return 0;
}
