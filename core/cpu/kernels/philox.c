/* Random words, and permutations. */
#include "cpu/kernels/philox.h"

enum {
    VECTOR_WORDS = SF_LANES_64 * BLOCK_WORDS,
    CHAINS = 2, /* vectors of blocks in flight, to hide the multiplier's latency */
    CHUNK_WORDS = 256,
};

static const uint32_t multipliers[] = {PHILOX_MULTIPLIERS}, key_steps[] = {PHILOX_KEY_STEPS};

/* Each 16 bytes of a vector make one block of the first half, and one of the second. */
#if SF_VECTOR_BYTES == 64
#define BLOCK_ORDER 0, 4, 1, 5, 2, 6, 3, 7
#define ZIP(lane) lane, lane + 8, lane + 2, lane + 10, lane + 4, lane + 12, lane + 6, lane + 14
#elif SF_VECTOR_BYTES == 32
#define BLOCK_ORDER 0, 2, 1, 3
#define ZIP(lane) lane, lane + 4, lane + 2, lane + 6
#else
#define BLOCK_ORDER 0, 1
#define ZIP(lane) lane, lane + 2
#endif

/* The whole product of each lane's low word and `factor`. */
SF_INLINE sf_u64 multiply_low_words(sf_u64 words, uint32_t factor)
{
#if defined(SF_AVX512) || defined(SF_AVX2)
    __asm__("vpmuludq %2, %1, %0" : "=v"(words) : "v"(words), "v"(sf_splat_u64(factor)));
#elif defined(SF_NEON)
    __asm__("xtn %0.2s, %0.2d\n\tumull %0.2d, %0.2s, %1.2s"
            : "+&w"(words)
            : "w"(sf_splat_u32(factor)));
#else
    words = (words & UINT32_MAX) * factor;
#endif
    return words;
}

/* One block to a 64-bit lane, each word in the low half of its own vector. */
SF_INLINE void fill_vectors(Philox philox, uint32_t *words)
{
    sf_u64 state[CHAINS][BLOCK_WORDS];
    FOR_UNROLLED (int chain = 0; chain < CHAINS; chain++) {
        sf_u64 low = (sf_u64){BLOCK_ORDER} + (philox.low + chain * SF_LANES_64);
        sf_u64 high = philox.high - (sf_u64)(low < philox.low);
        state[chain][0] = low, state[chain][1] = low >> 32;
        state[chain][2] = high, state[chain][3] = high >> 32;
    }
    sf_u64 keys[] = {sf_splat_u64(philox.key), sf_splat_u64(philox.key >> 32)};
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        FOR_UNROLLED (int chain = 0; chain < CHAINS; chain++) {
            sf_u64 *own = state[chain];
            sf_u64 first = multiply_low_words(own[0], multipliers[0]);
            sf_u64 second = multiply_low_words(own[2], multipliers[1]);
            own[0] = second >> 32 ^ (own[1] ^ keys[0]), own[1] = second;
            own[2] = first >> 32 ^ (own[3] ^ keys[1]), own[3] = first;
        }
        keys[0] += key_steps[0], keys[1] += key_steps[1];
    }
    FOR_UNROLLED (int chain = 0; chain < CHAINS; chain++, words += VECTOR_WORDS) {
        sf_u64 low = (state[chain][0] & UINT32_MAX) | state[chain][1] << 32;
        sf_u64 high = (state[chain][2] & UINT32_MAX) | state[chain][3] << 32;
        sf_store_u32(words, (sf_u32)__builtin_shufflevector(low, high, ZIP(0)), SF_LANES_32);
        sf_store_u32(words + SF_LANES_32, (sf_u32)__builtin_shufflevector(low, high, ZIP(1)),
                     SF_LANES_32);
    }
}

static void fill_block(Philox philox, uint32_t *words, int64_t count)
{
    uint32_t state[] = {philox.low, philox.low >> 32, philox.high, philox.high >> 32};
    uint32_t keys[] = {philox.key, philox.key >> 32};
    FOR_UNROLLED (int round = 0; round < PHILOX_ROUNDS; round++) {
        uint64_t first = (uint64_t)state[0] * multipliers[0],
                 second = (uint64_t)state[2] * multipliers[1];
        state[0] = second >> 32 ^ state[1] ^ keys[0], state[1] = second;
        state[2] = first >> 32 ^ state[3] ^ keys[1], state[3] = first;
        keys[0] += key_steps[0], keys[1] += key_steps[1];
    }
    FOR_UNROLLED (int word = 0; word < BLOCK_WORDS; word++)
        if (word < count)
            words[word] = state[word];
}

void fill_words(Philox philox, uint32_t *words, int64_t count)
{
    int64_t done = 0;
    for (; done + CHAINS * VECTOR_WORDS <= count; done += CHAINS * VECTOR_WORDS)
        fill_vectors(skip_blocks(philox, done / BLOCK_WORDS), words + done);
    for (; done < count; done += BLOCK_WORDS)
        fill_block(skip_blocks(philox, done / BLOCK_WORDS), words + done, count - done);
}

static void fill_share(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    (void)run;
    const sf_argument *arguments = context;
    Range words = share_range(arguments[3].integer, CHUNK_WORDS, share, count);
    fill_words(skip_blocks(read_philox(arguments), words.first / BLOCK_WORDS),
               (uint32_t *)arguments[4].pointer + words.first, range_length(words));
}

DEFINE_ROUTINE(random_bits)
{
    double operations = (double)arguments[3].integer / VECTOR_WORDS * PHILOX_ROUNDS * 6;
    run_shares(run, fill_share, arguments, count_shares(run, operations));
}

DEFINE_ROUTINE(random_long_bits)
{
    sf_argument as_words[] = {arguments[0],
                              arguments[1],
                              arguments[2],
                              {.integer = 2 * arguments[3].integer},
                              arguments[4]};
    KERNEL_NAME(random_bits)(run, as_words, 0);
}

DEFINE_ROUTINE(random_permutation)
{
    int64_t count = arguments[3].integer, *positions = arguments[4].pointer;
    for (int64_t index = 0; index < count; index++)
        positions[index] = index;
    uint32_t words[CHUNK_WORDS];
    for (int64_t first = 0; first < count - 1; first += CHUNK_WORDS) {
        int64_t swaps = smaller(CHUNK_WORDS, count - 1 - first);
        fill_words(skip_blocks(read_philox(arguments), first / BLOCK_WORDS), words, swaps);
        for (int64_t index = first; index < first + swaps; index++) {
            int64_t other = index + words[index - first] % (count - index), kept = positions[index];
            positions[index] = positions[other];
            positions[other] = kept;
        }
    }
}
