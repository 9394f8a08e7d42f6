"""Copies many variables between the host and a device, in one transfer for each dtype."""

import contextlib
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private

LARGEST_PACKED = 1 << 20  # Bytes. A larger value takes longer to copy than a transfer to start.
_PACKED_DTYPES = (tf.float32, tf.float64, tf.int64)
_INT32 = tf.int32.as_datatype_enum


def run(device: str, op: str, inputs: Tensors, output_count: int, *attributes: Any) -> Any:
    """As `ops.run`, on the very variables that are given, whichever copy is current."""
    handle = private.context_handle(private.eager_context())
    execute = inspect.unwrap(private.pywrap_tfe.TFE_Py_Execute)
    return execute(handle, device, op, inputs, attributes, output_count)


def copy_variables(sources: Tensors, targets: Tensors, dtypes: Sequence[int]) -> None:
    """Assigns each source's value to its target."""
    groups = defaultdict(list)
    for source, target, dtype in zip(sources, targets, dtypes, strict=True):
        [value] = run(source.device, "ReadVariableOp", [source], 1, "dtype", dtype)
        is_packed = value.dtype in _PACKED_DTYPES and byte_count(value) <= LARGEST_PACKED
        groups[source.device, target.device, dtype, is_packed].append((value, target))
    for (origin, destination, dtype, is_packed), pairs in groups.items():
        values, handles = zip(*pairs, strict=True)
        move: Callable[..., Any] = _to_host if destination == ops.host() else _to_device
        if is_packed and len(values) > 1:
            with contextlib.suppress(tf.errors.OpError):  # No memory or no kernel: one by one.
                values = move(values, origin if destination == ops.host() else destination)
        for value, target in zip(values, handles, strict=True):
            run(destination, "AssignVariableOp", [target, value], 0, "dtype", dtype)


def byte_count(value: Any) -> int:
    """Of a tensor or a TensorSpec."""
    return (value.shape.num_elements() or 0) * value.dtype.size


def _to_host(values: Tensors, device: str) -> list[Tensor]:
    types = "T", private.datatype_enum(values[0]), "Tidx", _INT32
    flat = [*(_reshaped(value, [-1], device) for value in values), _integers(0)]
    [packed] = run(device, "ConcatV2", flat, 1, "N", len(values), *types)
    shapes = [*map(private.shape_tuple, values)]
    parts = np.split(private.numpy(packed), np.cumsum([*map(math.prod, shapes)])[:-1])
    return [ops.constant(part.reshape(it).copy()) for part, it in zip(parts, shapes, strict=True)]


def _to_device(values: Tensors, device: str) -> list[Tensor]:
    arrays = [np.asarray(private.numpy(value)) for value in values]
    packed = ops.constant(np.concatenate([array.ravel() for array in arrays]))
    inputs = [packed, _integers([array.size for array in arrays]), _integers(0)]
    types = "T", private.datatype_enum(packed), "Tlen", _INT32
    parts = run(device, "SplitV", inputs, len(arrays), "num_split", len(arrays), *types)
    return [_reshaped(part, it.shape, device) for part, it in zip(parts, arrays, strict=True)]


def _reshaped(value: Tensor, shape: Sequence[int], device: str) -> Tensor:
    types = "T", private.datatype_enum(value), "Tshape", _INT32
    return run(device, "Reshape", [value, _integers(shape)], 1, *types)[0]


def _integers(numbers: Any) -> Tensor:
    return ops.constant(np.array(numbers, np.int32))
