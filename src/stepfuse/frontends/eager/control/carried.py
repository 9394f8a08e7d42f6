"""The values that can cross the edge of a graph's branch or loop: tensors and Python's numbers."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.extents import Extent
from stepfuse.frontends.eager.guards.values import LIMITS, Data
from stepfuse.frontends.eager.interpret.recording import Recording

_NUMBER_TYPES = {bool: tf.bool, int: tf.int64, float: tf.float64}


class Undecided:
    """Takes the place of a value that could not cross. Using it stops the trace."""


def decided(value: Any) -> Any:
    if type(value) is Undecided:
        raise GraphBreak("what kind of value this is depends on a tensor")
    return value


def is_same(one: Any, other: Any) -> bool:
    if type(one) is type(other) and type(one) in (int, float, str):
        return repr(one) == repr(other)
    return one is other


def kind(value: Any) -> Any:
    """Equal for two values that can take each other's place. None if this one cannot cross."""
    if not tf.is_symbolic_tensor(value):
        dtype = number_type(value)
        return dtype and dtype.name
    if value.shape.rank is None:
        return None
    attached = {name: kind(part) for name, part in _attached(value).items()}
    return None if None in attached.values() else (value.dtype, value.shape.as_list(), attached)


def number_type(value: Any) -> Any:
    """The dtype that holds a Python number, or None for any other value."""
    if type(value) is Extent:
        return value.tensor.dtype
    return _NUMBER_TYPES.get(type(value.actual if type(value) is Data else value))


def as_extent(value: Any) -> Extent:
    if type(value) is Extent:
        return value
    return Extent(tf.convert_to_tensor(value, number_type(value)))


def tensors_of(recording: Recording, values: Sequence[Any]) -> list[Any]:
    tensors = []
    for value in values:
        if tf.is_symbolic_tensor(value):
            tensors += [value, recording.identities.number_of(value)]
            tensors += tensors_of(recording, [*_attached(value).values()])
            continue
        tensors.append(number := as_extent(value).tensor)
        if number.dtype.is_integer:  # Python's grow without bound, and then convert otherwise.
            flow.require((-LIMITS[int] < number) & (number < LIMITS[int]))
    return tensors


def like(recording: Recording, value: Any, tensors: Iterator[Any]) -> Any:
    """A value of the same kind, made of the next tensors."""
    if not tf.is_symbolic_tensor(value):
        return Extent(next(tensors))
    recording.identities.note(tensor := next(tensors), next(tensors))
    for name, part in _attached(value).items():
        setattr(tensor, name, like(recording, part, tensors))
    return tensor


def _attached(tensor: tf.Tensor) -> dict[str, Any]:
    parts = {name: getattr(tensor, name, None) for name in private.TENSOR_ATTACHMENTS}
    return {name: part for name, part in parts.items() if part is not None}


def losses(recording: Recording) -> list[list[int]]:
    """What Keras's layers hold from `add_loss`, by identity."""
    return [[id(layer), *map(id, own)] for layer, own in recording.library.added_losses()]


def require_losses(recording: Recording, old: list[list[int]]) -> None:
    if losses(recording) != old:
        raise GraphBreak("a layer's losses change in a loop or a branch")
