/* The element types and the primitives of the IR, each in one table. */
#ifndef STEPFUSE_IR_PRIMITIVES_H
#define STEPFUSE_IR_PRIMITIVES_H

#include <stdbool.h>

/* name, text, TensorFlow's DataType number, bytes, C type, the vector whose lanes hold it */
#define DTYPES(X)                                                                                  \
    X(F32, "f32", 1, 4, "float", F32)                                                              \
    X(F64, "f64", 2, 8, "double", F64)                                                             \
    X(I8, "i8", 6, 1, "sf_int8", I32)                                                              \
    X(I16, "i16", 5, 2, "sf_int16", I32)                                                           \
    X(I32, "i32", 3, 4, "sf_int32", I32)                                                           \
    X(I64, "i64", 9, 8, "sf_int64", I64)                                                           \
    X(U8, "u8", 4, 1, "sf_uint8", I32)                                                             \
    X(U16, "u16", 17, 2, "sf_uint16", I32)                                                         \
    X(U32, "u32", 22, 4, "sf_uint32", U32)                                                         \
    X(U64, "u64", 23, 8, "sf_uint64", U64)                                                         \
    X(BOOL, "bool", 10, 1, "sf_uint8", I32)

#define AS_DTYPE_ENUM(name, ...) name,
typedef enum { DTYPES(AS_DTYPE_ENUM) DTYPE_COUNT } Dtype;

typedef struct {
    const char *name;
    int tensorflow_number;
    int bytes;
    const char *c_type;
    Dtype lanes;
} DtypeInfo;
extern const DtypeInfo dtype_info[DTYPE_COUNT];

enum {
    FLOATS = 1 << F32 | 1 << F64,
    SIGNED = 1 << I8 | 1 << I16 | 1 << I32 | 1 << I64,
    UNSIGNED = 1 << U8 | 1 << U16 | 1 << U32 | 1 << U64,
    INTEGERS = SIGNED | UNSIGNED,
    NUMBERS = FLOATS | INTEGERS,
    BITS = INTEGERS | 1 << BOOL,
    ANY_DTYPE = NUMBERS | 1 << BOOL,
};

static inline bool dtype_in(Dtype dtype, int set)
{
    return set >> dtype & 1;
}

/* Elementwise primitives: name, operand count, operand dtypes, rough cycles a vector, the C for
 * scalars, and the C for vectors (NULL: lane by lane). In the C, $0 to $2 are the operands, $t
 * names their type, $w its width in bits, and $f is the C library's suffix for it. */
#define VECTOR_MATH(X, name, function, cost)                                                       \
    X(name, 1, FLOATS, cost, "sf_scalar_" function "_$t($0)", "sf_" function "_$t($0)")
#define LIBRARY_MATH(X, name, function)                                                            \
    X(name, 1, FLOATS, 150, "__builtin_" function "$f($0)", NULL)
#define OPERATOR(X, name, dtypes, cost, symbol)                                                    \
    X(name, 2, dtypes, cost, "$0 " symbol " $1", "$0 " symbol " $1")
#define COMPARISON(X, name, symbol)                                                                \
    X(name, 2, ANY_DTYPE, 1, "$0 " symbol " $1", "SF_MASK_$w($0 " symbol " $1)")

#define ELEMENTWISE_PRIMITIVES(X)                                                                  \
    OPERATOR(X, ADD, NUMBERS, 1, "+")                                                              \
    OPERATOR(X, SUBTRACT, NUMBERS, 1, "-")                                                         \
    OPERATOR(X, MULTIPLY, NUMBERS, 1, "*")                                                         \
    OPERATOR(X, DIVIDE, FLOATS, 6, "/")                                                            \
    OPERATOR(X, AND, BITS, 1, "&")                                                                 \
    OPERATOR(X, OR, BITS, 1, "|")                                                                  \
    OPERATOR(X, XOR, BITS, 1, "^")                                                                 \
    OPERATOR(X, SHIFT_LEFT, INTEGERS, 1, "<<")                                                     \
    OPERATOR(X, SHIFT_RIGHT, INTEGERS, 1, ">>")                                                    \
    COMPARISON(X, LESS, "<")                                                                       \
    COMPARISON(X, LESS_EQUAL, "<=")                                                                \
    COMPARISON(X, EQUAL, "==")                                                                     \
    COMPARISON(X, NOT_EQUAL, "!=")                                                                 \
    X(QUOTIENT, 2, INTEGERS, 60, "SF_QUOTIENT($0, $1)", NULL)                                      \
    X(REMAINDER, 2, INTEGERS, 60, "SF_REMAINDER($0, $1)", NULL)                                    \
    X(INTEGER_POWER, 2, INTEGERS, 80, "sf_integer_power($0, $1)", NULL)                            \
    X(MAXIMUM, 2, NUMBERS, 2, "SF_MAXIMUM($0, $1)", "sf_maximum_$t($0, $1)")                       \
    X(MINIMUM, 2, NUMBERS, 2, "SF_MINIMUM($0, $1)", "sf_minimum_$t($0, $1)")                       \
    X(SELECT, 3, ANY_DTYPE, 1, "$0 ? $1 : $2", "SF_SELECT_$w($0, $1, $2)")                         \
    X(MULTIPLY_ADD, 3, FLOATS, 1, "sf_scalar_fma_$t($0, $1, $2)", "sf_fma_$t($0, $1, $2)")         \
    X(NEGATE, 1, NUMBERS, 1, "-$0", "-$0")                                                         \
    X(MAGNITUDE, 1, FLOATS, 1, "__builtin_fabs$f($0)", "sf_magnitude_$t($0)")                      \
    X(CAST, 1, NUMBERS, 1, "$0", NULL)                                                             \
    X(BITCAST, 1, NUMBERS, 0, NULL, NULL)                                                          \
    X(SQRT, 1, FLOATS, 6, "__builtin_sqrt$f($0)", "sf_sqrt_$t($0)")                                \
    VECTOR_MATH(X, FLOOR, "floor", 1)                                                              \
    VECTOR_MATH(X, CEIL, "ceil", 1)                                                                \
    VECTOR_MATH(X, RINT, "rint", 1)                                                                \
    X(TO_FLOAT16, 1, 1 << F32, 3, "sf_scalar_to_float16($0)", "sf_to_float16($0)")                 \
    X(TO_BFLOAT16, 1, 1 << F32, 3, "sf_scalar_to_bfloat16($0)", "sf_to_bfloat16($0)")              \
    VECTOR_MATH(X, EXP, "exp", 14)                                                                 \
    VECTOR_MATH(X, EXPM1, "expm1", 20)                                                             \
    VECTOR_MATH(X, LOG, "log", 20)                                                                 \
    VECTOR_MATH(X, LOG1P, "log1p", 26)                                                             \
    VECTOR_MATH(X, TANH, "tanh", 18)                                                               \
    VECTOR_MATH(X, SIGMOID, "sigmoid", 20)                                                         \
    VECTOR_MATH(X, ERF, "erf", 24)                                                                 \
    VECTOR_MATH(X, ERFC, "erfc", 36)                                                               \
    VECTOR_MATH(X, SIN, "sin", 26)                                                                 \
    VECTOR_MATH(X, COS, "cos", 26)                                                                 \
    LIBRARY_MATH(X, TAN, "tan")                                                                    \
    LIBRARY_MATH(X, ASIN, "asin")                                                                  \
    LIBRARY_MATH(X, ACOS, "acos")                                                                  \
    LIBRARY_MATH(X, ATAN, "atan")                                                                  \
    LIBRARY_MATH(X, SINH, "sinh")                                                                  \
    LIBRARY_MATH(X, COSH, "cosh")                                                                  \
    LIBRARY_MATH(X, ASINH, "asinh")                                                                \
    LIBRARY_MATH(X, ACOSH, "acosh")                                                                \
    LIBRARY_MATH(X, ATANH, "atanh")                                                                \
    LIBRARY_MATH(X, LGAMMA, "lgamma")                                                              \
    X(ATAN2, 2, FLOATS, 200, "__builtin_atan2$f($0, $1)", NULL)                                    \
    X(POWER, 2, FLOATS, 200, "__builtin_pow$f($0, $1)", NULL)                                      \
    X(FMOD, 2, FLOATS, 200, "__builtin_fmod$f($0, $1)", NULL)

/* The other primitives, with their inputs and the meaning of `number`. */
#define STRUCTURAL_PRIMITIVES(X)                                                                   \
    X(CONSTANT)  /* a scalar: number is the integer, or the bits of a double */                    \
    X(INPUT)     /* number is the program's input */                                               \
    X(EXTENT)    /* number is the symbol of an input's run-time extent */                          \
    X(UNDEFINED) /* elements that nothing reads before they are written */                         \
    X(PACK)      /* scalars, in row-major order */                                                 \
    X(RANGE)     /* start, step */                                                                 \
    X(RESHAPE)   /* source */                                                                      \
    X(TRANSPOSE) /* source; number holds the permutation, four bits an axis */                     \
    X(BROADCAST) /* a scalar, or a source of the same rank */                                      \
    X(SLICE)     /* source, a start for each axis, a step for each axis */                         \
    X(GATHER)    /* source, and for each of its axes the positions to read */                      \
    X(UPDATE)    /* base, update, starts, steps; combiner joins old and new */                     \
    X(SCATTER)   /* base, update, and for each axis of base the positions to write, in order */    \
    X(RESIZE)    /* base, with another leading extent; new rows are undefined */                   \
    X(REDUCE)    /* source; number is the mask of axes, which keep an extent of 1 */               \
    X(CALL)      /* the routine's inputs; number is the routine */                                 \
    X(STREAM)    /* blocks to take; number is the stream. Results: key, counter low and high */    \
    X(CHECK)     /* condition, two values for the message; number is the status code */            \
    X(BRANCH)    /* the number of the body to run */                                               \
    X(LOOP)      /* whether to start, first values. Its body yields whether to go on, then next */ \
    X(PARAMETER) /* number is the carried value */                                                 \
    X(RESULT)    /* a CALL, STREAM, BRANCH or LOOP; number says which result */                    \
    X(INDEX)     /* in kernels: the position along axis `number` of the domain */                  \
    X(LOAD)      /* in kernels: tensor, offset, varying offset, a stride for each domain axis */   \
    X(COPY)      /* in plans: the source, in storage of its own */

#define AS_OP_ENUM(name, ...) OP_##name,
#define AS_STRUCTURAL_ENUM(name) OP_##name,
typedef enum {
    OP_NONE,
    ELEMENTWISE_PRIMITIVES(AS_OP_ENUM) STRUCTURAL_PRIMITIVES(AS_STRUCTURAL_ENUM) OP_COUNT
} Op;

typedef struct {
    const char *name;
    int arity; /* zero unless elementwise */
    int dtypes;
    int cost;
    const char *scalar_text, *vector_text;
} OpInfo;
extern const OpInfo op_info[OP_COUNT];

static inline bool is_elementwise(Op op)
{
    return op_info[op].arity > 0;
}

static inline bool is_comparison(Op op)
{
    return op >= OP_LESS && op <= OP_NOT_EQUAL;
}

static inline bool is_rounding(Op op)
{
    return op == OP_TO_FLOAT16 || op == OP_TO_BFLOAT16;
}

static inline bool is_view(Op op)
{
    return op >= OP_RESHAPE && op <= OP_SLICE;
}

/* Whether the result takes over the storage of its first input. */
static inline bool is_in_place(Op op)
{
    return op >= OP_UPDATE && op <= OP_RESIZE;
}

#endif
