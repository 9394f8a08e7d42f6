/* The only file that knows TensorFlow's C++ ABI. Its C API reaches variables only from a kernel,
 * and only from 2.22, so this calls the C++ functions behind it by their mangled names. */
#include "tf/variable.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* tensorflow::Tensor */
typedef struct {
    char shape[16];
    int64_t element_count;
    void *buffer;
} Tensor;

/* A TF_Tensor points to a tensorflow::TensorInterface. */
typedef struct {
    const void *virtual_table;
    Tensor tensor;
} Interface;

/* absl::Status is one word, returned through a hidden pointer. C returns a large struct the same
 * way. A TF_Status holds nothing but that word. */
typedef struct {
    uintptr_t word, unused[3];
} ReturnedStatus;

typedef struct {
    void (*destroy)(Variable *), (*destroy_and_free)(Variable *), (*notify_deleted)(Variable *);
} VirtualTable;

/* tensorflow::Var */
struct Variable {
    const VirtualTable *virtual_table;
    atomic_int_fast32_t reference_count;
    void *weak_references;
    bool is_initialized, copy_on_read;
    intptr_t mutex;
    Tensor tensor;
};

static struct {
    bool resolved;
    atomic_bool verified;
    uintptr_t ok; /* the word of a status that is no error */
    const void *const *virtual_table;
    const Tensor *(*input)(TF_OpKernelContext *, int);
    const void *(*handle_from_input)(TF_OpKernelContext *, int);
    ReturnedStatus (*lookup_resource)(TF_OpKernelContext *, const void *, Variable **);
    ReturnedStatus (*validate_device)(TF_OpKernelContext *, const void *);
    size_t (*byte_count)(const Tensor *);
    const void *interface_table;
    TF_Tensor *(*wrap)(const Tensor *, TF_Status *);
    ReturnedStatus (*assign)(const TF_Tensor *, Tensor *);
    void (*lock[2])(intptr_t *), (*unlock[2])(intptr_t *); /* shared, exclusive */
} cxx;

/* Abseil's namespace carries the date of its release, and it renamed its mutex's methods. */
static bool resolve_abseil(void *library, const char *namespace)
{
    const struct {
        const char *before, *after, *or_after;
        void *target;
    } rows[] = {
        {"_ZN", "5Mutex10ReaderLockEv", "5Mutex11lock_sharedEv", &cxx.lock[0]},
        {"_ZN", "5Mutex12ReaderUnlockEv", "5Mutex13unlock_sharedEv", &cxx.unlock[0]},
        {"_ZN", "5Mutex4LockEv", "5Mutex4lockEv", &cxx.lock[1]},
        {"_ZN", "5Mutex6UnlockEv", "5Mutex6unlockEv", &cxx.unlock[1]},
        {"_ZN10tensorflow26TF_TensorFromTensorShallowERKNS_6TensorEPN", "6StatusE", "", &cxx.wrap},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        char name[128], other[128];
        snprintf(name, sizeof name, "%s%s%s", rows[i].before, namespace, rows[i].after);
        snprintf(other, sizeof other, "%s%s%s", rows[i].before, namespace, rows[i].or_after);
        if (!api_lookup(library, name, rows[i].target) &&
            !api_lookup(library, other, rows[i].target))
            return false;
    }
    return true;
}

void variable_resolve(void *library, const char *abseil)
{
    static const Symbol symbols[] = {
        {"_ZTVN10tensorflow3VarE", &cxx.virtual_table},
        {"_ZNK10tensorflow15OpKernelContext5inputEi", &cxx.input},
        {"_ZN10tensorflow15HandleFromInputEPNS_15OpKernelContextEi", &cxx.handle_from_input},
        {"_ZN10tensorflow14LookupResourceEPNS_15OpKernelContextERKNS_14ResourceHandleE"
         "PPNS_12ResourceBaseE",
         &cxx.lookup_resource},
        {"_ZN10tensorflow8internal14ValidateDeviceEPNS_15OpKernelContextERKNS_14ResourceHandleE",
         &cxx.validate_device},
        {"_ZNK10tensorflow6Tensor10TotalBytesEv", &cxx.byte_count},
        {"_ZN10tensorflow17TF_TensorToTensorEPK9TF_TensorPNS_6TensorE", &cxx.assign},
        {0},
    };
    TF_Status *status = tf.NewStatus();
    memcpy(&cxx.ok, status, sizeof cxx.ok);
    tf.DeleteStatus(status);
    TF_Tensor *any = api_new_tensor(TF_BOOL, NULL, 0);
    if (!any)
        return;
    cxx.interface_table = (*(const Interface *const *)any)->virtual_table;
    tf.DeleteTensor(any);
    cxx.resolved = resolve_abseil(library, abseil) && !api_lookup_all(library, symbols);
}

/* The encoding differs between releases, so a TF_Status frees what is not its own OK. */
static bool succeeded(ReturnedStatus returned)
{
    if (returned.word == cxx.ok)
        return true;
    TF_Status *status = tf.NewStatus();
    memcpy(status, &returned.word, sizeof returned.word);
    tf.DeleteStatus(status);
    return false;
}

/* An eager variable belongs to its handle, whose last member points to it. A session's has a name
 * instead, and that member is null. */
static Variable *owned_resource(const char *handle, size_t size)
{
    Variable *resource = ((Variable *const *)(handle + size))[-1];
    if (resource)
        atomic_fetch_add(&resource->reference_count, 1);
    return resource;
}

/* Releases a resource of any other class. */
static Variable *if_variable(Variable *resource)
{
    /* An object points past the two words that head its class's table. */
    if (!resource || (const void *)resource->virtual_table == cxx.virtual_table + 2)
        return resource;
    variable_release(resource);
    return NULL;
}

/* Some wheels hide Tensor::RefCountIsOne. The C API asks the same of a TF_Tensor, so it is shown
 * one that holds no reference of its own. */
static bool is_unshared(const Tensor *tensor)
{
    Interface *borrowed = &(Interface){cxx.interface_table, *tensor};
    return tf.TensorMaybeMove((TF_Tensor *)&borrowed) != NULL;
}

static Variable *look_up(TF_OpKernelContext *context, int input)
{
    const Tensor *tensor = cxx.input(context, input);
    if (tensor->element_count != 1)
        return NULL;
    const char *handle = cxx.handle_from_input(context, input);
    if (!succeeded(cxx.validate_device(context, handle)))
        return NULL;
    Variable *resource = owned_resource(handle, cxx.byte_count(tensor));
    if (!resource && !succeeded(cxx.lookup_resource(context, handle, &resource)))
        return NULL;
    return if_variable(resource);
}

static bool has_expected_layout(TF_OpKernelContext *context)
{
    Variable *variable = cxx.resolved ? look_up(context, 0) : NULL;
    if (!variable)
        return false;
    const Tensor *value = cxx.input(context, 1);
    /* With another layout even the count may lie elsewhere, so we keep our reference. */
    if (variable->reference_count != 2 || !variable->is_initialized || variable->copy_on_read ||
        variable->mutex != 0 || variable->tensor.buffer != value->buffer ||
        variable->tensor.element_count != value->element_count || is_unshared(value))
        return false;
    variable_release(variable);
    return true;
}

void variable_probe(void *kernel, TF_OpKernelContext *context)
{
    (void)kernel;
    cxx.verified = has_expected_layout(context);
    if (!cxx.verified) {
        TF_Status *status = tf.NewStatus();
        tf.SetStatus(status, TF_INVALID_ARGUMENT, "variables are not laid out as expected");
        tf.OpKernelContext_Failure(context, status);
        tf.DeleteStatus(status);
    }
}

bool variable_layout_is_known(void)
{
    return cxx.verified;
}

Variable *variable_of_input(TF_OpKernelContext *context, int input)
{
    return cxx.verified ? look_up(context, input) : NULL;
}

Variable *variable_of_handle(const TF_Tensor *handle)
{
    if (!cxx.verified || tf.NumDims(handle) != 0)
        return NULL;
    return if_variable(owned_resource(tf.TensorData(handle), tf.TensorByteSize(handle)));
}

int64_t reference_count_of(const void *object)
{
    return ((const Variable *)object)->reference_count; /* They all begin alike. */
}

int64_t variable_references(const TF_Tensor *handle)
{
    Variable *variable = variable_of_handle(handle);
    if (!variable)
        return 0;
    const Tensor *tensor = &(*(const Interface *const *)handle)->tensor;
    bool is_known = variable->is_initialized && tensor->element_count == 1;
    int64_t count = is_known ? variable->reference_count + reference_count_of(tensor->buffer) : 0;
    variable_release(variable);
    return count;
}

void variable_release(Variable *variable)
{
    if (atomic_fetch_sub(&variable->reference_count, 1) == 1) {
        variable->virtual_table->notify_deleted(variable);
        variable->virtual_table->destroy_and_free(variable);
    }
}

void variable_lock(Variable *variable, bool exclusive)
{
    cxx.lock[exclusive](&variable->mutex);
}

void variable_unlock(Variable *variable, bool exclusive)
{
    cxx.unlock[exclusive](&variable->mutex);
}

bool variable_owns_its_buffer(const Variable *variable)
{
    return variable->is_initialized && !variable->copy_on_read && is_unshared(&variable->tensor);
}

bool variable_is_unshared(Variable *variable)
{
    variable_lock(variable, false);
    bool is_alone = variable_owns_its_buffer(variable);
    variable_unlock(variable, false);
    return is_alone;
}

/* Takes a view of a shared buffer, and returns a view of the copy that now replaces it. */
static TF_Tensor *unshare(Variable *variable, TF_Tensor *shared)
{
    enum { TENSORFLOW_MAX_RANK = 254 };
    int64_t extents[TENSORFLOW_MAX_RANK];
    int rank = tf.NumDims(shared);
    for (int axis = 0; axis < rank; axis++)
        extents[axis] = tf.Dim(shared, axis);
    TF_Tensor *copy = api_new_tensor(tf.TensorType(shared), extents, rank);
    if (copy) {
        memcpy(tf.TensorData(copy), tf.TensorData(shared), tf.TensorByteSize(shared));
        if (!succeeded(cxx.assign(copy, &variable->tensor))) {
            tf.DeleteTensor(copy);
            copy = NULL;
        }
    }
    tf.DeleteTensor(shared);
    return copy;
}

TF_Tensor *variable_view(Variable *variable, bool for_writing, TF_Status *status)
{
    if (!variable->is_initialized)
        return NULL;
    bool must_copy =
        for_writing && variable->tensor.element_count > 0 && !is_unshared(&variable->tensor);
    TF_Tensor *view = cxx.wrap(&variable->tensor, status);
    /* Elements without a size, such as strings, cannot be copied as bytes. No program takes them.
     */
    bool is_plain = view && tf.DataTypeSize(tf.TensorType(view)) > 0;
    return must_copy && is_plain ? unshare(variable, view) : view;
}

static void *hold_buffer(void *variable)
{
    TF_Status *status = tf.NewStatus();
    TF_Tensor *view = variable_view(variable, false, status);
    tf.DeleteStatus(status);
    return view;
}

static bool is_last_reference(const void *view)
{
    return tf.TensorMaybeMove((TF_Tensor *)view) != NULL;
}

static void release_buffer(void *view)
{
    tf.DeleteTensor(view);
}

const Ownership variable_ownership = {hold_buffer, is_last_reference, release_buffer};
