/* The one table of prebuilt routines, shared by the compiler and the runtime.
 *
 * A routine's arguments are its inputs in order, then a pointer for each result. A scalar input
 * is passed by value. A tensor input is a pointer to dense row-major elements; for a routine marked
 * ROUTINE_STRIDED, the pointer is followed by one stride, in elements, for each axis. */
#ifndef SF_ROUTINES_H
#define SF_ROUTINES_H

enum {
    ROUTINE_PLAIN = 0,
    ROUTINE_STRIDED = 1,  /* reads transposed, sliced and broadcast tensors where they lie */
    ROUTINE_EPILOGUE = 2, /* has one result, and can hand it to an sf_epilogue */
    ROUTINE_FOREIGN = 4,  /* its work is TensorFlow's */
};

/* A routine for both floating types. The float64 one is the float32 one plus 1. */
#define REAL_ROUTINES(X, constant, name, flags)                                                    \
    X(constant##_F32, name##_f32, flags) X(constant##_F64, name##_f64, flags)

/* matmul: (batch, rows, columns, depth, a[batch, rows, depth], b[batch, depth, columns])
 *         -> [batch, rows, columns]
 * nested_matmul: the same with two axes for the batch, which need not merge into one stride */
#define PRODUCT_ROUTINES(X)                                                                        \
    REAL_ROUTINES(X, MATMUL, matmul, ROUTINE_STRIDED | ROUTINE_EPILOGUE)                           \
    REAL_ROUTINES(X, NESTED_MATMUL, nested_matmul, ROUTINE_STRIDED | ROUTINE_EPILOGUE)

/* `stream` stands for three integers: a Philox key, and its counter's low and high halves.
 * random_bits:        (stream, count) -> u32[count]
 * random_long_bits:   (stream, count) -> u64[count], each from two words, the low one first
 * random_permutation: (stream, count) -> i64[count]
 * random_normal, truncated_normal: (stream, count) -> [count]
 * random_gamma, random_poisson: (stream, samples, count, f64[count]) -> f64[samples, count]
 * random_binomial: (stream, samples, count, trials f64[count], chances f64[count],
 *                  whether those were float32) -> f64[samples, count]
 * pick_categories: (rows, classes, samples, weights f64[rows, classes], uniform f64[rows, samples])
 *                  -> i64[rows, samples], and f64[classes] to work in
 * random_classes: (stream, count, classes, whether by Zipf's law, whether without repeats)
 *                 -> i64[count], the draws that it took as i64[1], and i64[2 * count] to work in */
#define RANDOM_ROUTINES(X)                                                                         \
    X(RANDOM_BITS, random_bits, ROUTINE_PLAIN)                                                     \
    X(RANDOM_LONG_BITS, random_long_bits, ROUTINE_PLAIN)                                           \
    X(RANDOM_PERMUTATION, random_permutation, ROUTINE_PLAIN)                                       \
    REAL_ROUTINES(X, RANDOM_NORMAL, random_normal, ROUTINE_PLAIN)                                  \
    REAL_ROUTINES(X, TRUNCATED_NORMAL, truncated_normal, ROUTINE_PLAIN)                            \
    X(RANDOM_GAMMA, random_gamma, ROUTINE_PLAIN)                                                   \
    X(RANDOM_POISSON, random_poisson, ROUTINE_PLAIN)                                               \
    X(RANDOM_BINOMIAL, random_binomial, ROUTINE_PLAIN)                                             \
    X(RANDOM_CLASSES, random_classes, ROUTINE_PLAIN)                                               \
    X(PICK_CATEGORIES, pick_categories, ROUTINE_PLAIN)

/* Each of these starts with the integers of a Window, below. Its input is [batch, height, width,
 * channels] and its output [batch, output height, output width, output channels].
 * convolution:                 (window, input, filter) -> output
 * convolution_input_gradient:  (window, output gradient, filter) -> input gradient
 * convolution_filter_gradient: (window, input, output gradient) -> filter gradient
 * The filter is [rows, columns, channels / groups, output channels]. The `grouped` routines take
 * any number of groups, and the others one. The `depthwise` ones take a group for each channel,
 * with one output each. max_pool, sum_pool: (window, input) -> output max_pool_gradient:  (window,
 * input, output gradient) -> input gradient sum_pool_gradient:  (window, output gradient) -> input
 * gradient */
#define WINDOW_ROUTINES(X)                                                                         \
    REAL_ROUTINES(X, CONVOLUTION, convolution, ROUTINE_EPILOGUE)                                   \
    REAL_ROUTINES(X, CONVOLUTION_INPUT_GRADIENT, convolution_input_gradient, ROUTINE_EPILOGUE)     \
    REAL_ROUTINES(X, CONVOLUTION_FILTER_GRADIENT, convolution_filter_gradient, ROUTINE_EPILOGUE)   \
    REAL_ROUTINES(X, GROUPED, grouped, ROUTINE_PLAIN)                                              \
    REAL_ROUTINES(X, GROUPED_INPUT_GRADIENT, grouped_input_gradient, ROUTINE_PLAIN)                \
    REAL_ROUTINES(X, GROUPED_FILTER_GRADIENT, grouped_filter_gradient, ROUTINE_PLAIN)              \
    REAL_ROUTINES(X, DEPTHWISE, depthwise, ROUTINE_EPILOGUE)                                       \
    REAL_ROUTINES(X, DEPTHWISE_INPUT_GRADIENT, depthwise_input_gradient, ROUTINE_EPILOGUE)         \
    REAL_ROUTINES(X, DEPTHWISE_FILTER_GRADIENT, depthwise_filter_gradient, ROUTINE_PLAIN)          \
    REAL_ROUTINES(X, MAX_POOL, max_pool, ROUTINE_EPILOGUE)                                         \
    REAL_ROUTINES(X, MAX_POOL_GRADIENT, max_pool_gradient, ROUTINE_PLAIN)                          \
    REAL_ROUTINES(X, SUM_POOL, sum_pool, ROUTINE_EPILOGUE)                                         \
    REAL_ROUTINES(X, SUM_POOL_GRADIENT, sum_pool_gradient, ROUTINE_EPILOGUE)

/* Keys and positions are i64.
 * lowest_keys:      (rows, length, count, shares, keys[rows, length]) -> positions[rows, count] in
 * a stable ascending order, and [shares * SORTING_WORK, length] to work in search_keys:      (rows,
 * length, count, whether to pass equal keys, keys[rows, length], wanted[rows, count]) ->
 * positions[rows, count] first_equal_keys: (count, keys[count]) -> positions[count], and [4 *
 * count] to work in true_positions:   (count, bool[count]) -> positions[count], undefined past the
 * last true one */
#define ORDER_ROUTINES(X)                                                                          \
    X(LOWEST_KEYS, lowest_keys, ROUTINE_PLAIN)                                                     \
    X(SEARCH_KEYS, search_keys, ROUTINE_PLAIN)                                                     \
    X(FIRST_EQUAL_KEYS, first_equal_keys, ROUTINE_PLAIN)                                           \
    X(TRUE_POSITIONS, true_positions, ROUTINE_PLAIN)

enum { SORTING_WORK = 4 };

/* (outer, length, inner, x[outer, length, inner]) -> the running totals along the middle axis */
#define SCAN_ROUTINES(X)                                                                           \
    X(RUNNING_SUM_I64, running_sum_i64, ROUTINE_PLAIN)                                             \
    X(RUNNING_PRODUCT_I64, running_product_i64, ROUTINE_PLAIN)                                     \
    REAL_ROUTINES(X, RUNNING_SUM, running_sum, ROUTINE_PLAIN)                                      \
    REAL_ROUTINES(X, RUNNING_PRODUCT, running_product, ROUTINE_PLAIN)                              \
    REAL_ROUTINES(X, RUNNING_LOG_SUM, running_log_sum, ROUTINE_PLAIN)

/* What lies below the diagonal of an upper matrix means nothing.
 * triangulate:     (batch, size, width, [batch, size, width]) -> upper, and the parity[batch] of
 *                  the row exchanges
 * back_substitute: (batch, size, columns, upper, sides[batch, size, columns]) -> solutions
 * cholesky:        (batch, size, upper) -> upper, all NaN unless it is positive definite */
#define SOLVER_ROUTINES(X)                                                                         \
    REAL_ROUTINES(X, TRIANGULATE, triangulate, ROUTINE_PLAIN)                                      \
    REAL_ROUTINES(X, BACK_SUBSTITUTE, back_substitute, ROUTINE_PLAIN)                              \
    REAL_ROUTINES(X, CHOLESKY, cholesky, ROUTINE_PLAIN)

/* fourier:      (outer, length, inner, shares, real[outer, length, inner], imaginary) -> both parts
 *               of the transform along the middle axis, and [length, 2] and
 *               [shares, length, FOURIER_WORK] to work in
 * expand_gamma: (count, most terms, whether for float32, a f64[count], x f64[count]) -> the
 *               continued fraction where x > max(a, 1) and else the series, and its slope by a */
#define ANALYSIS_ROUTINES(X)                                                                       \
    REAL_ROUTINES(X, FOURIER, fourier, ROUTINE_PLAIN)                                              \
    X(EXPAND_GAMMA, expand_gamma, ROUTINE_PLAIN)

enum { FOURIER_WORK = 4 * 16 }; /* two buffers of complex numbers, in the widest vectors */

/* A call out to TensorFlow's kernel for one op, in two halves so that memory can be found between.
 * call_out: (definition, layout, each operand) -> i64[a ticket, then each result's extents]
 * collect:  (ticket) -> i64[1], and each result
 * The first number that either gives is zero on failure. The definition holds the op's name, then
 * each attribute's name and serialized value. Each of those is an i64 length and its bytes, padded
 * with zeros to the next whole word, and a length of zero ends them. The layout has the counts of
 * operands and of results, then the DataType, rank and extents of each. A result's extent may be
 * -1, for any. A rank of -1 takes any shape, as a vector. */
#define FOREIGN_ROUTINES(X)                                                                        \
    X(CALL_OUT, call_out, ROUTINE_FOREIGN) X(COLLECT, collect, ROUTINE_FOREIGN)

#define ROUTINES(X)                                                                                \
    ANALYSIS_ROUTINES(X)                                                                           \
    ORDER_ROUTINES(X)                                                                              \
    SCAN_ROUTINES(X)                                                                               \
    SOLVER_ROUTINES(X) PRODUCT_ROUTINES(X) RANDOM_ROUTINES(X) WINDOW_ROUTINES(X) FOREIGN_ROUTINES(X)

#define AS_ROUTINE_ENUM(name, ...) ROUTINE_##name,
typedef enum { ROUTINES(AS_ROUTINE_ENUM) ROUTINE_COUNT } Routine;

/* How a window slides along one axis. Output position p and tap t meet the input at
 * `p * stride + t * dilation - padding`, and are left out where that is outside it. */
enum { AXIS_INPUT, AXIS_OUTPUT, AXIS_TAPS, AXIS_STRIDE, AXIS_DILATION, AXIS_PADDING, AXIS_FIELDS };

/* The positions of a Window's arguments. */
enum {
    WINDOW_BATCH,
    WINDOW_CHANNELS,
    WINDOW_OUTPUT_CHANNELS,
    WINDOW_GROUPS,
    WINDOW_DOWN,
    WINDOW_ACROSS = WINDOW_DOWN + AXIS_FIELDS,
    WINDOW_FIELDS = WINDOW_ACROSS + AXIS_FIELDS,
};

#endif
