#include "ir/primitives.h"

#include <stddef.h>

#define AS_DTYPE_INFO(name, ...) {__VA_ARGS__},
const DtypeInfo dtype_info[DTYPE_COUNT] = {DTYPES(AS_DTYPE_INFO)};

#define AS_OP_INFO(op, ...) [OP_##op] = {#op, __VA_ARGS__},
#define AS_STRUCTURAL_INFO(op) [OP_##op] = {.name = #op},
const OpInfo op_info[OP_COUNT] = {[OP_NONE] = {.name = "NONE"},
                                  ELEMENTWISE_PRIMITIVES(AS_OP_INFO)
                                      STRUCTURAL_PRIMITIVES(AS_STRUCTURAL_INFO)};
