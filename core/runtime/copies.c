#include "runtime/copies.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "include/stepfuse.h"
#include "runtime/lock.h"

enum {
    BUCKETS = 251,
    RUNS_BETWEEN_SWEEPS = 64,
    /* Holding a buffer makes its next writer copy it. If that comes within so many uses, we hold no
     * new one for twice as many runs as the last time. */
    FEWEST_REPAYING_USES = 32,
    LONGEST_PAUSE = 1024,
};

typedef struct Copy Copy;
struct Copy {
    Copy *next;
    const void *source;
    sf_int64 key[SF_KEY_WORDS];
    _Alignas(SF_ALIGNMENT) char data[];
};

typedef struct Original Original;
struct Original {
    Original *next;
    const char *data;
    const Ownership *ownership;
    void *reference;
    Copy *copies;
    sf_int64 bytes, copied_bytes;
    sf_int64 uses, last_run;
};

static struct {
    Original *buckets[BUCKETS];
    sf_int64 held_bytes, copied_bytes;
    _Atomic sf_int64 runs;
    sf_int64 last_sweep, pause, paused_until;
} store = {.pause = 1};

static void free_original(Original *original)
{
    while (original->copies) {
        Copy *copy = original->copies;
        original->copies = copy->next;
        free(copy);
    }
    store.copied_bytes -= original->copied_bytes;
    store.held_bytes -= original->bytes;
    original->ownership->release(original->reference);
    free(original);
}

/* Frees the originals that their variables have given up, or all. */
static void sweep(bool frees_all)
{
    bool was_wasted = false;
    store.last_sweep = store.runs;
    for (int bucket = 0; bucket < BUCKETS && store.held_bytes; bucket++) {
        for (Original **link = &store.buckets[bucket]; *link;) {
            Original *original = *link;
            bool is_replaced = original->ownership->is_last_reference(original->reference);
            was_wasted |= is_replaced && original->uses < FEWEST_REPAYING_USES;
            if (is_replaced || frees_all) {
                *link = original->next;
                free_original(original);
            } else {
                link = &original->next;
            }
        }
    }
    if (was_wasted) {
        store.pause = store.pause < LONGEST_PAUSE ? 2 * store.pause : LONGEST_PAUSE;
        store.paused_until = store.runs + store.pause;
    } else if (frees_all) {
        store.pause = 1;
        store.paused_until = 0;
    }
}

void copies_count_run(void)
{
    if (++store.runs % RUNS_BETWEEN_SWEEPS)
        return;
    runtime_lock();
    sweep(false);
    runtime_unlock();
}

void copies_release(bool are_calls_running)
{
    sweep(!are_calls_running);
}

int64_t stepfuse_kept_bytes(void)
{
    runtime_lock();
    int64_t bytes = store.copied_bytes;
    runtime_unlock();
    return bytes;
}

static Original **bucket_of(const char *data)
{
    return &store.buckets[(uintptr_t)data / SF_ALIGNMENT % BUCKETS];
}

static Original *hold_original(const Weights *weights)
{
    if (store.last_sweep != store.runs)
        sweep(false);
    if (store.runs < store.paused_until || store.held_bytes + weights->bytes > MOST_HELD_BYTES)
        return NULL;
    Original *original = malloc(sizeof *original);
    void *reference = original ? weights->ownership->hold(weights->variable) : NULL;
    if (!reference) {
        free(original);
        return NULL;
    }
    Original **bucket = bucket_of(weights->data);
    *original =
        (Original){*bucket, weights->data, weights->ownership, reference, NULL, weights->bytes};
    store.held_bytes += weights->bytes;
    return *bucket = original;
}

static Original *use_original(const Weights *weights)
{
    Original *original = *bucket_of(weights->data);
    while (original && original->data != weights->data)
        original = original->next;
    if (!original && weights->variable)
        original = hold_original(weights);
    if (original) {
        original->uses += original->last_run != store.runs;
        original->last_run = store.runs;
    }
    return original;
}

static Copy *find_copy(const Original *original, const sf_recipe *recipe)
{
    Copy *copy = original->copies;
    while (copy && (copy->source != recipe->source ||
                    memcmp(copy->key, recipe->key, sizeof copy->key) != 0))
        copy = copy->next;
    return copy;
}

static bool has_room(const Original *original, sf_int64 bytes)
{
    return store.copied_bytes + bytes <= MOST_COPIED_BYTES &&
           original->copied_bytes + bytes <= MOST_COPIES_PER_ORIGINAL * original->bytes;
}

/* It is filled with no lock held, so another worker may have been quicker. */
static Copy *add_copy(Original *original, const sf_recipe *recipe)
{
    size_t lines = (sizeof(Copy) + recipe->bytes + SF_ALIGNMENT - 1) / SF_ALIGNMENT;
    Copy *made = aligned_alloc(SF_ALIGNMENT, lines * SF_ALIGNMENT);
    if (!made)
        return NULL;
    made->source = recipe->source;
    memcpy(made->key, recipe->key, sizeof made->key);
    recipe->fill(recipe->context, made->data);

    runtime_lock();
    Copy *copy = find_copy(original, recipe);
    if (!copy && has_room(original, recipe->bytes)) {
        made->next = original->copies;
        copy = original->copies = made;
        original->copied_bytes += recipe->bytes;
        store.copied_bytes += recipe->bytes;
    }
    runtime_unlock();
    if (copy != made)
        free(made);
    return copy;
}

const void *copies_find(const Weights *weights, const sf_recipe *recipe)
{
    runtime_lock();
    Original *original = use_original(weights);
    Copy *copy = original ? find_copy(original, recipe) : NULL;
    bool is_due = original && !copy && original->uses > USES_BEFORE_COPYING &&
                  has_room(original, recipe->bytes);
    runtime_unlock();
    if (is_due)
        copy = add_copy(original, recipe);
    return copy ? copy->data : NULL;
}
