"""Describes a call's arguments, as the key of a dispatch cache."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from stepfuse.compat.private import EagerTensor, datatype_enum, shape_tuple


class NotPlain(Exception):
    """The arguments hold something that cannot be described."""


def _refuse(_value: Any, _leaves: list[Any]) -> Hashable:
    raise NotPlain


def describe(value: Any, leaves: list[Any], other: Callable[..., Hashable] = _refuse) -> Hashable:
    """A key for the structure, shapes and dtypes of `value`. Its arrays and tensors are appended to
    `leaves`, in the order of `tf.nest`. `other` describes any other kind of value."""
    kind: Any = type(value)
    if kind is EagerTensor:
        leaves.append(value)
        return datatype_enum(value), shape_tuple(value)
    if kind is tuple or kind is list:
        return kind, *[describe(item, leaves, other) for item in value]
    if kind is np.ndarray and value.dtype.kind in "biuf":
        leaves.append(value)
        return kind, value.dtype, value.shape
    if kind is dict and all(type(name) is str for name in value):
        return kind, (*value,), *[describe(value[name], leaves, other) for name in sorted(value)]
    return None if value is None else other(value, leaves)
