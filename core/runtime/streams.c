#include "runtime/streams.h"

#include <stdlib.h>
#include <sys/random.h>

#include "runtime/lock.h"

static Streams *held;

static Streams *create(int64_t key, const StepfuseSeed *seeds, int32_t count)
{
    Streams *streams = malloc(sizeof *streams + count * sizeof(sf_stream));
    if (!streams)
        return NULL;
    *streams = (Streams){.next = held, .key = key, .count = count};
    for (int32_t i = 0; i < count; i++) {
        StepfuseSeed seed = seeds[i];
        if (!seed.seed && !seed.seed2 && getentropy(&seed, sizeof seed) != 0) {
            free(streams);
            return NULL;
        }
        streams->items[i] = (sf_stream){.key = seed.seed, .counter_high = seed.seed2};
    }
    held = streams;
    return streams;
}

Streams *streams_acquire(int64_t key, const StepfuseSeed *seeds, int32_t count)
{
    runtime_lock();
    Streams *streams = key ? held : NULL;
    while (streams && streams->key != key)
        streams = streams->next;
    if (!streams)
        streams = create(key, seeds, count);
    if (streams)
        streams->holder_count++;
    runtime_unlock();
    return streams;
}

void streams_release(Streams *streams)
{
    runtime_lock();
    if (--streams->holder_count == 0) {
        Streams **link = &held;
        while (*link != streams)
            link = &(*link)->next;
        *link = streams->next;
        free(streams);
    }
    runtime_unlock();
}
