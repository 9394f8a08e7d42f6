"""What the passes over one dataset share: whether they pay, their rows, and each batch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data.iterator import DirectIterator, NeedsTensorFlow, without_tuning
from stepfuse.frontends.data.slices.passes import Pass
from stepfuse.frontends.data.slices.pipeline import Pipeline
from stepfuse.frontends.data.slices.readers import reader_for
from stepfuse.frontends.data.slices.sources import is_plain
from stepfuse.jit import policy

_ROWS_PER_FETCH = 1024  # Of shuffled numbers. A look at the first batch should not shuffle all.


class Plan:
    def __init__(self, pipeline: Pipeline) -> None:
        self.element_count, self.has_epochs = pipeline.batch_count, bool(pipeline.epochs)
        self._shuffle = pipeline.shuffled and pipeline.shuffled._stepfuse_shuffle
        self._pipeline, size = pipeline, pipeline.batch_size or 1
        self._reader = reader_for(pipeline)
        self._part_size = size * max(_ROWS_PER_FETCH // size, 1)
        self._rows_passed = 0

    def is_profitable(self) -> bool:
        """Counts one more pass."""
        self._rows_passed += self._pipeline.row_count * self._pipeline.source.rows_held
        is_hot = policy.is_profitable(self._rows_passed, policy.ROWS_TO_SHARE_A_SHUFFLE)
        is_mapped = not is_plain(self._pipeline)
        return self._reader.is_profitable() and (is_mapped or is_hot or not self._shuffle)

    def iterator(self, dataset: tf.data.Dataset) -> DirectIterator:
        """A shuffle takes its seeds now, as on stock."""
        read = self._reader.next_pass()
        rows = Pass(self._pipeline, self._shuffle, self._parts)
        return DirectIterator(dataset, _Reading(rows, read))

    def _parts(self) -> Iterator[Any]:
        if self._shuffle:
            return (private.numpy(part) for part in private.OwnedIterator(self._shuffled_numbers))
        epochs, step = self._pipeline.epochs, self._part_size
        rows = self._pipeline.rows[: len(epochs.positions if epochs else self._pipeline.positions)]
        firsts = (at for _ in range(epochs.count if epochs else 1) for at in rows[::step])
        return (np.arange(at, min(at + step, rows.stop)) for at in firsts)

    @functools.cached_property
    def _shuffled_numbers(self) -> Any:
        pipeline, epochs = self._pipeline, self._pipeline.epochs
        numbers, positions = self._shuffle.numbers(pipeline.rows), (epochs or pipeline).positions
        parts = numbers.skip(positions.start).take(len(positions)).batch(self._part_size)
        return without_tuning(parts.repeat(epochs.count) if epochs else parts)


class _Reading:
    """`read` turns the numbers of rows into their batch."""

    def __init__(self, rows: Pass, read: Callable[[Any], list[Any]]) -> None:
        self._pass, self._read, self._fetches = rows, read, 0

    def take(self) -> list[Any] | None:
        try:
            rows = next(self._pass.batches, None)
            batch = None if rows is None else self._read(rows)
        except tf.errors.OpError:
            raise NeedsTensorFlow from None  # It is to raise its own error.
        self._fetches += 1
        return batch

    def pause(self) -> None:
        """Its passes take their seeds as early as they need to."""

    def hand_over(self, dataset: tf.data.Dataset, start: Callable[[Any, int], None]) -> None:
        with self._pass.replaying():
            start(dataset, self._fetches)
