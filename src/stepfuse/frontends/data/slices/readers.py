"""The ways from the numbers of rows to the element that a pipeline makes of them."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from stepfuse.backend.rows import Rows
from stepfuse.frontends.data.slices.mapping import Mapping
from stepfuse.frontends.data.slices.pipeline import Pipeline
from stepfuse.frontends.data.slices.sources import Batches, is_plain


class Reader(Protocol):
    def is_profitable(self) -> bool:
        """Counts one more pass."""

    def next_pass(self) -> Callable[[Any], list[Any]]: ...


def reader_for(pipeline: Pipeline) -> Reader:
    if isinstance(pipeline.source, Batches) and not pipeline.batch_size:
        return _WholeBatches(pipeline, pipeline.source.inner)
    return _Gathering(pipeline) if is_plain(pipeline) else Mapping(pipeline)


class _Gathering:
    def __init__(self, pipeline: Pipeline) -> None:
        self._columns = [*map(Rows, pipeline.source.tensors)]
        self._is_batched = bool(pipeline.batch_size)

    def is_profitable(self) -> bool:
        return True

    def next_pass(self) -> Callable[[Any], list[Any]]:
        return self._gather

    def _gather(self, rows: Any) -> list[Any]:
        index = rows if self._is_batched else rows[0]
        return [column.take(index) for column in self._columns]


class _WholeBatches:
    """Each number is that of a batch of `inner`, which may be its short one."""

    def __init__(self, pipeline: Pipeline, inner: Pipeline) -> None:
        self._inner = inner
        mapped = dataclasses.replace(
            inner,
            batch_maps=(*inner.batch_maps, *pipeline.row_maps),
            reordered_maps=pipeline.reordered_maps,
        )
        self._reader = reader_for(mapped)

    def is_profitable(self) -> bool:
        return self._reader.is_profitable()

    def next_pass(self) -> Callable[[Any], list[Any]]:
        read, inner = self._reader.next_pass(), self._inner

        def read_batch(numbers: Any) -> list[Any]:
            first = int(numbers[0]) * inner.batch_size
            positions = np.arange(first, min(first + inner.batch_size, inner.row_count))
            return read(inner.source_row(inner.rows.start + positions))

        return read_batch
