"""The values of a function that is being traced, as its branches and loops see them."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf


class _Maybe(NamedTuple):
    """What an earlier branch made in one arm."""

    optional: Any
    dtype: Any


class Bindings:
    """What is `fed` keeps its value, even if its op runs for the sake of another."""

    def __init__(self, fed: dict[Any, Any]) -> None:
        self._fed = fed
        self._values: ChainMap[Any, Any] = ChainMap({}, fed)
        self._dtypes: dict[Any, Any] = {}  # Of what has left an arm.

    def __contains__(self, key: Any) -> bool:
        return key in self._values

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self._fed:
            self._values[key] = value

    def __getitem__(self, key: Any) -> Any:
        value = self._values[key]
        if type(value) is _Maybe:
            [value] = tf.raw_ops.OptionalGetValue(
                optional=value.optional, output_types=[value.dtype], output_shapes=[None]
            )
            self._values[key] = value
        return value

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        self._values = self._values.new_child()
        try:
            yield
        finally:
            self._values = self._values.parents

    def wrap(self, key: Any) -> Any:
        """An optional in which the value leaves this arm, if the arm has it."""
        value = self._values.get(key)
        if value is None:
            return tf.raw_ops.OptionalNone()
        self._dtypes[key] = value.dtype
        if type(value) is _Maybe:
            return value.optional
        return tf.raw_ops.OptionalFromValue(components=[value])

    def bind_wrapped(self, key: Any, optional: Any) -> None:
        if key in self._dtypes:
            self[key] = _Maybe(optional, self._dtypes[key])
