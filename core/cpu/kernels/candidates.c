/* The classes that a sampled loss compares with the true ones, drawn as TensorFlow draws them. */
#include <string.h>

#include "cpu/kernels/philox.h"

typedef struct {
    Philox philox;
    uint32_t words[BLOCK_WORDS];
    int used;
} Words;

static const uint32_t *next_pair(Words *source)
{
    if (source->used % BLOCK_WORDS == 0) {
        next_block(&source->philox, source->words);
        source->used = 0;
    }
    source->used += 2;
    return source->words + source->used - 2;
}

static int64_t draw_by_rank(Words *source, int64_t classes)
{
    return ((int64_t)exp(uniform_f64(next_pair(source)) * log1p((double)classes)) - 1) % classes;
}

/* The lowest numbers are passed over, so that those left divide evenly among the classes. */
static int64_t draw_evenly(Words *source, int64_t classes)
{
    uint64_t count = classes, lowest = count & (count - 1) ? UINT64_MAX % count + 1 : 0, number;
    do {
        const uint32_t *pair = next_pair(source);
        number = (uint64_t)pair[1] << 32 | pair[0];
    } while (number < lowest);
    return (int64_t)(number % count);
}

/* Enters the class in a table of open addressing, whose empty places are negative. */
static bool is_new(int64_t *table, int64_t size, int64_t drawn)
{
    int64_t place = (int64_t)((drawn * 0x9E3779B97F4A7C15ULL >> 32) % (uint64_t)size);
    while (table[place] >= 0 && table[place] != drawn)
        place = (place + 1) % size;
    bool was_empty = table[place] < 0;
    table[place] = drawn;
    return was_empty;
}

DEFINE_ROUTINE(random_classes)
{
    Words source = {read_philox(arguments)};
    int64_t count = arguments[3].integer, classes = arguments[4].integer;
    bool is_by_rank = arguments[5].integer, is_unique = arguments[6].integer;
    int64_t *result = arguments[7].pointer, *tries = arguments[8].pointer;
    int64_t *table = arguments[9].pointer;
    memset(table, -1, 2 * count * sizeof *table);
    *tries = 0;
    for (int64_t picked = 0; picked < count; ++*tries) {
        result[picked] = (is_by_rank ? draw_by_rank : draw_evenly)(&source, classes);
        picked += !is_unique || is_new(table, 2 * count, result[picked]);
    }
}
