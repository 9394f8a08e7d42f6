/* Normal and truncated normal draws. */
#include "cpu/kernels/philox.h"
#include "cpu/kernels/real/real.h"

enum {
    PAIR_WORDS = 2 * sizeof(Real) / sizeof(uint32_t),
    BLOCK_DRAWS = 2 * BLOCK_WORDS / PAIR_WORDS,
    CHUNK_DRAWS = 128,
    DRAW_OPERATIONS = 40,
    /* Each block's worth of truncated draws has this many blocks to itself. */
    TRUNCATED_BLOCKS = BLOCK_DRAWS * 256 / BLOCK_WORDS,
};

static void draw_normal(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    (void)run;
    const sf_argument *arguments = context;
    Range own = share_range(arguments[3].integer, CHUNK_DRAWS, share, count);
    for (int64_t first = own.first; first < own.end; first += CHUNK_DRAWS) {
        int64_t draws = smaller(CHUNK_DRAWS, own.end - first), pairs = divide_up(draws, 2);
        uint32_t words[CHUNK_DRAWS / 2 * PAIR_WORDS];
        Real values[CHUNK_DRAWS] = {0};
        fill_words(skip_blocks(read_philox(arguments), first / BLOCK_DRAWS), words,
                   pairs * PAIR_WORDS);
        for (int64_t pair = 0; pair < pairs; pair++)
            TYPED(normal_pair)(words + pair * PAIR_WORDS, values + 2 * pair);
        __builtin_memcpy((Real *)arguments[4].pointer + first, values, draws * sizeof(Real));
    }
}

static void fill_truncated(Philox philox, Real *result, int64_t count)
{
    for (int64_t done = 0; done < count;) {
        uint32_t words[BLOCK_WORDS];
        Real values[BLOCK_DRAWS];
        next_block(&philox, words);
        for (int pair = 0; pair < BLOCK_DRAWS / 2; pair++)
            TYPED(normal_pair)(words + pair * PAIR_WORDS, values + 2 * pair);
        for (int index = 0; index < BLOCK_DRAWS && done < count; index++)
            if (values[index] > -2 && values[index] < 2)
                result[done++] = values[index];
    }
}

static void draw_truncated(const sf_run *run, const void *context, int32_t share, int32_t count)
{
    (void)run;
    const sf_argument *arguments = context;
    Range own = share_range(arguments[3].integer, CHUNK_DRAWS, share, count);
    for (int64_t first = own.first; first < own.end; first += BLOCK_DRAWS)
        fill_truncated(skip_blocks(read_philox(arguments), first / BLOCK_DRAWS * TRUNCATED_BLOCKS),
                       (Real *)arguments[4].pointer + first, smaller(BLOCK_DRAWS, own.end - first));
}

DEFINE_REAL_ROUTINE(random_normal)
{
    run_shares(run, draw_normal, arguments,
               count_shares(run, (double)arguments[3].integer * DRAW_OPERATIONS));
}

DEFINE_REAL_ROUTINE(truncated_normal)
{
    run_shares(run, draw_truncated, arguments,
               count_shares(run, (double)arguments[3].integer * DRAW_OPERATIONS));
}
