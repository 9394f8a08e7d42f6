/* Every reason for which the compiler leaves a graph to TensorFlow. */
#ifndef STEPFUSE_IR_DECLINE_H
#define STEPFUSE_IR_DECLINE_H

#define DECLINE_REASONS(X)                                                                         \
    X(MALFORMED, "malformed_graph")                                                                \
    X(OP, "unsupported_op")                                                                        \
    X(DTYPE, "unsupported_dtype")                                                                  \
    X(ATTRIBUTE, "unsupported_attribute")                                                          \
    X(VALUE, "unsupported_value")                                                                  \
    X(NOT_CONSTANT, "operand_not_constant")                                                        \
    X(SHAPE, "invalid_shape")                                                                      \
    X(RANK, "rank_too_high")                                                                       \
    X(CHANGING_STRUCTURE, "changing_structure")                                                    \
    X(TOO_DEEP, "nested_too_deeply")                                                               \
    X(OVER_BUDGET, "over_budget")                                                                  \
    X(TOO_LARGE, "too_large")                                                                      \
    X(XLA_RANDOM, "xla_random")                                                                    \
    X(INTERNAL, "internal_error")

#define AS_REASON_ENUM(name, text) DECLINE_##name,
typedef enum { DECLINE_REASONS(AS_REASON_ENUM) } Reason;

#endif
