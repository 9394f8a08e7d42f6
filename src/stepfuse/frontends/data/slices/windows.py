"""Reads `window(...).flat_map(lambda window: window.batch(size))`, and its forms with `zip`."""

from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data.slices import sources
from stepfuse.frontends.data.slices.pipeline import Pipeline, whole


class _Other(Exception):
    """The function does more than batch whole windows."""


def read(inner: Pipeline, window: Any, function: Any) -> Pipeline | None:
    if inner.row_maps or not inner.can_shuffle or not inner.source.takes_many:
        return None
    size, shift, stride = (
        int(get(window)) for get in (private.size, private.shift, private.stride)
    )
    are_full = bool(private.drop_remainder(window))
    try:
        columns = _columns(function.outputs[0], function, size, are_full)
    except _Other:
        return None
    offsets = range(0, size * stride, stride)
    count = len(range(0, inner.row_count - offsets[-1], shift))
    is_pure = not function.graph.control_outputs
    return whole(sources.Windows(inner, offsets, shift, columns), count) if is_pure else None


def _columns(dataset: tf.data.Dataset, function: Any, size: int, are_full: bool) -> list[int]:
    """Which of the function's arguments this dataset holds, as a single batch."""
    operation = dataset.op
    if operation.type in ("Identity", "ZipDataset"):
        return [at for one in operation.inputs for at in _columns(one, function, size, are_full)]
    if operation.type != "BatchDatasetV2":
        raise _Other
    batch_size, drops = map(tf.get_static_value, operation.inputs[1:])
    if batch_size is None or drops is None:
        raise _Other
    if not (batch_size == size if drops else are_full and batch_size >= size):
        raise _Other
    return _arguments(operation.inputs[0], function)


def _arguments(dataset: tf.data.Dataset, function: Any) -> list[int]:
    if dataset.op.type == "ZipDataset":
        return [at for one in dataset.op.inputs for at in _arguments(one, function)]
    own = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    if not (indices := [at for at, argument in enumerate(own) if argument is dataset]):
        raise _Other
    return indices
