/* Sorts rows of integer keys, or finds the lowest of each. */
#include "cpu/kernels/kernel.h"

enum { LANES = SF_LANES_64, BLOCK = 4, COUNTING_LIMIT = 24 * LANES, LEAST_GROUPS = 4 * LANES };

typedef struct {
    int64_t rows, length, count;
    const int64_t *keys;
    int64_t *order, *work;
} Sorting;

/* One for each lane that holds a key, in the vector at `first`. */
static sf_i64 lanes_before(int64_t end, int64_t first)
{
    return -(SF_LANE_NUMBERS_64 + first < end);
}

static sf_i64 load_keys(const int64_t *keys, int64_t first, int64_t end)
{
    const sf_int64 *source = (const sf_int64 *)keys + first;
    return first + LANES <= end ? sf_load_i64(source, LANES)
                                : sf_load_i64(source, (int)(end - first));
}

/* A key's place is the number of keys that go before it. Counting those takes no branch. This
 * finds the places of a block of keys, from `first` on. */
static void place_block(const int64_t *keys, Range range, int64_t first, int64_t *order)
{
    sf_i64 own[BLOCK], places[BLOCK];
    FOR_UNROLLED (int i = 0; i < BLOCK; i++) {
        own[i] = load_keys(keys, smaller(first + i * LANES, range.end), range.end);
        places[i] = sf_splat_i64(range.first);
    }
    int64_t other = range.first, end = smaller(first + BLOCK * LANES, range.end);
    for (; other < first; other++)
        FOR_UNROLLED (int i = 0; i < BLOCK; i++)
            places[i] -= own[i] >= keys[other];
    for (; other < range.end; other++)
        FOR_UNROLLED (int i = 0; i < BLOCK; i++)
            places[i] -= own[i] > keys[other];
    int64_t found[BLOCK * LANES];
    __builtin_memcpy(found, places, sizeof found);
    /* Equal keys of this block have one place so far. They take those after it, in turn. */
    for (int64_t at = first; at < end; at++) {
        int64_t place = found[at - first];
        while (order[place] >= 0)
            place++;
        order[place] = at;
    }
}

static void sort_by_counting(const int64_t *keys, Range range, int64_t *order)
{
    __builtin_memset(order + range.first, -1, range_length(range) * sizeof *order);
    for (int64_t first = range.first; first < range.end; first += BLOCK * LANES)
        place_block(keys, range, first, order);
}

/* Sorts the positions of `range` into that part of `order`, overwriting that part of `spare`. */
static void merge_sort(const int64_t *keys, Range range, int64_t *order, int64_t *spare)
{
    if (range_length(range) <= COUNTING_LIMIT) {
        sort_by_counting(keys, range, order);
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

static int64_t count_up_to(const int64_t *keys, int64_t length, int64_t bound)
{
    sf_i64 counts = {0};
    for (int64_t at = 0; at < length; at += LANES)
        counts += (load_keys(keys, at, length) <= bound) & lanes_before(length, at);
    int64_t total = 0;
    for (int lane = 0; lane < LANES; lane++)
        total += counts[lane];
    return total;
}

/* A bound that at least `count` of the keys are within, and few more unless they are equal. */
static int64_t bound_among(const int64_t *keys, int64_t length, int64_t count)
{
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int64_t at = 0; at < length; at++) {
        low = smaller(low, keys[at]);
        high = larger(high, keys[at]);
    }
    for (int64_t within = length; low < high && within > count + count / 16;) {
        int64_t middle = low + (int64_t)(((uint64_t)high - (uint64_t)low) / 2);
        int64_t found = count_up_to(keys, length, middle);
        if (found < count) {
            low = middle + 1;
        } else {
            high = middle;
            within = found;
        }
    }
    return high;
}

/* The same for a long row, judged by the least key of each of some groups. */
static int64_t bound_of_row(const int64_t *keys, int64_t length, int64_t count, int64_t *least)
{
    int64_t groups = larger(round_up(3 * count, LANES), LEAST_GROUPS);
    if (2 * groups > length)
        return bound_among(keys, length, count);
    __builtin_memcpy(least, keys, groups * sizeof *keys);
    for (int64_t at = groups, group = 0; at + LANES <= length; at += LANES) {
        sf_i64 held = load_keys(least, group, groups), next = load_keys(keys, at, length);
        sf_store_i64((sf_int64 *)least + group, SF_BLEND(next < held, next, held), LANES);
        group = group + LANES < groups ? group + LANES : 0;
    }
    return bound_among(least, groups, count);
}

static void lowest_of_row(const int64_t *keys, int64_t length, int64_t count, int64_t *order,
                          int64_t *work)
{
    int64_t *positions = work, *chosen = work + length, *sorted = work + 2 * length, found = 0;
    int64_t bound =
        count + count / 2 < length ? bound_of_row(keys, length, count, chosen) : INT64_MAX;
    for (int64_t at = 0; at < length; at++) {
        positions[found] = at;
        found += keys[at] <= bound;
    }
    /* Of keys at the bound, only the first can be among the lowest. */
    int64_t kept = 0;
    for (int64_t at = 0; at < found; at++) {
        positions[kept] = positions[at];
        chosen[kept] = keys[positions[at]];
        kept += chosen[kept] < bound || kept < count;
    }
    merge_sort(chosen, (Range){0, kept}, sorted, work + 3 * length);
    for (int64_t at = 0; at < count; at++)
        order[at] = positions[sorted[at]];
}

static void sort_share(const sf_run *run, const void *context, sf_int32 share, sf_int32 share_count)
{
    (void)run;
    const Sorting *job = context;
    Range rows = share_range(job->rows, 1, share, share_count);
    for (int64_t row = rows.first; row < rows.end; row++)
        lowest_of_row(job->keys + row * job->length, job->length, job->count,
                      job->order + row * job->count,
                      job->work + share * job->length * SORTING_WORK);
}

DEFINE_ROUTINE(lowest_keys)
{
    Sorting job = {arguments[0].integer, arguments[1].integer, arguments[2].integer,
                   arguments[4].pointer, arguments[5].pointer, arguments[6].pointer};
    int64_t shares =
        smaller(count_shares(run, (double)job.rows * (double)job.length), arguments[3].integer);
    if (job.count)
        run_shares(run, sort_share, &job, (int32_t)smaller(shares, job.rows));
}
