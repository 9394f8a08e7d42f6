/* The part of TensorFlow's C API that we call, resolved at run time so that building needs no
 * TensorFlow. A test holds these declarations against the installed headers. */
#ifndef SF_TF_API_H
#define SF_TF_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef SF_HAVE_TENSORFLOW_HEADERS
typedef struct TF_KernelBuilder TF_KernelBuilder;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
typedef struct TF_OpKernelContext TF_OpKernelContext;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
typedef struct TF_VariableInputLockHolder TF_VariableInputLockHolder;
typedef struct TF_TString TF_TString;
typedef unsigned char TF_Bool;
typedef enum { TF_STRING = 7, TF_INT64 = 9, TF_BOOL = 10, TF_RESOURCE = 20 } TF_DataType;
typedef enum { TF_OK = 0, TF_INVALID_ARGUMENT = 3, TF_RESOURCE_EXHAUSTED = 8 } TF_Code;
#endif

/* Result, name without "TF_", parameters. */
/* clang-format off */
#define TENSORFLOW_FUNCTIONS(X)                                                                    \
    X(TF_Status *, NewStatus, void)                                                                \
    X(void, DeleteStatus, TF_Status *)                                                             \
    X(void, SetStatus, TF_Status *, TF_Code, const char *)                                         \
    X(TF_Code, GetCode, const TF_Status *)                                                         \
    X(size_t, DataTypeSize, TF_DataType)                                                           \
    X(TF_Tensor *, AllocateTensor, TF_DataType, const int64_t *, int, size_t)                      \
    X(TF_Tensor *, NewTensor, TF_DataType, const int64_t *, int, void *, size_t,                   \
      void (*)(void *, size_t, void *), void *)                                                    \
    X(void, StringInit, TF_TString *)                                                              \
    X(void, StringCopy, TF_TString *, const char *, size_t)                                        \
    X(const char *, StringGetDataPointer, const TF_TString *)                                      \
    X(size_t, StringGetSize, const TF_TString *)                                                   \
    X(void, StringDealloc, TF_TString *)                                                           \
    X(int64_t, TensorElementCount, const TF_Tensor *)                                              \
    X(TF_Tensor *, TensorMaybeMove, TF_Tensor *)                                                   \
    X(void, DeleteTensor, TF_Tensor *)                                                             \
    X(TF_DataType, TensorType, const TF_Tensor *)                                                  \
    X(int, NumDims, const TF_Tensor *)                                                             \
    X(int64_t, Dim, const TF_Tensor *, int)                                                        \
    X(size_t, TensorByteSize, const TF_Tensor *)                                                   \
    X(void *, TensorData, const TF_Tensor *)                                                       \
    X(TF_OpDefinitionBuilder *, NewOpDefinitionBuilder, const char *)                              \
    X(void, OpDefinitionBuilderAddAttr, TF_OpDefinitionBuilder *, const char *)                    \
    X(void, OpDefinitionBuilderAddInput, TF_OpDefinitionBuilder *, const char *)                   \
    X(void, OpDefinitionBuilderAddOutput, TF_OpDefinitionBuilder *, const char *)                  \
    X(void, OpDefinitionBuilderSetIsStateful, TF_OpDefinitionBuilder *, bool)                      \
    X(void, OpDefinitionBuilderSetShapeInferenceFunction, TF_OpDefinitionBuilder *,                \
      void (*)(TF_ShapeInferenceContext *, TF_Status *))                                           \
    X(void, ShapeInferenceContextSetUnknownShape, TF_ShapeInferenceContext *, TF_Status *)         \
    X(void, RegisterOpDefinition, TF_OpDefinitionBuilder *, TF_Status *)                           \
    X(TF_KernelBuilder *, NewKernelBuilder, const char *, const char *,                            \
      void *(*)(TF_OpKernelConstruction *), void (*)(void *, TF_OpKernelContext *),                \
      void (*)(void *))                                                                            \
    X(void, RegisterKernelBuilder, const char *, TF_KernelBuilder *, TF_Status *)                  \
    X(void, OpKernelConstruction_GetAttrInt64, TF_OpKernelConstruction *, const char *, int64_t *, \
      TF_Status *)                                                                                 \
    X(void, OpKernelConstruction_GetAttrInt64List, TF_OpKernelConstruction *, const char *,        \
      int64_t *, int, TF_Status *)                                                                 \
    X(void, OpKernelConstruction_GetAttrBool, TF_OpKernelConstruction *, const char *, TF_Bool *,  \
      TF_Status *)                                                                                 \
    X(void, OpKernelConstruction_GetAttrSize, TF_OpKernelConstruction *, const char *, int32_t *,  \
      int32_t *, TF_Status *)                                                                      \
    X(void, OpKernelConstruction_Failure, TF_OpKernelConstruction *, TF_Status *)                  \
    X(int, NumInputs, TF_OpKernelContext *)                                                        \
    X(int, NumOutputs, TF_OpKernelContext *)                                                       \
    X(TF_DataType, InputDatatype, TF_OpKernelContext *, int)                                       \
    X(TF_DataType, ExpectedOutputDataType, TF_OpKernelContext *, int)                              \
    X(void, GetInput, TF_OpKernelContext *, int, TF_Tensor **, TF_Status *)                        \
    X(void, SetOutput, TF_OpKernelContext *, int, const TF_Tensor *, TF_Status *)                  \
    X(void, OpKernelContext_Failure, TF_OpKernelContext *, TF_Status *)
/* Not every wheel exports these. */
#define VARIABLE_FUNCTIONS(X)                                                                      \
    X(void, MaybeLockVariableInputMutexesInOrder, TF_OpKernelContext *, bool, bool, const int *,   \
      size_t, void (*)(TF_OpKernelContext *, TF_Tensor *, TF_Tensor *),                            \
      TF_VariableInputLockHolder **, TF_Status *)                                                  \
    X(void, GetInputTensorFromVariable, TF_OpKernelContext *, int, bool, bool, bool,               \
      void (*)(TF_OpKernelContext *, TF_Tensor *, TF_Tensor *), TF_Tensor **, TF_Status *)         \
    X(void, ReleaseVariableInputLockHolder, TF_VariableInputLockHolder *)
/* clang-format on */

#define AS_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    TENSORFLOW_FUNCTIONS(AS_MEMBER)
} TensorFlowApi;

extern TensorFlowApi tf;

/* Stores the address of `name` in the pointer at `target`. Returns false if there is none. */
bool api_lookup(void *library, const char *name, void *target);

typedef struct {
    const char *name;
    void *target;
} Symbol;

/* Looks up a list that ends in a null name. Returns NULL, or the name that is missing. */
const char *api_lookup_all(void *library, const Symbol *symbols);

/* Fills `tf`. Returns NULL, or the name that is missing. Some wheels have the functions for strings
 * only in a library that their eager `extension` loads. */
const char *api_resolve(void *library, void *extension);

/* NULL when memory runs out, or when the extents describe no tensor that TensorFlow can hold. */
TF_Tensor *api_new_tensor(TF_DataType dtype, const int64_t *extents, int rank);
/* The same for a tensor with a copy of these elements. Strings are given by their addresses. */
TF_Tensor *api_copy_tensor(TF_DataType dtype, const int64_t *extents, int rank,
                           const void *elements);

#endif
