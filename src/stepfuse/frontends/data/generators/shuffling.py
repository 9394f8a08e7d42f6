"""A `shuffle` of rows that Python makes. TensorFlow shuffles their numbers."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data.generators.python_maps import FailedRow
from stepfuse.frontends.data.iterator import without_tuning

_NUMBERS_PER_FETCH = 1024


class Shuffling:
    """One epoch. Making it takes the epoch's seeds."""

    def __init__(self, stage: tf.data.Dataset) -> None:
        self._shuffle, self._count = stage._stepfuse_shuffle, int(stage.cardinality())
        size = int(private.buffer_size(stage))
        self._size = size if size > 0 else self._count
        self._position = self._shuffle.position()
        self._order = self._numbers()

    def of(self, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """As tf.data does, it begins its input only now, and fills its buffer before each row."""
        buffer: dict[int, Any] = {}
        rows, given = begin(), 0
        while given < self._count:
            if given + len(buffer) == self._count or len(buffer) == self._size:
                yield buffer.pop(next(self._order))
                given += 1
            elif type(row := next(rows)) is FailedRow:
                self._lose_a_row(given)
                yield row
            else:
                buffer[given + len(buffer)] = row

    def _lose_a_row(self, given: int) -> None:
        """The order of one row fewer begins with the same numbers."""
        self._count -= 1
        with self._shuffle.replaying(self._position, goes_on=False):
            self._order = itertools.islice(self._numbers(), given, None)

    def _numbers(self) -> Iterator[int]:
        parts = self._shuffle.numbers(range(self._count)).batch(_NUMBERS_PER_FETCH)
        iterator = private.OwnedIterator(without_tuning(parts))
        return (number for part in iterator for number in private.numpy(part).tolist())
