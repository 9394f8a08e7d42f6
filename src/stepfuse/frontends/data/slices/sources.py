"""The kinds of rows that a pipeline can start from."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.frontends.data.slices.pipeline import Pipeline, Source

_STAGE_COST = 2.0  # For tf.data to pass one element through one stage, in microseconds.
CALL_COST = 10.0  # For tf.data to call a function.
_WINDOW_COST = 60.0  # For tf.data to make a window's dataset and an iterator over that.


class Slices(Source):
    """`from_tensor_slices`."""

    takes_many = True

    def __init__(self, tensors: Sequence[tf.Tensor]) -> None:
        self.tensors = tensors

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.gather(tensor, row) for tensor in tensors]


class Numbers(Source):
    """`range`."""

    cost = _STAGE_COST
    takes_many = True

    def __init__(self, numbers: range, dtype: Any) -> None:
        self._numbers, self._dtype = numbers, dtype

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.cast(self._numbers.start + row * self._numbers.step, self._dtype)]


class Single(Slices):
    """`from_tensors`."""

    cost, takes_many = _STAGE_COST, False

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(tensors)


class Zipped(Source):
    def __init__(self, members: Sequence[Pipeline]) -> None:
        self._members = members
        self.tensors = [tensor for member in members for tensor in member.source.tensors]
        self.functions = [function for member in members for function in member.row_functions]
        self.cost = sum(member.source.cost + _STAGE_COST for member in members)

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        rest, parts = iter(tensors), []
        for member in self._members:
            parts += member.element_at(row, [*itertools.islice(rest, len(member.source.tensors))])
        return parts


class Windows(Source):
    """`window`, each batched whole. Column `k` of a row is a window of column `columns[k]`."""

    def __init__(self, inner: Pipeline, offsets: range, shift: int, columns: list[int]) -> None:
        self._inner, self._offsets, self._shift, self._columns = inner, offsets, shift, columns
        self.tensors = inner.source.tensors
        self.cost = _WINDOW_COST + _STAGE_COST * len(offsets)

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        offsets = tf.range(0, self._offsets.stop, self._offsets.step, tf.int64)
        windows = self._inner.element_at(row * self._shift + offsets, tensors)
        return [windows[column] for column in self._columns]


class Batches(Source):
    """Batches, as the rows of a later stage. `element` is only for full ones."""

    def __init__(self, inner: Pipeline) -> None:
        self.inner, self.is_uneven = inner, inner.has_short_batch
        self.rows_held = inner.batch_size * inner.source.rows_held
        self.tensors = inner.source.tensors
        self.functions = (*inner.row_functions, *inner.batch_maps)
        self.cost = (inner.source.cost + _STAGE_COST) * inner.batch_size

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        inner, size = self.inner, self.inner.batch_size
        rows = inner.rows.start + row * size + tf.range(size, dtype=tf.int64)
        return inner.batch(inner.source_row(rows), tensors)


class Kept(Source):
    """The rows at `positions`: those that pass a `filter`, or all in a fixed shuffle's order."""

    def __init__(self, inner: Pipeline, positions: Any) -> None:
        self._inner, self.rows_held = inner, inner.source.rows_held
        self.tensors = [positions, *inner.source.tensors]
        self.functions = inner.row_functions
        self.cost = (inner.source.cost + CALL_COST) * inner.row_count / max(len(positions), 1)
        self.takes_many = inner.source.takes_many and not inner.row_maps

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return self._inner.element_at(tf.gather(tensors[0], row), tensors[1:])


class Joined(Source):
    """`concatenate`."""

    def __init__(self, first: Pipeline, second: Pipeline) -> None:
        self._first, self._second = first, second
        self.tensors = [*first.source.tensors, *second.source.tensors]
        self.functions = (*first.row_functions, *second.row_functions)
        self.cost = _STAGE_COST + max(first.source.cost, second.source.cost)

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        count, split = self._first.row_count, len(self._first.source.tensors)
        element = tf.cond(
            row < count,
            lambda: self._first.element_at(row, tensors[:split]),
            lambda: self._second.element_at(row - count, tensors[split:]),
        )
        return tf.nest.flatten(element)


def is_plain(pipeline: Pipeline) -> bool:
    """Whether its elements are rows of tensors, as they are."""
    return type(pipeline.source) is Slices and not (pipeline.row_maps or pipeline.batch_maps)
