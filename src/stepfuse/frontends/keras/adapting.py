"""`adapt` of preprocessing layers, without a string of eager ops for each batch.

Counts of tokens add up exactly, so a lookup counts many batches at once. `Normalization` keeps its
batches, since for a constant column the rounding of its mean decides its output.
"""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.guards.values import is_library_class
from stepfuse.settings import settings

_MOST_BATCHES, _MOST_ELEMENTS = 1024, 1 << 14  # That wait to be counted. An element may be a text.
_ROWS_IN_KERAS_2 = 4096


@dataclass
class _Waiting:
    """Batches that are alike but for their lengths."""

    update: Method
    layer: Any
    form: tuple[Any, ...]
    batches: list[Any] = field(default_factory=list)
    size: int = 0

    def count(self) -> None:
        batches, self.batches, self.size = self.batches, [], 0
        if batches:
            with _holding(None):
                is_scalar = not batches[0].shape.rank
                self.update(self.layer, tf.stack(batches) if is_scalar else tf.concat(batches, 0))


# By layer, while this thread is in `adapt`.
_waiting = contextvars.ContextVar[dict[int, _Waiting] | None]("waiting", default=None)


@contextlib.contextmanager
def _holding(waiting: dict[int, _Waiting] | None) -> Iterator[None]:
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)


def _count_all() -> None:
    for waiting in list((_waiting.get() or {}).values()):
        waiting.count()


def in_large_batches(adapt: Method) -> Method:
    def adapt_in_large_batches(*args: Any, **kwargs: Any) -> Any:
        with _holding({} if settings.enabled else None):
            try:
                return adapt(*args, **kwargs)
            finally:
                _count_all()  # After an error too, what came before it has been counted.

    return adapt_in_large_batches


def finalizing(finalize: Method) -> Method:
    def finalize_state(layer: Any) -> Any:
        _count_all()
        return finalize(layer)

    return finalize_state


def waiting_for_more(update: Method) -> Method:
    def update_state(layer: Any, data: Any) -> Any:
        if (every := _waiting.get()) is None or type(data) is not private.EagerTensor:
            return update(layer, data)
        shape = private.shape_tuple(data)
        form = private.datatype_enum(data), len(shape), shape[1:]
        if (waiting := every.get(id(layer))) and waiting.form == form:
            waiting.batches.append(data)
            waiting.size += private.num_elements(data)
            if waiting.size >= _MOST_ELEMENTS or len(waiting.batches) >= _MOST_BATCHES:
                waiting.count()
            return None
        if waiting := every.pop(id(layer), None):
            waiting.count()
        update(layer, data)  # The first of its form raises whatever the others would.
        if _counts_alike(layer, len(shape)):
            every[id(layer)] = _Waiting(update, layer, form)
        return None

    return update_state


def _counts_alike(layer: Any, rank: int) -> bool:
    """Whether it counts the same however batches of this rank are cut."""
    if not is_library_class(type(layer)):
        return False
    config = vars(layer)
    standardize, split, ngrams, mode = map(config.get, private.TEXT_OPTIONS)
    if callable(standardize) or callable(
        split
    ):  # These may look at a whole batch, or have effects.
        return False
    has_documents = ngrams or "tf_idf" in (mode, config.get("output_mode"))
    return not has_documents or bool(split and rank)  # Then each text is a document.


def rebatching(adapt: Method) -> Method:
    """Keras 2 reads the batches in a graph."""

    def adapt_rebatched(layer: Any, data: Any, batch_size: Any = None, steps: Any = None) -> Any:
        if not settings.enabled or steps is not None:
            return adapt(layer, data, batch_size, steps)
        if isinstance(data, tf.data.Dataset) and type(spec := data.element_spec) is tf.TensorSpec:
            is_alike = spec.shape.rank and spec.shape[1:].is_fully_defined()
            if is_alike and _counts_alike(layer, spec.shape.rank):
                data = data.rebatch(_rows(spec.shape[1:].num_elements()))
        is_array = isinstance(data, (np.ndarray, tf.Tensor)) and len(data.shape) > 0
        if is_array and batch_size is None and _counts_alike(layer, len(data.shape)):
            batch_size = _rows(int(np.prod(data.shape[1:])))
        return adapt(layer, data, batch_size, steps)

    return adapt_rebatched


def _rows(row_size: int) -> int:
    return max(_ROWS_IN_KERAS_2 // max(row_size, 1), 32)


class _OpsOnArrays:
    """Stands in for `keras.ops`. Its moments are arrays, which NumPy blends as TensorFlow would."""

    def __init__(self, ops: Any) -> None:
        self.ops = ops
        self._axes: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ops, name)

    def mean(self, x: Any, axis: Any) -> Any:
        if not _is_float32(x):
            return self.ops.mean(x, axis=axis)
        return self._mean(x, axis)

    def var(self, x: Any, axis: Any) -> Any:
        if not _is_float32(x):
            return self.ops.var(x, axis=axis)
        differences = private.numpy(x) - self._mean(x, axis, keeps_axes=True)
        return self._mean(differences * differences, axis)

    def zeros(self, shape: Any) -> Any:
        return self.ops.zeros(shape).numpy()

    def _mean(self, x: Any, axis: Any, keeps_axes: bool = False) -> Any:
        """TensorFlow's own kernel, for the order of its sums."""
        if (key := tuple(axis)) not in self._axes:
            self._axes[key] = tf.constant(key, tf.int32)
        return private.numpy(private.gen_math_ops.mean(x, self._axes[key], keeps_axes))


def _is_float32(value: Any) -> bool:
    return type(value) is private.EagerTensor and value.dtype is tf.float32


def with_arrays(adapt: Method) -> Method:
    """For `Normalization`."""
    namespace = vars(sys.modules[adapt.__module__])
    ops = namespace["ops"]

    def adapt_with_arrays(layer: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = isinstance(data, tf.data.Dataset) and layer.compute_dtype == "float32"
        if not (settings.enabled and is_plain and layer.axis):  # NumPy 1 would widen a scalar.
            return adapt(layer, data, *args, **kwargs)
        namespace["ops"] = _OpsOnArrays(ops)
        try:
            with np.errstate(all="ignore"):
                return adapt(layer, data, *args, **kwargs)
        finally:
            namespace["ops"] = ops

    return adapt_with_arrays
