#include "runtime/frame.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "include/stepfuse.h"
#include "runtime/lock.h"
#include "runtime/pool.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

struct Frame {
    Frame *next;
    sf_buffer scratch, workspace;
    sf_buffer *buffers;
    sf_int32 buffer_count;
};

extern const sf_routine sf_routines_16[], sf_routines_32[], sf_routines_64[];

static Frame *idle_frames;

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

static Frame *take_idle_frame(void)
{
    runtime_lock();
    Frame *frame = idle_frames;
    if (frame)
        idle_frames = frame->next;
    runtime_unlock();
    return frame;
}

Frame *frame_acquire(const sf_program *program, sf_run *run)
{
    Frame *frame = take_idle_frame();
    if (!frame)
        frame = calloc(1, sizeof *frame);
    if (!frame)
        return NULL;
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
    run->reserve = reserve;
    return frame;
}

void frame_release(Frame *frame)
{
    runtime_lock();
    frame->next = idle_frames;
    idle_frames = frame;
    runtime_unlock();
}

void stepfuse_release_memory(void)
{
    for (Frame *frame = take_idle_frame(); frame; frame = take_idle_frame()) {
        for (sf_int32 i = 0; i < frame->buffer_count; i++)
            free(frame->buffers[i].data);
        free(frame->buffers);
        free(frame->scratch.data);
        free(frame->workspace.data);
        free(frame);
    }
}
