/* When packed weights are kept and freed, with counted references in place of TensorFlow's. */
#include <stdint.h>
#include <string.h>

#include "include/stepfuse.h"
#include "runtime/copies.h"
#include "tests/expect.h"

enum { BYTES = 256 };

typedef struct {
    int references, fills;
    char data[BYTES];
} Buffer;

static void *hold(void *buffer)
{
    ((Buffer *)buffer)->references++;
    return buffer;
}

static bool is_last_reference(const void *buffer)
{
    return ((const Buffer *)buffer)->references == 1;
}

static void release(void *buffer)
{
    ((Buffer *)buffer)->references--;
}

static const Ownership ownership = {hold, is_last_reference, release};

static void fill(const void *context, void *target)
{
    Buffer *buffer = (Buffer *)context;
    buffer->fills++;
    memcpy(target, buffer->data, BYTES);
}

/* One run of a program that asks for one copy. */
static const char *use(Buffer *buffer, sf_int64 key)
{
    Weights weights = {&ownership, buffer->references == 1 ? buffer : NULL, buffer->data, BYTES};
    copies_count_run();
    return copies_find(&weights, &(sf_recipe){buffer->data, {key}, BYTES, fill, buffer});
}

static void test_a_copy_is_made_once_its_original_has_lasted(void)
{
    Buffer buffer = {1, 0, "weights"};
    for (int run = 0; run < USES_BEFORE_COPYING; run++)
        EXPECT(!use(&buffer, 0));
    const char *copy = use(&buffer, 0);
    EXPECT(copy && (uintptr_t)copy % SF_ALIGNMENT == 0 && strcmp(copy, "weights") == 0);
    EXPECT(use(&buffer, 0) == copy && buffer.fills == 1 && buffer.references == 2);
    for (int key = 1; key < 9; key++)
        EXPECT((use(&buffer, key) != NULL) == (key < MOST_COPIES_PER_ORIGINAL));
    EXPECT(stepfuse_kept_bytes() == (int64_t)MOST_COPIES_PER_ORIGINAL * BYTES);
    stepfuse_release_memory();
    EXPECT(buffer.references == 1 && !stepfuse_kept_bytes());
}

static void test_a_shared_buffer_is_left_alone(void)
{
    Buffer buffer = {2};
    for (int run = 0; run < 100; run++)
        EXPECT(!use(&buffer, 0) && buffer.references == 2);
}

static void test_a_huge_buffer_is_left_alone(void)
{
    Buffer buffer = {1};
    Weights weights = {&ownership, &buffer, buffer.data, MOST_HELD_BYTES + 1};
    EXPECT(!copies_find(&weights, &(sf_recipe){buffer.data}) && buffer.references == 1);
}

static void test_a_replaced_buffer_is_freed(void)
{
    Buffer buffer = {1};
    for (int run = 0; run < 100; run++)
        use(&buffer, 0);
    release(&buffer);
    for (int run = 0; run < 100; run++)
        copies_count_run();
    EXPECT(!buffer.references && !stepfuse_kept_bytes());
}

/* Each time that we hold the buffer, the write after it needs a new one. */
static void test_weights_that_keep_changing_are_seldom_held(void)
{
    enum { MOST_BUFFERS = 32 };
    Buffer buffers[MOST_BUFFERS] = {{1}}, *buffer = buffers;
    for (int run = 0; run < 10000 && buffer < buffers + MOST_BUFFERS - 1; run++) {
        EXPECT(!use(buffer, 0));
        if (buffer->references > 1) {
            release(buffer++);
            hold(buffer);
        }
    }
    EXPECT(buffer > buffers && buffer < buffers + MOST_BUFFERS - 1);
    stepfuse_release_memory();
}

int main(void)
{
    test_a_copy_is_made_once_its_original_has_lasted();
    test_a_shared_buffer_is_left_alone();
    test_a_huge_buffer_is_left_alone();
    test_a_replaced_buffer_is_freed();
    test_weights_that_keep_changing_are_seldom_held();
    return failures != 0;
}
