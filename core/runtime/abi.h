/* The contract between generated programs and the runtime. Generated C includes this file, so it
 * includes no system header. */
#ifndef SF_ABI_H
#define SF_ABI_H

typedef __INT8_TYPE__ sf_int8;
typedef __INT16_TYPE__ sf_int16;
typedef __INT32_TYPE__ sf_int32;
typedef __INT64_TYPE__ sf_int64;
typedef __UINT8_TYPE__ sf_uint8;
typedef __UINT16_TYPE__ sf_uint16;
typedef __UINT32_TYPE__ sf_uint32;
typedef __UINT64_TYPE__ sf_uint64;

enum {
    SF_MAX_RANK = 12,
    SF_ALIGNMENT = 64,
    SF_WORKSPACE_BYTES = 2 << 20,
    SF_KEY_WORDS = 12,
};

/* What a program returns. A program that fails has written to no variable. */
enum { SF_OK = 0, SF_CHECK_FAILED = 1, SF_OUT_OF_MEMORY = 2 };

/* One argument of a kernel or routine. Integers and booleans of every width travel as `integer`. */
typedef union {
    void *pointer;
    sf_int64 integer;
    float f32;
    double f64;
} sf_argument;

/* The part of its domain that one call of a kernel covers: the rows `row + i * row_step` for i
 * below `row_count`. An epilogue also gets a range of columns, and the routine's results for
 * that part: result (i, j) is at `data[i * stride + j]`. */
typedef struct {
    sf_int64 row, row_count, row_step;
    sf_int64 column, column_count;
    const void *data;
    sf_int64 stride;
    sf_int32 worker;
} sf_block;

typedef void (*sf_kernel)(const sf_argument *arguments, const sf_block *block);

/* Fused code that consumes a routine's result, block by block, while it is still in cache. The
 * result is seen as a matrix whose columns are its last axis. Each element is handed over exactly
 * once. Blocks go to the same workers in the same order on every call. Every block but those that
 * end at the last column spans a whole number of vectors. */
typedef struct {
    sf_kernel kernel;
    const sf_argument *arguments;
    /* If the kernel does nothing but add the result to a dense matrix, that matrix; else null. A
     * routine may then add any of the elements itself, in place of handing them over. */
    void *total;
} sf_epilogue;

/* Memory whose size is known only at run time. It starts zeroed and is kept between calls. */
typedef struct {
    char *data;
    sf_int64 capacity;
} sf_buffer;

/* A stateful random op's Philox stream. `position` is the counter's low half; add atomically. */
typedef struct {
    sf_uint64 key, counter_high, position;
} sf_stream;

/* How to make a rearranged copy of part of an operand, such as a packed panel. `source` points into
 * that operand. With the key, it must decide all that `fill` writes. */
typedef struct {
    const void *source;
    sf_int64 key[SF_KEY_WORDS];
    sf_int64 bytes;
    void (*fill)(const void *context, void *target);
    const void *context;
} sf_recipe;

typedef struct sf_run sf_run;

/* A prebuilt routine. It never fails and never allocates. With an epilogue, which only routines
 * that declare it are given, it hands its result to that and leaves its output pointer unused. */
typedef void (*sf_routine)(const sf_run *run, const sf_argument *arguments,
                           const sf_epilogue *epilogue);

/* One worker's share of a parallel step. `run` is that worker's own view of the call. */
typedef void (*sf_task)(const sf_run *run, const void *context, sf_int32 share,
                        sf_int32 share_count);

struct sf_run {
    void *const *inputs;        /* each input's elements; for a variable, its own buffer */
    const sf_int64 *extents;    /* the run-time extents of the inputs, by symbol */
    char *scratch;              /* sf_program.scratch_bytes, aligned to SF_ALIGNMENT */
    sf_buffer *buffers;         /* sf_program.buffer_count of them */
    sf_stream *streams;         /* one for each seed of the compilation */
    const sf_routine *routines; /* indexed as in runtime/routines.h */
    char *workspace;            /* SF_WORKSPACE_BYTES, aligned, for this worker's routines */
    sf_int32 thread_count;      /* the most shares that `parallel` takes */
    sf_int32 first_helper, helper_count; /* in a task: the other workers of its team */

    /* Calls `task` once for each share and waits for all. Shares never wait for one another, so
     * when workers are busy the caller runs them itself: results depend on `share_count` alone.
     * A task sees one thread. */
    void (*parallel)(const sf_run *run, sf_task task, const void *context, sf_int32 share_count);
    /* The same, but that each task gets an equal team of the threads for steps of its own. */
    void (*in_teams)(const sf_run *run, sf_task task, const void *context, sf_int32 share_count);
    /* Makes `buffer` hold `bytes`, aligned and never null, growing it geometrically and keeping
     * its contents. Returns zero when memory runs out or `bytes` is negative. Any worker may call
     * it. */
    sf_int32 (*reserve)(const sf_run *run, sf_buffer *buffer, sf_int64 bytes);
    /* Returns the elements of a new output tensor, never null unless memory runs out. */
    void *(*allocate_output)(const sf_run *run, sf_int32 index, const sf_int64 *extents);
    /* The two halves of a call out to one of TensorFlow's kernels: see runtime/routines.h. */
    void (*call_out)(const sf_run *run, const sf_argument *arguments);
    void (*collect)(const sf_run *run, const sf_argument *arguments);
    /* Returns such a copy, aligned, if the operand is a variable that has stopped changing; else
     * null. Any worker may call it. It is itself null if the call has no such operand. */
    const void *(*kept_copy)(const sf_run *run, const sf_recipe *recipe);
    void *host; /* the runtime's own */
};

/* A string is held as the address of TensorFlow's own, or as zero if it is empty. An input of
 * strings is the address of its first, and that of a table the address of its handle. */
enum { SF_STRING_BYTES = 24 };

/* An input or output. An input's extent below zero is the symbol `-1 - extent`: any size, but the
 * same wherever that symbol stands. An output's extent is -1 when known only at run time. */
typedef struct {
    sf_int32 dtype; /* TensorFlow's DataType number */
    sf_int32 rank;
    sf_int32 is_variable, is_written;
    sf_int64 extents[SF_MAX_RANK];
} sf_tensor_type;

/* What a compiled library exports under the name `stepfuse_program`. */
typedef struct {
    sf_int32 (*entry)(const sf_run *run);
    const sf_tensor_type *inputs, *outputs;
    sf_int32 input_count, output_count, symbol_count;
    sf_int32 buffer_count, stream_count, thread_count, vector_bytes;
    sf_int64 scratch_bytes;
} sf_program;

#endif
