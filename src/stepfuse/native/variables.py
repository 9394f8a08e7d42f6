"""Reads, writes and copies variables by their handles, unseen by tapes and strategies."""

from typing import Any

from stepfuse.native import ops
from stepfuse.private import context, execute


def read(handle: Any, dtype: int) -> Any:
    return _run(handle.device, "ReadVariableOp", [handle], 1, "dtype", dtype)[0]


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
