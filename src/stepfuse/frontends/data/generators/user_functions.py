"""Calls the user's function behind a `py_function` or a `numpy_function`, with little around it."""

from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import snapshot
from stepfuse.compat import private
from stepfuse.graph.dtypes import NUMBERS, STRING
from stepfuse.graph.model import Node

PYTHON_OPS = ("EagerPyFunc", "PyFunc")


class UserFunction:
    """Values come and go as tensors or as arrays, whichever takes no conversion."""

    def __init__(self, node: Node) -> None:
        registered = private.py_functions.get(node.definition.attr["token"].s.decode())
        self.takes_tensors, self.dtypes = node.op == "EagerPyFunc", [*map(tf.as_dtype, node.dtypes)]
        self._function = private.func(registered) if self.takes_tensors else registered
        self._prepare = snapshot if self.takes_tensors else _array
        self._convert = _as_py_function if self.takes_tensors else _as_numpy_function
        self._kinds = [(it, it.as_datatype_enum, np.dtype(it.as_numpy_dtype)) for it in self.dtypes]

    @staticmethod
    def suits(node: Node) -> bool:
        are_plain = all(value.dtype in NUMBERS or value.dtype == STRING for value in node.inputs)
        return are_plain and bool(node.dtypes) and NUMBERS.issuperset(node.dtypes)

    def __call__(self, values: Any) -> Any:
        return self._function(*map(self._prepare, values))

    def converted(self, result: Any) -> list[Any] | None:
        """None if it is for TensorFlow to say what comes of such a result."""
        results = result if isinstance(result, tuple | list) else [result]
        try:
            return [self._convert(it, *kind) for it, kind in zip(results, self._kinds, strict=True)]
        except Exception:
            return None


def _array(value: Any) -> Any:
    """What `numpy_function` gives the user's: an array, or the one item of a scalar."""
    array = np.array(value) if type(value) is np.ndarray else value.numpy()
    return array[()] if type(array) is np.ndarray and not array.ndim else array


def _as_py_function(value: Any, dtype: tf.DType, number: int, numpy_dtype: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == numpy_dtype:
        return value.copy()
    if type(value) is private.EagerTensor and private.datatype_enum(value) == number:
        return value
    if isinstance(value, tf.Variable):
        raise TypeError
    return tf.convert_to_tensor(value, dtype)


def _as_numpy_function(value: Any, _dtype: tf.DType, _number: int, numpy_dtype: Any) -> Any:
    if (array := np.array(value)).dtype != numpy_dtype:
        raise TypeError
    return array
