/* Routines that sort, search and select among integer keys. */
#include "cpu/kernels/kernel.h"

enum { INSERTION_LIMIT = 16 };

/* Leaves in `order` the positions of the `count` lowest keys in `range`. */
static void insert_lowest(const int64_t *keys, Range range, int64_t count, int64_t *order)
{
    for (int64_t position = range.first, filled = 0; position < range.end; position++) {
        if (filled == count && keys[position] >= keys[order[count - 1]])
            continue;
        int64_t place = filled < count ? filled++ : count - 1;
        for (; place > 0 && keys[position] < keys[order[place - 1]]; place--)
            order[place] = order[place - 1];
        order[place] = position;
    }
}

/* Sorts the positions of `range` into that part of `order`, overwriting that part of `spare`. */
static void merge_sort(const int64_t *keys, Range range, int64_t *order, int64_t *spare)
{
    if (range_length(range) <= INSERTION_LIMIT) {
        insert_lowest(keys, range, range_length(range), order + range.first);
        return;
    }
    int64_t middle = range.first + range_length(range) / 2, left = range.first, right = middle;
    merge_sort(keys, (Range){range.first, middle}, spare, order);
    merge_sort(keys, (Range){middle, range.end}, spare, order);
    for (int64_t place = range.first; place < range.end; place++) {
        bool takes_right =
            left == middle || (right < range.end && keys[spare[right]] < keys[spare[left]]);
        order[place] = spare[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
    }
}

DEFINE_ROUTINE(lowest_keys)
{
    int64_t rows = arguments[0].integer, length = arguments[1].integer,
            count = arguments[2].integer;
    const int64_t *keys = arguments[3].pointer;
    int64_t *order = arguments[4].pointer, *work = arguments[5].pointer;
    for (int64_t row = 0; row < rows && count; row++, keys += length, order += count) {
        if (count <= INSERTION_LIMIT) {
            insert_lowest(keys, (Range){0, length}, count, order);
        } else {
            merge_sort(keys, (Range){0, length}, work, work + length);
            __builtin_memcpy(order, work, count * sizeof *order);
        }
    }
}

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
