"""Moves values between variables and NumPy with one op, and none of TensorFlow's Python.

Beside a native step, `get_weights` and `set_weights` would otherwise be most of a loop.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import variables
from stepfuse.backend.tensors import snapshot
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.guards import ambient
from stepfuse.settings import settings

_FLOATS = {tf.float32: np.float32, tf.float64: np.float64}


def reading_directly(stock: Method) -> Method:
    def numpy(variable: tf.Variable) -> Any:
        if _is_plain(variable):
            with contextlib.suppress(Exception):  # TensorFlow has its own words for it.
                value = variables.read(variable.handle, variable.dtype.as_datatype_enum)
                private.variable_accessed(variable)
                return value.numpy()
        return stock(variable)

    return numpy


def arrays_of(held: list[Any]) -> list[Any] | None:
    """The values of all these variables, read by one op. None unless they are plain ones."""
    if held and _is_plain(*held):
        with contextlib.suppress(Exception):
            values = variables.values_of([variable.handle for variable in held])
            _note_access(held)
            return [value.numpy() for value in values]
    return None


def assigned(held: list[Any], arrays: Sequence[Any]) -> list[Any] | None:
    """Assigns arrays of floats that have their variables' shapes, and returns them as tensors.

    If any is something else it does nothing, and returns None.
    """
    if not (len(held) == len(arrays) and _is_plain(*held) and all(map(_fits, held, arrays))):
        return None
    values = [snapshot(array, _FLOATS[it.dtype]) for it, array in zip(held, arrays, strict=True)]
    for variable, value in zip(held, values, strict=True):
        variables.assign(variable.handle, value)
    _note_access(held)
    return values


def _fits(variable: tf.Variable, array: Any) -> bool:
    is_floats = type(array) is np.ndarray and array.dtype.kind == "f" and variable.dtype in _FLOATS
    return is_floats and private.dims(variable.shape) == array.shape


def _note_access(held: list[Any]) -> None:
    for variable in held if private.record.could_possibly_record() else ():
        private.variable_accessed(variable)


def _is_plain(*given: Any) -> bool:
    is_resource = {*map(type, given)} == {private.ResourceVariable}
    return settings.enabled and is_resource and bool(ambient.current())
