"""Moves values between variables and NumPy with one op, and none of TensorFlow's Python.

Beside a native step, `get_weights` and `set_weights` would otherwise be most of a loop.
"""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import variables
from stepfuse.backend.tensors import snapshot
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.guards import ambient
from stepfuse.settings import settings

_FLOATS = (tf.float32, tf.float64)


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
            for variable in held if private.record.could_possibly_record() else ():
                private.variable_accessed(variable)
            return [value.numpy() for value in values]
    return None


def assigned(variable: tf.Variable, array: Any) -> Any:
    """Assigns an array of floats that has the variable's shape, and returns it as a tensor.

    For anything else it does nothing, and returns None.
    """
    if type(array) is not np.ndarray or array.dtype.kind != "f":
        return None
    if not (_is_plain(variable) and variable.dtype in _FLOATS and variable.shape == array.shape):
        return None
    value = snapshot(array, variable.dtype.as_numpy_dtype)
    variables.assign(variable.handle, value)
    if private.record.could_possibly_record():
        private.variable_accessed(variable)
    return value


def _is_plain(*given: Any) -> bool:
    is_resource = {*map(type, given)} == {private.ResourceVariable}
    return settings.enabled and is_resource and bool(ambient.current())
