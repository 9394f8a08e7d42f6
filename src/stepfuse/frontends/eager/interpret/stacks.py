"""Sums a long list of tensors, such as an episode's losses, in one program for every length."""

from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.guards.values import Outside
from stepfuse.frontends.eager.interpret.recording import Recording

_LEAST_LENGTH = 16


def is_long(recording: Recording, value: Any) -> bool:
    """A tape of the trace's own could not tell that the items are parts of the stack."""
    if type(value) is not Outside or private.record.could_possibly_record():
        return False
    return recording.graph.is_eager and _kind(value.actual) is not None


def summed(recording: Recording, items: Outside) -> tf.Tensor:
    guards, source = recording.guards, recording.expression(items)
    dtype, shape = kind = _kind(items.actual)
    guards.require(f"{guards.constant(_kind)}({source}) == {guards.constant(kind)}")
    stack = guards.let(f"{guards.constant(tf.stack)}({source})")
    if stack not in recording.inputs:
        recording.inputs[stack] = recording.graph.placeholder(dtype, (None, *shape))
    recording.graph.spared_ops += len(items.actual)
    return tf.reduce_sum(recording.inputs[stack], 0)


def _kind(items: Any) -> Any:
    """The dtype and shape that they all have. In 16 bits, each partial sum's rounding shows."""
    if type(items) is not list or len(items) < _LEAST_LENGTH:
        return None
    if set(map(type, items)) != {private.EagerTensor}:
        return None
    dtypes, shapes = map(private.datatype_enum, items), map(private.shape_tuple, items)
    first, *others = set(zip(dtypes, shapes, strict=True))
    return first if not others and first[0] in (tf.float32, tf.float64) else None
