/* Routines that search and select among integer keys. */
#include "cpu/kernels/kernel.h"

/* Halves as the C++ library does, so that keys out of order give TensorFlow's answer too. */
static int64_t bisect(const int64_t *keys, int64_t length, int64_t wanted, bool passes_equals)
{
    int64_t first = 0;
    while (length > 0) {
        int64_t half = length / 2, key = keys[first + half];
        bool is_above = key < wanted || (passes_equals && key == wanted);
        first += is_above ? half + 1 : 0;
        length = is_above ? length - half - 1 : half;
    }
    return first;
}

DEFINE_ROUTINE(search_keys)
{
    int64_t rows = arguments[0].integer, length = arguments[1].integer,
            count = arguments[2].integer;
    const int64_t *keys = arguments[4].pointer, *wanted = arguments[5].pointer;
    int64_t *places = arguments[6].pointer;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = row * count; i < (row + 1) * count; i++)
            places[i] = bisect(keys + row * length, length, wanted[i], arguments[3].integer);
}

DEFINE_ROUTINE(first_equal_keys)
{
    int64_t count = arguments[0].integer, *firsts = arguments[2].pointer;
    const int64_t *keys = arguments[1].pointer;
    int64_t *table = arguments[3].pointer;
    if (!count)
        return;
    int bits = 65 - __builtin_clzll(count);
    __builtin_memset(table, -1, sizeof *table << bits);
    for (int64_t i = 0; i < count; i++) {
        uint64_t slot = (uint64_t)keys[i] * 0x9e3779b97f4a7c15U >> (64 - bits);
        while (table[slot] >= 0 && keys[table[slot]] != keys[i])
            slot = (slot + 1) & ~(~0ULL << bits);
        firsts[i] = table[slot] = table[slot] < 0 ? i : table[slot];
    }
}

DEFINE_ROUTINE(true_positions)
{
    const uint8_t *mask = arguments[1].pointer;
    int64_t *positions = arguments[2].pointer;
    for (int64_t i = 0, count = arguments[0].integer; i < count; i++) {
        *positions = i;
        positions += mask[i] != 0;
    }
}
