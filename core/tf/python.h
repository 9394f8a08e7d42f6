/* The functions of Python and of TensorFlow's eager extension that we call. Most need the GIL. */
#ifndef STEPFUSE_TF_PYTHON_H
#define STEPFUSE_TF_PYTHON_H

#include <sys/types.h>

#include "tf/api.h"

typedef struct PyObject PyObject;
typedef struct EagerHandle EagerHandle;

/* Member, symbol, result, parameters. */
/* clang-format off */
#define PYTHON_FUNCTIONS(X)                                                                        \
    X(list_size, "PyList_Size", ssize_t, PyObject *)                                               \
    X(list_item, "PyList_GetItem", PyObject *, PyObject *, ssize_t)                                \
    X(new_list, "PyList_New", PyObject *, ssize_t)                                                 \
    X(set_list_item, "PyList_SetItem", int, PyObject *, ssize_t, PyObject *)                       \
    X(slice, "PyList_GetSlice", PyObject *, PyObject *, ssize_t, ssize_t)                          \
    X(call, "PyObject_CallFunctionObjArgs", PyObject *, PyObject *, ...)                           \
    X(is_true, "PyObject_IsTrue", int, PyObject *)                                                 \
    X(type_of, "PyObject_Type", PyObject *, PyObject *)                                            \
    X(new_integer, "PyLong_FromLongLong", PyObject *, long long)                                   \
    X(capsule_pointer, "PyCapsule_GetPointer", void *, PyObject *, const char *)                   \
    X(capsule_name, "PyCapsule_GetName", const char *, PyObject *)                                 \
    X(add_reference, "Py_IncRef", void, PyObject *)                                                \
    X(drop_reference, "Py_DecRef", void, PyObject *)                                               \
    X(no_memory, "PyErr_NoMemory", PyObject *, void)                                               \
    X(release_gil, "PyEval_SaveThread", void *, void)                                              \
    X(acquire_gil, "PyEval_RestoreThread", void, void *)
#define EAGER_FUNCTIONS(X)                                                                         \
    X(is_eager_tensor, "_Z22EagerTensor_CheckExactPK7_object", bool, const PyObject *)             \
    X(unwrap, "_Z18EagerTensor_HandlePK7_object", EagerHandle *, const PyObject *)                 \
    X(wrap, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb", PyObject *, EagerHandle *, bool)      \
    X(device_name, "TFE_TensorHandleDeviceName", const char *, EagerHandle *, TF_Status *)         \
    X(resolve, "TFE_TensorHandleResolve", TF_Tensor *, EagerHandle *, TF_Status *)                 \
    X(new_handle, "TFE_NewTensorHandleFromTensor", EagerHandle *, void *, TF_Tensor *, TF_Status *)
/* clang-format on */

#define AS_HOST_MEMBER(member, symbol, result, ...) result (*member)(__VA_ARGS__);
typedef struct {
    PYTHON_FUNCTIONS(AS_HOST_MEMBER)
    EAGER_FUNCTIONS(AS_HOST_MEMBER)
} Host;

extern Host host; /* Filled by stepfuse_prepare_eager_calls. */

#endif
