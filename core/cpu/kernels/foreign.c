/* The routines whose work the host does. */
#include "cpu/kernels/kernel.h"

DEFINE_ROUTINE(call_out)
{
    run->call_out(run, arguments);
}

DEFINE_ROUTINE(collect)
{
    run->collect(run, arguments);
}
