"""Attributes and constants as graph text."""

import math
import struct
from collections.abc import Sized
from typing import Any

import numpy as np
import tensorflow as tf

LARGEST_INLINE_CONSTANT = 1024  # Bytes.


def counted(items: Any) -> str:
    """A count, then the items."""
    return " ".join(map(str, (len(items), *items)))


def attribute_text(value: Any) -> str:
    """The kind and payload of an AttrValue. One that no rule reads is its serialized bytes."""
    return _readable_text(value) or f"string x{value.SerializeToString().hex()}"


def _readable_text(value: Any) -> str | None:
    kind = value.WhichOneof("value")
    if kind == "s":
        return f"string x{value.s.hex()}"
    if kind == "tensor":
        return _tensor_text(value.tensor)
    if kind != "list":
        return _list_text(kind, [getattr(value, kind)]) if kind else None
    filled = value.list.ListFields()
    return _list_text(filled[0][0].name, filled[0][1]) if filled else "ints 0"


def _list_text(kind: str, items: Any) -> str | None:
    if kind in ("i", "b", "type"):
        return f"ints {counted([int(item) for item in items])}"
    if kind == "f":
        return f"floats {counted([struct.unpack('q', struct.pack('d', x))[0] for x in items])}"
    if kind == "s" and not any(b"," in item for item in items):
        return f"string x{b''.join(item + b',' for item in items).hex()}"
    if kind == "shape":
        return f"shapes {counted([_shape_text(shape) for shape in items])}"
    return None


def _shape_text(shape: Any) -> str:
    return "-1" if shape.unknown_rank else counted([axis.size for axis in shape.dim])


def _elements(tensor: tf.Tensor) -> np.ndarray[Any, Any]:
    """The flat elements of a TensorProto, or just one if all are the same."""
    listed = (values for _, values in tensor.ListFields() if isinstance(values, Sized))
    is_one_value = all(len(values) <= 1 and not isinstance(values, bytes) for values in listed)
    if is_one_value and math.prod(axis.size for axis in tensor.tensor_shape.dim):
        scalar = type(tensor)()
        scalar.CopyFrom(tensor)
        scalar.ClearField("tensor_shape")
        return tf.make_ndarray(scalar).reshape(1)
    flat = tf.make_ndarray(tensor).reshape(-1)
    if flat.size > 1 and not flat.dtype.hasobject:
        rows = flat.view(np.uint8).reshape(flat.size, -1)  # Bits, as -0.0 equals 0.0.
        if (rows[1] == rows[0]).all() and (rows == rows[0]).all():
            return flat[:1]
    return flat


def is_large(tensor: tf.Tensor) -> bool:
    """Whether a constant is better passed as an input than written into the program."""
    count = math.prod(axis.size for axis in tensor.tensor_shape.dim)
    if count * 8 <= LARGEST_INLINE_CONSTANT or tensor.dtype == tf.string.as_datatype_enum:
        return False
    return _elements(tensor).nbytes > LARGEST_INLINE_CONSTANT


def _tensor_text(tensor: tf.Tensor) -> str:
    if tensor.dtype == tf.string.as_datatype_enum:
        content = tensor.string_val[0] if tensor.string_val else b""
    else:
        content = _elements(tensor).tobytes()
    return f"tensor {tensor.dtype} {_shape_text(tensor.tensor_shape)} x{content.hex()}"
