"""The stages that may follow `from_generator` or a `map` that calls Python, done in Python."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import adopt
from stepfuse.compat import private
from stepfuse.frontends.data.generators import python_maps
from stepfuse.frontends.data.generators.python_maps import FailedRow, PythonMaps
from stepfuse.frontends.data.generators.shuffling import Shuffling
from stepfuse.graph.dtypes import NUMBERS

# Gives an element as flat tensors, or None at the end, or raises TensorFlow's error.
Element = Callable[[], list[Any] | None]


@dataclass(frozen=True)
class Generated:
    """A generator's rows, repeated, batched and repeated again. Epochs below zero are endless."""

    rows: Callable[[], Iterable[Any]]
    row_spec: Any
    row_epochs: int = 1
    batch_size: int = 0
    drops_remainder: bool = False
    batch_epochs: int = 1
    ahead: int = 0  # How many elements tf.data would prefetch, before any tuning.
    maps: PythonMaps | None = None  # If they make the rows,
    shuffle: Any = None  # and the stage that shuffles those.

    def begun(self) -> "Generated":
        """For one iterator. The last shuffle takes its first seeds now, as on stock."""
        if (maps := self.maps) is None:
            return self

        def begin_epoch() -> Iterator[Any]:
            if self.shuffle is None:
                return maps.rows(iter(maps.source))
            return Shuffling(self.shuffle).of(lambda: maps.rows(iter(maps.source)))

        first = [begin_epoch()]
        return replace(self, rows=lambda: first.pop() if first else begin_epoch())

    def elements(self) -> Iterator[Element]:
        return _repeated(self._epoch, self.batch_epochs)

    def _epoch(self) -> Iterator[Element]:
        source, size = _repeated(self.rows, self.row_epochs), self.batch_size or 1
        while True:
            rows: list[Any] = []
            columns: list[list[Any]] = [[] for _ in self._specs]
            error, failed = None, None
            try:
                for row in itertools.islice(source, size):
                    if type(row) is FailedRow:
                        failed = failed or row
                        if (
                            self.row_epochs == 1 and self.shuffle is None
                        ):  # The map is fused with the batch.
                            continue
                        break
                    rows.append(row)
                    self._append(row, columns)
            except BaseException as raised:
                error = raised
            if failed:
                yield failed.throw
                continue
            if not (rows or error):
                return
            is_dropped = self.drops_remainder and len(rows) < size
            if error or not self._fit(columns, is_dropped):
                yield functools.partial(self._on_tensorflow, rows, error)
            elif not is_dropped:
                yield [adopt(np.array(one) if self.batch_size else one[0]) for one in columns].copy

    @functools.cached_property
    def _specs(self) -> list[Any]:
        return private.data_nest.flatten(self.row_spec)

    @functools.cached_property
    def _dtypes(self) -> list[Any]:
        return [spec.dtype.as_numpy_dtype for spec in self._specs]

    @functools.cached_property
    def _is_flat(self) -> bool:
        return type(self.row_spec) is tuple and list(self.row_spec) == self._specs

    def _append(self, row: Any, columns: list[list[Any]]) -> None:
        """Copies, since the generator may fill the same arrays again."""
        if not (self._is_flat and type(row) is tuple):
            row = private.data_nest.flatten_up_to(self.row_spec, row)
        for column, value, dtype in zip(columns, row, self._dtypes, strict=True):
            column.append(np.asarray(value, dtype).copy())

    def _fit(self, columns: list[list[Any]], may_be_uneven: bool) -> bool:
        for column, spec in zip(columns, self._specs, strict=True):
            shapes = {array.shape for array in column}
            is_even = may_be_uneven or len(shapes) == 1
            if not (is_even and all(map(spec.shape.is_compatible_with, shapes))):
                return False
        return True

    def _on_tensorflow(self, rows: list[Any], error: BaseException | None) -> list[Any] | None:
        """It meets the same rows and the same exception, and raises its own error."""

        def replay() -> Iterator[Any]:
            yield from rows
            if error:
                raise error

        dataset = tf.data.Dataset.from_generator(replay, output_signature=self.row_spec)
        dataset = dataset.batch(self.batch_size) if self.batch_size else dataset
        iterator = private.OwnedIterator(dataset)  # `iter` would give one of ours.
        return next(map(tf.nest.flatten, iterator), None)


def _repeated(epoch: Callable[[], Iterable[Any]], count: int) -> Iterator[Any]:
    """As in tf.data, an endless repeat of nothing ends."""
    for _ in range(count) if count >= 0 else itertools.count():
        is_empty = True
        for item in epoch():
            is_empty = False
            yield item
        if is_empty and count < 0:
            return


def read(dataset: tf.data.Dataset) -> Generated | None:
    """If Python makes its rows of dense numbers, and then only stages that we know."""
    generated = _read(dataset)
    if generated is None or type(dataset) is private.PrefetchDataset:
        return generated
    return replace(generated, ahead=generated.ahead + 1)  # TensorFlow adds a prefetch.


def _read(dataset: tf.data.Dataset) -> Generated | None:
    kind = type(dataset)
    if kind not in (private.BatchDataset, private.PrefetchDataset, private.RepeatDataset):
        return _source(dataset)
    if (inner := _read(private.input_dataset(dataset))) is None:
        return None
    if kind is private.PrefetchDataset:
        size = int(private.buffer_size(dataset))
        return replace(inner, ahead=inner.ahead + (1 if size == tf.data.AUTOTUNE else size))
    if kind is private.BatchDataset:
        size, drops = int(private.batch_size(dataset)), bool(private.drop_remainder(dataset))
        batched = replace(inner, batch_size=size, drops_remainder=drops)
        return None if inner.batch_size or inner.ahead else batched
    epochs = "batch_epochs" if inner.batch_size else "row_epochs"
    counts: dict[str, Any] = {epochs: int(private.count(dataset))}
    if inner.maps and counts[epochs] >= 0:  # tf.data begins one epoch more, which takes seeds.
        return None
    return replace(inner, **counts) if getattr(inner, epochs) == 1 else None


def can_shuffle(rows: tf.data.Dataset) -> bool:
    return python_maps.of(rows) is not None and int(rows.cardinality()) >= 0


def _source(dataset: tf.data.Dataset) -> Generated | None:
    specs = private.data_nest.flatten(dataset.element_spec)
    if not all(type(it) is tf.TensorSpec and it.dtype.as_datatype_enum in NUMBERS for it in specs):
        return None
    if maps := python_maps.of(dataset):
        return Generated(tuple, tuple(specs), maps=maps)
    if hasattr(dataset, "_stepfuse_shuffle") and can_shuffle(
        rows := private.input_dataset(dataset)
    ):
        return Generated(tuple, tuple(specs), maps=python_maps.of(rows), shuffle=dataset)
    if not hasattr(dataset, "_stepfuse_generator"):
        return None
    generator, arguments = dataset._stepfuse_generator
    return Generated(lambda: generator(*(each.numpy() for each in arguments)), dataset.element_spec)
