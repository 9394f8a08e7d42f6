#include "tf/call_out.h"

#include <stdlib.h>
#include <string.h>

#include "include/stepfuse.h"
#include "runtime/lock.h"

typedef struct EagerOp EagerOp;
typedef struct EagerHandle EagerHandle;

/* Result, name without "TFE_", parameters. */
/* clang-format off */
#define OP_FUNCTIONS(X)                                                                            \
    X(EagerOp *, NewOp, void *, const char *, TF_Status *)                                         \
    X(void, OpSetDevice, EagerOp *, const char *, TF_Status *)                                     \
    X(void, OpSetAttrValueProto, EagerOp *, const char *, const void *, size_t, TF_Status *)       \
    X(void, OpAddInput, EagerOp *, EagerHandle *, TF_Status *)                                     \
    X(void, Execute, EagerOp *, EagerHandle **, int *, TF_Status *)                                \
    X(void, DeleteOp, EagerOp *)                                                                   \
    X(EagerHandle *, NewTensorHandleFromTensor, void *, TF_Tensor *, TF_Status *)                  \
    X(TF_Tensor *, TensorHandleResolve, EagerHandle *, TF_Status *)                                \
    X(void, DeleteTensorHandle, EagerHandle *)
/* clang-format on */

static struct {
    OP_FUNCTIONS(AS_MEMBER)
    void *context;
    const char *device;
} eager;

/* A loop keeps the strings of all its iterations. Past this, TensorFlow runs the call instead. */
static const int64_t MOST_STRING_BYTES = (int64_t)1 << 30;

struct Ticket {
    Ticket *older, *newer;
    int count;
    TF_Tensor *results[];
};

const char *call_out_resolve(void *library)
{
#define AS_SYMBOL(result, name, ...) {"TFE_" #name, &eager.name},
    static const Symbol symbols[] = {OP_FUNCTIONS(AS_SYMBOL){0}};
    return api_lookup_all(library, symbols);
}

void stepfuse_prepare_call_outs(void *context, const char *device)
{
    eager.context = context;
    eager.device = device;
}

static bool is_ok(const TF_Status *status)
{
    return tf.GetCode(status) == TF_OK;
}

static const int64_t *next_field(const int64_t *field)
{
    return field + 2 + *field / (int64_t)sizeof *field;
}

static EagerOp *new_op(const int64_t *field, TF_Status *status)
{
    EagerOp *op = eager.NewOp(eager.context, (const char *)(field + 1), status);
    if (op)
        eager.OpSetDevice(op, eager.device, status);
    for (field = next_field(field); *field && is_ok(status);
         field = next_field(next_field(field))) {
        const int64_t *value = next_field(field);
        eager.OpSetAttrValueProto(op, (const char *)(field + 1), value + 1, *value, status);
    }
    return op;
}

/* The bytes of an operand that is lent to the kernel, or zero if it gets a copy. */
static size_t lent_bytes(const int64_t *type)
{
    enum { LEAST_BYTES = 1 << 16 };
    size_t bytes =
        type[0] == TF_STRING || type[0] == TF_RESOURCE ? 0 : tf.DataTypeSize((TF_DataType)type[0]);
    for (int axis = 0; axis < type[1]; axis++)
        bytes *= (size_t)type[2 + axis];
    return bytes < LEAST_BYTES ? 0 : bytes;
}

static void keep(void *elements, size_t bytes, void *unused)
{
    (void)elements, (void)bytes, (void)unused;
}

/* TensorFlow never writes to memory that it does not own, and itself copies what is not aligned. */
static TF_Tensor *operand_tensor(const int64_t *type, void *elements)
{
    size_t bytes = lent_bytes(type);
    return bytes ? tf.NewTensor((TF_DataType)type[0], type + 2, (int)type[1], elements, bytes, keep,
                                NULL)
                 : api_copy_tensor((TF_DataType)type[0], type + 2, (int)type[1], elements);
}

/* A kernel may give back part of an operand, whose memory the program is free to reuse. */
static bool detach_results(Ticket *ticket, const char *operand, size_t bytes)
{
    for (int i = 0; i < ticket->count; i++) {
        TF_Tensor *result = ticket->results[i];
        if ((uintptr_t)tf.TensorData(result) - (uintptr_t)operand >= bytes)
            continue;
        int64_t count = tf.TensorElementCount(result);
        ticket->results[i] =
            api_copy_tensor(tf.TensorType(result), &count, 1, tf.TensorData(result));
        tf.DeleteTensor(result);
        if (!ticket->results[i])
            return false;
    }
    return true;
}

/* `type` is an entry of the layout. */
static bool add_operand(EagerOp *op, const int64_t *type, void *elements, TF_Status *status)
{
    bool is_table = type[0] == TF_RESOURCE;
    TF_Tensor *tensor = is_table ? *(TF_Tensor *const *)elements : operand_tensor(type, elements);
    EagerHandle *handle =
        tensor ? eager.NewTensorHandleFromTensor(eager.context, tensor, status) : NULL;
    if (handle) {
        eager.OpAddInput(op, handle, status);
        eager.DeleteTensorHandle(handle);
    }
    if (tensor && !is_table)
        tf.DeleteTensor(tensor);
    return handle && is_ok(status);
}

static bool execute(EagerOp *op, Ticket *ticket, TF_Status *status)
{
    EagerHandle **handles = (EagerHandle **)calloc(ticket->count + 1, sizeof *handles);
    int count = ticket->count;
    if (!handles)
        return false;
    eager.Execute(op, handles, &count, status);
    bool succeeded = is_ok(status) && count == ticket->count;
    for (int i = 0; i < ticket->count && handles[i]; i++) {
        ticket->results[i] = succeeded ? eager.TensorHandleResolve(handles[i], status) : NULL;
        succeeded = ticket->results[i] != NULL;
        eager.DeleteTensorHandle(handles[i]);
    }
    free((void *)handles);
    return succeeded;
}

/* Writes each result's extents. Returns whether they are those that the layout asks for. */
static bool describe_results(const Ticket *ticket, const int64_t *type, int64_t *extents)
{
    for (int i = 0; i < ticket->count; i++) {
        const TF_Tensor *result = ticket->results[i];
        bool is_flat = type[1] < 0;
        int rank = is_flat ? 1 : tf.NumDims(result);
        if (tf.TensorType(result) != type[0] || (!is_flat && rank != type[1]))
            return false;
        type += 2;
        for (int axis = 0; axis < rank; axis++, type++, extents++) {
            *extents = is_flat ? tf.TensorElementCount(result) : tf.Dim(result, axis);
            if (*type >= 0 && *type != *extents)
                return false;
        }
    }
    return true;
}

static Ticket *issue_ticket(Tickets *tickets, int count)
{
    Ticket *ticket = calloc(1, sizeof *ticket + count * sizeof(TF_Tensor *));
    if (!ticket)
        return NULL;
    ticket->count = count;
    runtime_lock();
    ticket->older = tickets->newest;
    if (ticket->older)
        ticket->older->newer = ticket;
    tickets->newest = ticket;
    runtime_unlock();
    return ticket;
}

static void drop_ticket(Tickets *tickets, Ticket *ticket)
{
    runtime_lock();
    *(ticket->newer ? &ticket->newer->older : &tickets->newest) = ticket->older;
    if (ticket->older)
        ticket->older->newer = ticket->newer;
    runtime_unlock();
    for (int i = 0; i < ticket->count; i++)
        if (ticket->results[i])
            tf.DeleteTensor(ticket->results[i]);
    free(ticket);
}

void call_out(Tickets *tickets, const sf_argument *arguments)
{
    const int64_t *layout = arguments[1].pointer, *type = layout + 2;
    const sf_argument *operands = arguments + 2;
    int64_t *report = operands[layout[0]].pointer;
    Ticket *ticket = eager.context ? issue_ticket(tickets, (int)layout[1]) : NULL;
    TF_Status *status = tf.NewStatus();
    EagerOp *op = ticket ? new_op(arguments[0].pointer, status) : NULL;
    bool succeeded = op && is_ok(status);
    for (int64_t i = 0; succeeded && i < layout[0]; i++, type += 2 + type[1])
        succeeded = add_operand(op, type, operands[i].pointer, status);
    succeeded =
        succeeded && execute(op, ticket, status) && describe_results(ticket, type, report + 1);
    type = layout + 2;
    for (int64_t i = 0; succeeded && i < layout[0]; i++, type += 2 + type[1])
        succeeded =
            !lent_bytes(type) || detach_results(ticket, operands[i].pointer, lent_bytes(type));
    report[0] = succeeded ? (int64_t)(intptr_t)ticket : 0;
    if (op)
        eager.DeleteOp(op);
    tf.DeleteStatus(status);
}

/* Returns the bytes that the strings take. */
static int64_t list_strings(const TF_Tensor *tensor, const TF_TString **addresses)
{
    const char *first = tf.TensorData(tensor);
    int64_t count = tf.TensorElementCount(tensor), bytes = (count + 16) * SF_STRING_BYTES;
    for (int64_t i = 0; i < count; i++) {
        addresses[i] = (const TF_TString *)(first + i * SF_STRING_BYTES);
        bytes += (int64_t)tf.StringGetSize(addresses[i]);
    }
    return bytes;
}

void call_out_collect(Tickets *tickets, const sf_argument *arguments)
{
    Ticket *ticket = arguments[0].pointer;
    int64_t kept = 0;
    for (int i = 0; i < ticket->count; i++) {
        TF_Tensor *result = ticket->results[i];
        void *target = arguments[2 + i].pointer;
        if (tf.TensorType(result) == TF_STRING) {
            kept += list_strings(result, (const TF_TString **)target);
            continue;
        }
        if (tf.TensorByteSize(result))
            memcpy(target, tf.TensorData(result), tf.TensorByteSize(result));
        tf.DeleteTensor(result);
        ticket->results[i] = NULL;
    }
    if (!kept)
        drop_ticket(tickets, ticket);
    int64_t before = __atomic_fetch_add(&tickets->string_bytes, kept, __ATOMIC_RELAXED);
    *(int64_t *)arguments[1].pointer = before <= MOST_STRING_BYTES;
}

void call_out_release(Tickets *tickets)
{
    while (tickets->newest)
        drop_ticket(tickets, tickets->newest);
    tickets->string_bytes = 0;
}
