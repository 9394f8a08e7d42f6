/* The core's public header: all that the Python layer may call. */
#ifndef STEPFUSE_H
#define STEPFUSE_H

#include <stddef.h>
#include <stdint.h>

#define STEPFUSE_API __attribute__((visibility("default")))

/* ---- The compiler: graph text (docs/graph-text.md) in, C source out. ---- */

/* Grappler's rewrites: those of its constant folding, and those that make one op of two. */
enum { STEPFUSE_FOLDING = 1, STEPFUSE_FUSING = 2 };

/* Asks whether TensorFlow's kernel can stand in for the node of that origin. Both lists of numbers
 * are laid out in docs/graph-text.md. Returns the answer's length, or zero for no. The answer must
 * last until the next question. */
typedef int32_t (*StepfuseKernelFinder)(int32_t origin, const int64_t *question, int32_t length,
                                        const int64_t **answer);

typedef struct {
    int32_t vector_bytes;     /* 16, 32 or 64 */
    int32_t thread_count;     /* workers that the program may use, the caller included */
    int32_t graph_rewrites;   /* nonzero: copy the rewrites by which Grappler changes results */
    int32_t call_rewrites;    /* nonzero: do so inside calls, even if not around them */
    int32_t skipped_rewrites; /* the kinds that are left out even so */
    int32_t uses_xla;         /* nonzero: give the results of XLA, which would compile the graph */
    int32_t tensorflow_release; /* whose results to give, as 222 for 2.22 */
    int32_t most_lowered;  /* if positive, decline as "over_budget" after lowering so many nodes */
    int32_t prints_text;   /* nonzero: give the IR and the plan as text */
    int32_t verifies_plan; /* nonzero: decline as "internal_error" unless the plan is sound */
    int32_t onednn_bfloat16; /* nonzero if stock leaves bfloat16 to oneDNN, and not to Eigen */
    int32_t onednn_products; /* nonzero if a call-out to a float32 matmul would reach oneDNN */
    int32_t cache_bytes;     /* of the second level, for one core; zero if unknown */
    StepfuseKernelFinder find_kernel; /* NULL: decline the ops that we lack */
} StepfuseOptions;

/* The seed attributes of one stateful random op. Both zero means entropy. */
typedef struct {
    int64_t seed, seed2;
} StepfuseSeed;

/* An output, if it is a scalar or a short vector of integers that is known without running. */
typedef struct {
    int32_t rank; /* -1 if it is not */
    int32_t count;
    int64_t values[12];
} StepfuseKnownOutput;

typedef struct {
    const char *decline_reason; /* NULL when compiled; else one of the names in ir/decline.h */
    const char *decline_detail;
    int32_t decline_origin; /* the node at fault, or -1 */

    const char *source; /* compile once for each -DSF_PART=0 ... part_count - 1, and link */
    int32_t part_count;
    const char *ir_text, *plan_text; /* for people; NULL unless the options ask for them */
    const StepfuseSeed *seeds;       /* the same list for every specialization of one graph */
    int32_t seed_count;
    double operation_count; /* arithmetic of one call, estimated */
    double byte_count;      /* memory traffic of one call, estimated */
    double call_out_count;  /* of TensorFlow's kernels in one call, estimated */
    const StepfuseKnownOutput *outputs;
    int32_t output_count;
} StepfuseCompilation;

/* Returns NULL only when memory runs out. Safe to call from several threads at once. */
STEPFUSE_API StepfuseCompilation *stepfuse_compile(const char *graph_text, size_t length,
                                                   const StepfuseOptions *options);
STEPFUSE_API void stepfuse_compilation_free(StepfuseCompilation *compilation);

/* The name of the index-th TensorFlow op that can be lowered, or NULL past the last. */
STEPFUSE_API const char *stepfuse_op_name(int32_t index);

/* ---- The runtime. All of it is safe to call from several threads at once. ---- */

typedef struct {
    int32_t vector_bytes;
    int32_t core_count;   /* of the fast kind, within this process's affinity and CPU quota */
    int32_t cache_bytes;  /* of the second level, for one core; zero if unknown */
    uint64_t identity[4]; /* differs between CPUs that run different instructions */
} StepfuseProcessor;

STEPFUSE_API void stepfuse_describe_processor(StepfuseProcessor *processor);

/* A program set holds the specializations of one graph. The op names a program set by its number,
 * and runs the first program there that fits its inputs. Returns zero when memory runs out. */
STEPFUSE_API int64_t stepfuse_program_set_new(void);

/* Adds a compiled library to a program set. Returns NULL, or why it could not. */
STEPFUSE_API const char *stepfuse_program_set_load(int64_t number, const char *path);

/* One input of a call, as the op saw it. A variable with no value has dtype zero. */
typedef struct {
    int32_t dtype, rank, is_variable;
    int64_t extents[12];
} StepfuseInput;

/* Returns how many calls no program has fitted since this was last asked. If there were any, it
 * describes the `count` inputs of the last one. */
STEPFUSE_API int64_t stepfuse_program_set_take_misses(int64_t number, StepfuseInput *inputs,
                                                      int32_t count);

/* Whenever so many misses have piled up, the op calls the program set's watcher, with no lock held.
 */
enum { STEPFUSE_WATCHED_MISSES = 128 };
typedef void (*StepfuseWatcher)(int64_t number);
STEPFUSE_API void stepfuse_program_set_watch(int64_t number, StepfuseWatcher watcher);

/* Frees the scratch memory and the packed weights that no call is using. */
STEPFUSE_API void stepfuse_release_memory(void);

/* The size of the packed weights that are kept between calls. */
STEPFUSE_API int64_t stepfuse_kept_bytes(void);

/* ---- The TensorFlow op. ---- */

/* Registers the ops with the libtensorflow_framework at `path`, which is already loaded, as is
 * TensorFlow's eager extension. Call it once. `abseil` is the mangled namespace of the Abseil in
 * it. Returns NULL, or the name of what is missing. */
STEPFUSE_API const char *stepfuse_register_ops(const char *path, const char *extension_path,
                                               const char *abseil);

/* Whether that library lets the op reach variables without knowing their layout. */
STEPFUSE_API int32_t stepfuse_exports_variable_api(void);

/* ---- Calls from Python that skip TensorFlow's dispatch, which costs more than a small step. ----
 */

enum { STEPFUSE_EAGER_STREAMS = 256 }; /* unseeded ones, which all programs share */

typedef struct {
    int64_t program_set;
    void *context;      /* the PyCapsule of the eager context */
    const char *device; /* the first CPU, where every variable must be */
    int32_t output_count;
    int32_t counter; /* the scalar int64 input that goes up after each run, or -1 */
    int64_t run_count;
    void *streams;           /* from one of the functions below, or null for the unseeded ones */
    int32_t first_stream;    /* the one of those that the program numbers zero */
    void *found_program_set; /* starts null */
} StepfuseEagerCall;

/* Streams at their start, for a compilation's seeds. NULL when memory or entropy runs out. */
STEPFUSE_API void *stepfuse_streams_new(int64_t key, const StepfuseSeed *seeds, int32_t count);
/* The streams of the last call that failed under this key, for its replay. NULL if they are gone.
 */
STEPFUSE_API void *stepfuse_streams_offered(int64_t key);
STEPFUSE_API void stepfuse_streams_free(void *streams);

/* Call it once, after the ops are registered. `path` is TensorFlow's eager extension module.
 * Returns NULL, or the name of what is missing. */
STEPFUSE_API const char *stepfuse_prepare_eager_calls(const char *path);

/* After that, names the TFE_Context and the device on which programs call out to TensorFlow's
 * kernels. Both must live for good. */
STEPFUSE_API void stepfuse_prepare_call_outs(void *context, const char *device);

/* Needs the GIL, and releases it while the program runs. Takes a list of eager tensors. Returns a
 * new list of them. If a run fails, it returns an int: how many runs finished before that one. */
STEPFUSE_API void *stepfuse_call_eagerly(StepfuseEagerCall *request, void *inputs);

/* The backward pass of one result. Each `void *` is a Python object. */
typedef struct {
    void *in_python;     /* takes the last three arguments of stepfuse_run_backward */
    void *is_unrecorded; /* tells whether no tape is recording */
    void *run;           /* NULL, or a call like stepfuse_call_eagerly that takes the operands */
    void *operands;      /* a list, with room for the gradient and the saved tensors */
    void *no_gradients;  /* a list with None for each saved tensor */
    const int32_t *operand_places; /* of the gradient and each saved tensor, or -1 if unused */
    const int32_t *output_places;  /* among the gradients */
} StepfuseBackward;

/* Both need the GIL, and return a list with the gradient of each saved tensor. */
STEPFUSE_API void *stepfuse_run_backward(const StepfuseBackward *pass, void *saved, void *seen,
                                         void *gradient);
STEPFUSE_API void *stepfuse_pass_backward(void *gradient); /* of an identity */

/* Needs the GIL. Takes an eager handle, and returns a count that goes up with each other way to
 * reach its variable, such as a dataset or a running op. Zero if it has no value. */
STEPFUSE_API int64_t stepfuse_variable_references(void *tensor);

/* Both need the GIL. Watches a Python dict, which must then live for good. Returns zero on failure.
 */
STEPFUSE_API int32_t stepfuse_watch_dict(void *dict);
/* One that has been written to since it was last returned, by the order of watching, or -1. */
STEPFUSE_API int32_t stepfuse_changed_dict(void);

/* How many calls, of either kind, have run a program to its end. */
STEPFUSE_API int64_t stepfuse_native_calls(void);

#endif
