"""A Dataset whose every element can be worked out from its number."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.jit import policy


class Source:
    """Where a pipeline's rows come from."""

    tensors: Sequence[Any] = ()
    functions: Sequence[Any] = ()  # Those of the maps inside it.
    cost = 0.0  # What tf.data spends on a row besides those, in microseconds.
    rows_held = 1  # How many rows of tensors each of its own stands for.
    is_uneven = False  # Whether its last row is a short batch.
    takes_many = False  # Whether `element` takes any tensor of rows at once.

    def element(self, row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Trace one row, as flat tensors. `tensors` stand for this source's own."""
        raise NotImplementedError

    def is_large(self, row_count: int) -> bool:
        return row_count * self.rows_held >= policy.FEWEST_ROWS


@dataclasses.dataclass(frozen=True)
class Epochs:
    """A `repeat` after a shuffle or a batch. Each epoch has an order of its own."""

    positions: range  # The part of each epoch's order that is used.
    count: int
    end_batches: bool  # Whether each epoch ends with a batch of its own, however short.
    reach: int  # How many rows tf.data may read over all the epochs.
    ahead: int = 0  # How many elements later stages prefetch.


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The `rows` of `source` are shuffled, and those at `positions` in that order are batched.

    After an early `repeat`, `rows` counts round and round the rows of `cycle`. After a later one,
    `positions` counts round and round those of `epochs`.
    """

    source: Source
    rows: range
    positions: range
    cycle: range | None = None
    shuffled: Any = None  # The shuffling stage.
    epochs: Epochs | None = None
    batch_size: int = 0
    dtypes: Sequence[Any] = ()  # Of a row's tensors, as they enter the batch.
    row_maps: tuple[Any, ...] = ()  # Concrete functions of flat tensors.
    batch_maps: tuple[Any, ...] = ()
    cached_maps: int = 0  # How many of all the functions, in order, come before a cache.
    # And how many before a stage that drops, repeats or reorders what they return.
    reordered_maps: int = 0
    cut_maps: int = 0  # Or before one that drops their last results.
    holds_draws: bool = False  # Whether the source has the seeded draws of just one epoch.

    @property
    def row_count(self) -> int:
        return len(self.positions)

    @property
    def batch_count(self) -> int:
        if not (self.epochs and self.epochs.end_batches):
            return -(-self.row_count // (self.batch_size or 1))
        epochs, rest = divmod(self.row_count, len(self.epochs.positions))
        return epochs * len(self.epochs.positions[:: self.batch_size]) - (-rest // self.batch_size)

    @property
    def has_short_batch(self) -> bool:
        ends_with_epochs = self.epochs and self.epochs.end_batches
        return bool(ends_with_epochs or self.row_count % (self.batch_size or 1))

    def rows_in(self, elements: int) -> int:
        """Of its first so many, were it to go on for ever."""
        if not (self.epochs and self.epochs.end_batches):
            return elements * (self.batch_size or 1)
        epochs, rest = divmod(elements, len(self.epochs.positions[:: self.batch_size]))
        return epochs * len(self.epochs.positions) + rest * self.batch_size

    @property
    def row_functions(self) -> tuple[Any, ...]:
        return (*self.source.functions, *self.row_maps)

    @property
    def map_count(self) -> int:
        return len(self.row_functions) + len(self.batch_maps)

    @property
    def can_shuffle(self) -> bool:
        return not (self.shuffled or self.batch_size or self.epochs)

    def source_row(self, row: Any) -> Any:
        """For one of `rows`, or an array or a tensor of them."""
        return self.cycle.start + row % len(self.cycle) if self.cycle else row

    def element(self, source_row: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return through(self.row_maps, self.source.element(source_row, tensors))

    def element_at(self, position: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """For a pipeline with no shuffle and no batch."""
        return self.element(self.source_row(self.rows.start + position), tensors)

    def batch(self, source_rows: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """With no `batch_size`, there is one row, and it is the element."""
        element = functools.partial(self.element, tensors=tensors)
        if not self.batch_size:
            return element(source_rows[0])
        if self.source.takes_many and not self.row_maps:
            return through(self.batch_maps, element(source_rows))
        stacked = tf.map_fn(element, source_rows, fn_output_signature=self.dtypes)
        return through(self.batch_maps, stacked)


def through(functions: Sequence[Any], tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    for function in functions:
        tensors = tf.nest.flatten(private.call_flat(function, tensors, function.captured_inputs))
    return tensors


def whole(source: Source, count: int) -> Pipeline:
    return Pipeline(source, range(count), range(count), reordered_maps=len(source.functions))
