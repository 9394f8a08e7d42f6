/* Runs TensorFlow's kernel for one op, as an eager op, from inside a program. */
#ifndef SF_TF_CALL_OUT_H
#define SF_TF_CALL_OUT_H

#include "runtime/abi.h"
#include "tf/api.h"

typedef struct Ticket Ticket;

/* The kernels' results that a run still needs: those not yet collected, and all strings. */
typedef struct {
    Ticket *newest;
    int64_t string_bytes;
} Tickets;

/* Looks up the eager functions in TensorFlow's extension. Returns NULL, or a name that is missing.
 */
const char *call_out_resolve(void *library);

/* The two routines of runtime/routines.h. Any worker may call them. */
void call_out(Tickets *tickets, const sf_argument *arguments);
void call_out_collect(Tickets *tickets, const sf_argument *arguments);
/* Frees what a run has left, once nothing reads its strings. */
void call_out_release(Tickets *tickets);

#endif
