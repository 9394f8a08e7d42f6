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
    private.variable_accessed(variable)
    return value


def _is_plain(variable: tf.Variable) -> bool:
    is_resource = type(variable) is private.ResourceVariable
    return settings.enabled and is_resource and bool(ambient.current())
