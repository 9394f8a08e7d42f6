"""Turns arrays into eager tensors, without the cost of `tf.convert_to_tensor`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from stepfuse.compat import private

Tensor: TypeAlias = tf.Tensor
Tensors = Sequence[Tensor]
Call = Callable[[Tensors], list[Tensor]]  # From a function's flat inputs to its flat outputs.


def is_numeric(value: Any) -> bool:
    if type(value) is private.EagerTensor:
        return np.dtype(value.dtype.as_numpy_dtype).kind in "biuf"
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def is_plain(value: Any) -> bool:
    """Whether it holds numbers, or is a tensor of strings."""
    return is_numeric(value) or (type(value) is private.EagerTensor and value.dtype == tf.string)


def adopt(array: Any, device: str | None = None) -> Tensor:
    """A host tensor that may share the memory of `array`, which nobody else may write to."""
    return private.EagerTensor(np.asarray(array), device)  # TensorFlow 2.19 crashes on a scalar.


def snapshot(value: Any, dtype: Any = None) -> Tensor:
    """A tensor that no later write to `value` changes, cast to NumPy's `dtype` if one is given."""
    if type(value) is not private.EagerTensor:
        return private.EagerTensor(np.array(value, dtype, order="C"), None)
    return value if dtype is None or value.dtype == dtype else tf.cast(value, dtype)
