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

    def element(self, row: Any, tensors: Sequence[Any]) -> list[Any]:
        """Trace one row, as flat tensors. `tensors` stand for this source's own."""
        raise NotImplementedError

    def is_large(self, row_count: int) -> bool:
        return row_count * self.rows_held >= policy.FEWEST_ROWS


@dataclasses.dataclass(frozen=True)
class Laps:
    """A `repeat` after a shuffle or a batch. Each lap has an order of its own."""

    places: range  # In that order.
    count: int
    end_batches: bool  # Whether each ends with a batch, however short.
    reach: int  # How many rows stock may ask of them.
    ahead: int = 0  # How many elements later stages prefetch.


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The `rows` of `source` are shuffled, and those at `places` in that order are batched.

    After an early `repeat`, `rows` counts round and round the rows of `cycle`. After a later one,
    `places` counts round and round those of `laps`.
    """

    source: Source
    rows: range
    places: range
    cycle: range | None = None
    shuffled: Any = None  # The shuffling stage.
    laps: Laps | None = None
    batch_size: int = 0
    dtypes: Sequence[Any] = ()  # Of what is batched.
    row_maps: tuple[Any, ...] = ()  # Concrete functions of flat tensors.
    batch_maps: tuple[Any, ...] = ()
    cached_maps: int = 0  # How many of all the functions, in order, come before a cache.
    # And how many before a stage that drops, repeats or reorders what they return.
    reordered_maps: int = 0
    cut_maps: int = 0  # Or before one that drops their last results.
    holds_draws: bool = False  # Whether the source has the seeded draws of just one lap.

    @property
    def row_count(self) -> int:
        return len(self.places)

    @property
    def batch_count(self) -> int:
        if not (self.laps and self.laps.end_batches):
            return -(-self.row_count // (self.batch_size or 1))
        laps, rest = divmod(self.row_count, len(self.laps.places))
        return laps * len(self.laps.places[:: self.batch_size]) - (-rest // self.batch_size)

    @property
    def has_short_batch(self) -> bool:
        ends_with_laps = self.laps and self.laps.end_batches
        return bool(ends_with_laps or self.row_count % (self.batch_size or 1))

    def rows_in(self, elements: int) -> int:
        """Of its first so many, were it to go on for ever."""
        if not (self.laps and self.laps.end_batches):
            return elements * (self.batch_size or 1)
        laps, rest = divmod(elements, len(self.laps.places[:: self.batch_size]))
        return laps * len(self.laps.places) + rest * self.batch_size

    @property
    def row_functions(self) -> tuple[Any, ...]:
        return (*self.source.functions, *self.row_maps)

    @property
    def map_count(self) -> int:
        return len(self.row_functions) + len(self.batch_maps)

    @property
    def can_shuffle(self) -> bool:
        return not (self.shuffled or self.batch_size or self.laps)

    def source_row(self, row: Any) -> Any:
        """For one of `rows`, or an array or a tensor of them."""
        return self.cycle.start + row % len(self.cycle) if self.cycle else row

    def element(self, source_row: Any, tensors: Sequence[Any]) -> list[Any]:
        return through(self.row_maps, self.source.element(source_row, tensors))

    def element_at(self, place: Any, tensors: Sequence[Any]) -> list[Any]:
        """For a pipeline with no shuffle and no batch."""
        return self.element(self.source_row(self.rows.start + place), tensors)

    def batch(self, source_rows: Any, tensors: Sequence[Any]) -> list[Any]:
        """With no `batch_size`, there is one row, and it is the element."""
        element = functools.partial(self.element, tensors=tensors)
        if not self.batch_size:
            return element(source_rows[0])
        if self.source.takes_many and not self.row_maps:
            return through(self.batch_maps, element(source_rows))
        stacked = tf.map_fn(element, source_rows, fn_output_signature=self.dtypes)
        return through(self.batch_maps, stacked)


def through(functions: Sequence[Any], tensors: list[Any]) -> list[Any]:
    for function in functions:
        tensors = tf.nest.flatten(private.call_flat(function, tensors, function.captured_inputs))
    return tensors


def whole(source: Source, count: int) -> Pipeline:
    return Pipeline(source, range(count), range(count), reordered_maps=len(source.functions))
