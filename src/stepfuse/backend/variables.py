"""Reads, writes and copies variables by their handles, unseen by tapes and strategies."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private
from stepfuse.graph.dtypes import RESOURCE


def handles_among(inputs: Tensors, tables: Collection[int] = ()) -> dict[int, Tensor]:
    """The handles among the inputs, each once, keyed by `id`. Those at `tables` are left out."""
    others = (each for at, each in enumerate(inputs) if at not in tables)
    return {id(each): each for each in others if private.datatype_enum(each) == RESOURCE}


def read(handle: tf.Tensor, dtype: int) -> Any:
    return ops.run(handle.device, "ReadVariableOp", [handle], 1, "dtype", dtype)[0]


def value_of(handle: tf.Tensor) -> Any:
    """As `read`, for a handle that knows its dtype."""
    return read(handle, dtype_of(handle))


def dtype_of(handle: tf.Tensor) -> int:
    return private.handle_data(handle).shape_and_type[0].dtype


def values_of(handles: Tensors) -> list[Tensor]:
    """In one op, if they share a device. Nothing is copied until a variable is written."""
    if len(devices := {handle.device for handle in handles}) != 1:
        return [*map(value_of, handles)]
    attributes = "N", len(handles), "dtypes", [*map(dtype_of, handles)]
    return ops.run(devices.pop(), private.READ_VARIABLES, handles, len(handles), *attributes)


@contextlib.contextmanager
def undone_on_error(handles: Tensors) -> Iterator[None]:
    """If TensorFlow raises in the block, these variables get back the values that they had."""
    before = values_of(handles)
    try:
        yield
    except tf.errors.OpError:
        for handle, value in zip(handles, before, strict=True):
            assign(handle, value)
        raise


def copy(handle: tf.Tensor) -> Any:
    """The handle of a new variable like this one, on the same device."""
    copied = create(value_of(handle), handle.device)
    private.set_handle_data(copied, private.handle_data(handle))
    return copied


def assign(handle: tf.Tensor, value: Any) -> None:
    """The value may be on another device."""
    dtype = private.datatype_enum(value)
    ops.run(handle.device, "AssignVariableOp", [handle, value], 0, "dtype", dtype)


def create(value: Any, device: str | None = None) -> Any:
    """The handle of a new variable, which lives as long as the handle does."""
    attributes = ("dtype", private.datatype_enum(value), "shape", private.shape_tuple(value))
    name = ("shared_name", private.context.anonymous_name())
    [handle] = ops.run(device or ops.host(), "VarHandleOp", [], 1, *attributes, *name)
    assign(handle, value)
    return handle
