#include "runtime/frame.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "include/stepfuse.h"
#include "runtime/copies.h"
#include "runtime/lock.h"
#include "runtime/pool.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    /* A frame suits a program if it holds at most this many times its scratch, plus the slack. */
    MOST_EXCESS = 8,
    SLACK_BYTES = 4 << 20,
};

struct Frame {
    Frame *next;
    const sf_program *last_user; /* only compared */
    sf_buffer scratch, workspace;
    sf_buffer *buffers;
    sf_int32 buffer_count;
};

extern const sf_routine sf_routines_16[], sf_routines_32[], sf_routines_64[];

static Frame *idle_frames;
static sf_int64 running_calls;

/* A child of fork has none of the threads that were making calls. */
static void forget_calls(void)
{
    running_calls = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_calls);
}

static const sf_routine *routines_for(sf_int32 vector_bytes)
{
#if defined(__x86_64__)
    if (vector_bytes > 16)
        return vector_bytes == 64 ? sf_routines_64 : sf_routines_32;
#endif
    (void)vector_bytes;
    return sf_routines_16;
}

/* The system would promise more than it has, and end the process when we touched it. */
static bool could_exist(sf_int64 bytes)
{
    return bytes < HUGE_PAGE_BYTES || bytes / sysconf(_SC_PAGESIZE) < sysconf(_SC_PHYS_PAGES);
}

static sf_buffer allocate(sf_int64 bytes)
{
    if (!could_exist(bytes))
        return (sf_buffer){0};
    sf_int64 unit = bytes > 2 * HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : SF_ALIGNMENT;
    sf_int64 capacity = (bytes / unit + 1) * unit;
    char *data = aligned_alloc(unit, capacity);
#if defined(MADV_HUGEPAGE)
    if (data && unit == HUGE_PAGE_BYTES)
        madvise(data, capacity, MADV_HUGEPAGE);
#endif
    return (sf_buffer){data, data ? capacity : 0};
}

static sf_int32 reserve(const sf_run *run, sf_buffer *buffer, sf_int64 bytes)
{
    (void)run;
    if (bytes < 0)
        return false;
    if (buffer->data && bytes <= buffer->capacity)
        return true;
    sf_buffer grown = allocate(bytes > 2 * buffer->capacity ? bytes : 2 * buffer->capacity);
    if (!grown.data)
        return false;
    if (buffer->data)
        memcpy(grown.data, buffer->data, buffer->capacity);
    free(buffer->data);
    *buffer = grown;
    return true;
}

/* As `reserve`, for memory whose contents do not matter. */
static bool provide(sf_buffer *buffer, sf_int64 bytes)
{
    if (!buffer->data || bytes > buffer->capacity) {
        free(buffer->data);
        *buffer = allocate(bytes);
    }
    return buffer->data != NULL;
}

static bool provide_buffers(Frame *frame, sf_int32 count)
{
    if (count <= frame->buffer_count)
        return true;
    sf_buffer *buffers = realloc(frame->buffers, count * sizeof *buffers);
    if (!buffers)
        return false;
    memset(buffers + frame->buffer_count, 0, (count - frame->buffer_count) * sizeof *buffers);
    frame->buffers = buffers;
    frame->buffer_count = count;
    return true;
}

static sf_int64 held_bytes(const Frame *frame)
{
    sf_int64 bytes = frame->scratch.capacity;
    for (sf_int32 i = 0; i < frame->buffer_count; i++)
        bytes += frame->buffers[i].capacity;
    return bytes;
}

/* The link to the program's own idle frame, or else to the largest that suits it. A far larger one
 * is lent only when nothing else runs: its owner would grow another in its place, until each thread
 * of an input pipeline held the memory of a training step. */
static Frame **choose_idle_frame(const sf_program *program)
{
    for (Frame **link = &idle_frames; *link; link = &(*link)->next)
        if ((*link)->last_user == program)
            return link;
    Frame **chosen = idle_frames && !running_calls ? &idle_frames : NULL;
    sf_int64 largest = -1;
    for (Frame **link = &idle_frames; *link; link = &(*link)->next) {
        sf_int64 bytes = held_bytes(*link);
        if (bytes > largest && (bytes - SLACK_BYTES) / MOST_EXCESS <= program->scratch_bytes) {
            chosen = link;
            largest = bytes;
        }
    }
    return chosen;
}

static Frame *take_frame(const sf_program *program)
{
    runtime_lock();
    Frame **link = choose_idle_frame(program);
    Frame *frame = link ? *link : calloc(1, sizeof *frame);
    if (link)
        *link = frame->next;
    running_calls += frame != NULL;
    runtime_unlock();
    return frame;
}

Frame *frame_acquire(const sf_program *program, sf_run *run)
{
    Frame *frame = take_frame(program);
    if (!frame)
        return NULL;
    frame->last_user = program;
    if (!provide(&frame->scratch, program->scratch_bytes) ||
        !provide(&frame->workspace, SF_WORKSPACE_BYTES) ||
        !provide_buffers(frame, program->buffer_count)) {
        frame_release(frame);
        return NULL;
    }
    run->scratch = frame->scratch.data;
    run->workspace = frame->workspace.data;
    run->buffers = frame->buffers;
    run->routines = routines_for(program->vector_bytes);
    run->thread_count = program->thread_count;
    run->parallel = pool_parallel;
    run->in_teams = pool_in_teams;
    run->reserve = reserve;
    return frame;
}

void frame_release(Frame *frame)
{
    runtime_lock();
    frame->next = idle_frames;
    idle_frames = frame;
    running_calls--;
    runtime_unlock();
}

void stepfuse_release_memory(void)
{
    runtime_lock();
    Frame *next = idle_frames;
    idle_frames = NULL;
    copies_release(running_calls > 0);
    runtime_unlock();
    while (next) {
        Frame *frame = next;
        next = frame->next;
        for (sf_int32 i = 0; i < frame->buffer_count; i++)
            free(frame->buffers[i].data);
        free(frame->buffers);
        free(frame->scratch.data);
        free(frame->workspace.data);
        free(frame);
    }
}
