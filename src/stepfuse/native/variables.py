"""Reads, writes and copies variables by their handles, unseen by tapes and strategies."""

from typing import Any

from stepfuse.native import ops
from stepfuse.private import context, execute


def read(handle: Any, dtype: int) -> Any:
    return _run(handle.device, "ReadVariableOp", [handle], 1, "dtype", dtype)[0]


def value_of(handle: Any) -> Any:
    """As `read`, for a handle that knows its dtype."""
    return read(handle, handle._handle_data.shape_and_type[0].dtype)


def copy(handle: Any) -> Any:
    """The handle of a new variable like this one, on the same device."""
    twin = create(value_of(handle), handle.device)
    twin._handle_data = handle._handle_data
    return twin


def assign(handle: Any, value: Any) -> None:
    """The value may be on another device."""
    _run(handle.device, "AssignVariableOp", [handle, value], 0, "dtype", value._datatype_enum())


def create(value: Any, device: str | None = None) -> Any:
    """The handle of a new variable, which lives as long as the handle does."""
    attributes = ("dtype", value._datatype_enum(), "shape", value._shape_tuple())
    name = ("shared_name", context.anonymous_name())
    [handle] = _run(device or ops.host(), "VarHandleOp", [], 1, *attributes, *name)
    assign(handle, value)
    return handle


def _run(device: str, op: str, inputs: list[Any], output_count: int, *attributes: Any) -> Any:
    return execute(context.context()._handle, device, op, inputs, attributes, output_count)
