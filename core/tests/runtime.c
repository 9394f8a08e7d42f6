/* Frames, program sets and streams, without TensorFlow. */
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/frame.h"
#include "runtime/program_set.h"
#include "runtime/streams.h"
#include "tests/expect.h"

static void test_frames(void)
{
    sf_program small = {.scratch_bytes = 0, .vector_bytes = 16};
    sf_program large = {.scratch_bytes = 5 << 20, .buffer_count = 2, .vector_bytes = 16};
    sf_run first = {0}, second = {0};
    Frame *one = frame_acquire(&small, &first), *other = frame_acquire(&small, &second);
    EXPECT(first.scratch && first.scratch != second.scratch && first.workspace != second.workspace);
    frame_release(one);
    EXPECT(frame_acquire(&large, &first) == one);
    EXPECT((uintptr_t)first.scratch % SF_ALIGNMENT == 0);
    memset(first.scratch, 1, large.scratch_bytes);

    sf_buffer *buffer = &first.buffers[1];
    EXPECT(first.reserve(&first, buffer, 0) && buffer->data);
    EXPECT(first.reserve(&first, buffer, 5));
    memcpy(buffer->data, "kept", 5);
    EXPECT(first.reserve(&first, buffer, 100000) && buffer->capacity >= 100000);
    EXPECT(!first.reserve(&first, buffer, -1) && !first.reserve(&first, buffer, INT64_MAX));
    EXPECT(strcmp(buffer->data, "kept") == 0);
    frame_release(one);
    frame_release(other);

    large.scratch_bytes = INT64_MAX;
    EXPECT(!frame_acquire(&large, &first));
    stepfuse_release_memory();
}

/* Three calls of a dataset's function overlap a step, whose memory is in scratch or in a buffer. */
static void test_a_step_keeps_its_frame(sf_int64 scratch_bytes, sf_int64 buffer_bytes)
{
    sf_program map = {.scratch_bytes = 100, .vector_bytes = 16};
    sf_program step = {.scratch_bytes = scratch_bytes, .buffer_count = 1, .vector_bytes = 16};
    sf_run run = {0};
    Frame *large = frame_acquire(&step, &run), *small[3];
    EXPECT(run.reserve(&run, &run.buffers[0], buffer_bytes));
    small[0] = frame_acquire(&map, &run);
    frame_release(large);
    for (int i = 1; i < 3; i++)
        small[i] = frame_acquire(&map, &run);
    for (int i = 0; i < 3; i++) {
        EXPECT(small[i] != large);
        frame_release(small[i]);
    }
    EXPECT(frame_acquire(&step, &run) == large);
    frame_release(large);
    stepfuse_release_memory();
}

static void test_programs_that_take_turns_share_a_frame(void)
{
    sf_program large = {.scratch_bytes = 64 << 20, .vector_bytes = 16};
    sf_program small = {.vector_bytes = 16};
    sf_run run = {0};
    Frame *frame = frame_acquire(&large, &run);
    frame_release(frame);
    EXPECT(frame_acquire(&small, &run) == frame);
    frame_release(frame);
    stepfuse_release_memory();
}

static void test_a_child_of_fork_forgets_the_calls_of_other_threads(void)
{
    sf_program program = {.vector_bytes = 16};
    Frame *busy = frame_acquire(&program, &(sf_run){0});
    pid_t child = fork();
    if (!child) {
        test_programs_that_take_turns_share_a_frame();
        _exit(failures != 0);
    }
    int status = 1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    frame_release(busy);
    stepfuse_release_memory();
}

static void test_fitting(void)
{
    sf_tensor_type types[] = {{.dtype = 1, .rank = 2, .extents = {-1, 3}},
                              {.dtype = 1, .rank = 1, .is_variable = 1, .extents = {-1}}};
    sf_program program = {.inputs = types, .input_count = 2, .symbol_count = 1};
    StepfuseInput tensor = {1, 2, 0, {0, 3}}, variable = {1, 1, 1, {0}};
    sf_int64 extents[2 * SF_MAX_RANK];
    EXPECT(program_fits(&program, (StepfuseInput[]){tensor, variable}, 2, extents) && !extents[0]);
    EXPECT(!program_fits(&program, &tensor, 1, extents));
    StepfuseInput wrong[] = {{1, 1, 1, {4}}, {2, 1, 1, {0}}, {1, 0, 1, {0}}, {1, 1, 0, {0}}};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        EXPECT(!program_fits(&program, (StepfuseInput[]){tensor, wrong[i]}, 2, extents));
}

static void test_program_sets(void)
{
    int64_t number = stepfuse_program_set_new();
    EXPECT(!program_set_find(number + 1) && !program_set_first(program_set_find(number)));
    EXPECT(stepfuse_program_set_load(number, "/no/such/library.so") != NULL);
    StepfuseInput missed = {3, 1, 0, {7}}, seen = {0};
    program_set_record_miss(program_set_find(number), &missed, 1);
    program_set_record_miss(program_set_find(number), &missed, 1);
    EXPECT(stepfuse_program_set_take_misses(number, &seen, 1) == 2 && seen.extents[0] == 7);
    EXPECT(stepfuse_program_set_take_misses(number, &seen, 1) == 0);
}

static int64_t misses_taken;

static void take_misses(int64_t number)
{
    misses_taken += stepfuse_program_set_take_misses(number, &(StepfuseInput){0}, 1);
}

static void test_a_watcher_takes_misses_as_they_pile_up(void)
{
    int64_t number = stepfuse_program_set_new();
    stepfuse_program_set_watch(number, take_misses);
    for (int i = 1; i < 3 * STEPFUSE_WATCHED_MISSES; i++)
        program_set_record_miss(program_set_find(number), &(StepfuseInput){0}, 1);
    EXPECT(misses_taken == 2LL * STEPFUSE_WATCHED_MISSES);
}

static void test_streams(void)
{
    StepfuseSeed seeds[] = {{5, 6}, {0, 0}};
    Streams *first = streams_acquire(9, true, seeds, 2), *own = streams_acquire(9, false, seeds, 2);
    EXPECT(first->items[0].key == 5 && first->items[0].counter_high == 6);
    EXPECT(own != first && own->items[1].key != first->items[1].key);
    first->items[0].position = 256;
    Streams *second = streams_acquire(9, true, seeds, 2);
    streams_release(first);
    EXPECT(second->items[0].position == 256);
    streams_release(second);
    Streams *fresh = streams_acquire(9, true, seeds, 2);
    EXPECT(fresh->items[0].position == 0);
    streams_release(fresh);
    streams_release(own);
}

static void test_a_failed_run_has_drawn_nothing(void)
{
    Streams *failing = streams_acquire(7, false, &(StepfuseSeed){5, 6}, 1);
    Streams *other = streams_acquire(7, false, &(StepfuseSeed){5, 6}, 1);
    for (int run = 0; run < 3; run++) {
        int64_t ticket = streams_begin(failing);
        failing->items[0].position += 256;
        streams_end(failing, ticket, run != 1);
    }
    EXPECT(failing->items[0].position == 512);

    int64_t first = streams_begin(failing), overlapping = streams_begin(failing);
    failing->items[0].position += 512;
    streams_end(failing, overlapping, false);
    streams_end(failing, first, false);
    EXPECT(failing->items[0].position == 1024);

    streams_offer(failing);
    EXPECT(streams_offered(7) == failing && !streams_offered(8));
    streams_release(failing);
    streams_release(failing);
    streams_release(other);
}

int main(void)
{
    test_frames();
    test_a_step_keeps_its_frame(64 << 20, 0);
    test_a_step_keeps_its_frame(0, 64 << 20);
    test_programs_that_take_turns_share_a_frame();
    test_a_child_of_fork_forgets_the_calls_of_other_threads();
    test_fitting();
    test_program_sets();
    test_a_watcher_takes_misses_as_they_pile_up();
    test_streams();
    test_a_failed_run_has_drawn_nothing();
    return failures != 0;
}
