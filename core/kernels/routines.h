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
};

/* matmul: (batch, rows, columns, depth, a[batch, rows, depth], b[batch, depth, columns])
 *         -> [batch, rows, columns] */
#define ROUTINES(X)                                                                                \
    X(MATMUL_F32, matmul_f32, ROUTINE_STRIDED | ROUTINE_EPILOGUE)                                  \
    X(MATMUL_F64, matmul_f64, ROUTINE_STRIDED | ROUTINE_EPILOGUE)

#define AS_ROUTINE_ENUM(name, ...) ROUTINE_##name,
typedef enum { ROUTINES(AS_ROUTINE_ENUM) ROUTINE_COUNT } Routine;

#endif
