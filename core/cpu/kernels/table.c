/* This instruction set's table of routines. */
#include "cpu/kernels/kernel.h"

#define AS_ROUTINE_ENTRY(constant, name, ...) [ROUTINE_##constant] = KERNEL_NAME(name),

const sf_routine KERNEL_NAME(routines)[ROUTINE_COUNT] = {ROUTINES(AS_ROUTINE_ENTRY)};
