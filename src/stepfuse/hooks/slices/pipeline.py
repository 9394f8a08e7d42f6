"""Reads what a Dataset does to the rows of `from_tensor_slices`, if each stage is one we know."""

import dataclasses
from typing import Any

import tensorflow as tf

from stepfuse.hooks.tensors import is_numeric
from stepfuse.native import ops
from stepfuse.private import (
    BatchDataset,
    CacheDataset,
    MapDataset,
    ParallelMapDataset,
    PrefetchDataset,
    RepeatDataset,
    ShuffleDataset,
    SkipDataset,
    TakeDataset,
    TensorSliceDataset,
)

_ENDLESS = 1 << 60


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The `rows` of `tensors` are shuffled, and those at `places` in that order are batched.

    After a `repeat`, `rows` counts round and round the rows of `cycle`.
    """

    tensors: list[Any]
    rows: range
    places: range
    cycle: range | None = None
    shuffled: Any = None  # The shuffling stage.
    batch_size: int = 0
    row_maps: tuple[Any, ...] = ()  # Concrete functions of flat tensors.
    batch_maps: tuple[Any, ...] = ()
    cached_maps: int = 0  # How many of those, counting from the first, come before a cache.

    @property
    def row_count(self) -> int:
        return len(self.places)

    @property
    def has_maps(self) -> bool:
        return bool(self.row_maps or self.batch_maps)

    @property
    def can_shuffle(self) -> bool:
        return not (self.shuffled or self.batch_size)


def read(dataset: Any) -> Pipeline | None:
    stages = []
    while type(dataset) in _STAGES:
        stages.append(dataset)
        dataset = dataset._input_dataset
    if type(dataset) is not TensorSliceDataset or not _is_dense(dataset):
        return None
    if not all(is_numeric(tensor) and tensor.device == ops.host() for tensor in dataset._tensors):
        return None
    rows = range(len(dataset._tensors[0]))
    pipeline: Pipeline | None = Pipeline(dataset._tensors, rows, rows)
    for stage in reversed(stages):
        pipeline = pipeline and _STAGES[type(stage)](pipeline, stage)
    return pipeline


def _is_dense(dataset: Any) -> bool:
    return all(type(spec) is tf.TensorSpec for spec in tf.nest.flatten(dataset.element_spec))


def _shuffle(pipeline: Pipeline, stage: Any) -> Pipeline | None:
    return dataclasses.replace(pipeline, shuffled=stage) if pipeline.can_shuffle else None


def _repeat(pipeline: Pipeline, stage: Any) -> Pipeline | None:
    """After a shuffle each round takes new seeds, at a moment that depends on prefetching."""
    if not pipeline.can_shuffle or pipeline.cycle or not pipeline.rows:
        return None
    count = int(stage._count)
    rows = range(_ENDLESS if count < 0 else min(count * len(pipeline.rows), _ENDLESS))
    return dataclasses.replace(pipeline, cycle=pipeline.rows, rows=rows, places=rows)


def _batch(pipeline: Pipeline, stage: Any) -> Pipeline | None:
    if pipeline.batch_size:
        return None
    size, count = int(stage._batch_size), pipeline.row_count
    kept = count - count % size if stage._drop_remainder else count
    return dataclasses.replace(pipeline, batch_size=size, places=pipeline.places[:kept])


def _cut(pipeline: Pipeline, stage: Any) -> Pipeline:
    """A count below zero takes, or skips, everything."""
    count = int(stage._count) * (pipeline.batch_size or 1)
    count = pipeline.row_count if count < 0 else count
    kept = slice(count) if type(stage) is TakeDataset else slice(count, None)
    if pipeline.shuffled:
        return dataclasses.replace(pipeline, places=pipeline.places[kept])
    rows = pipeline.rows[: pipeline.row_count][kept]
    return dataclasses.replace(pipeline, rows=rows, places=range(len(rows)))


def _map(pipeline: Pipeline, stage: Any) -> Pipeline | None:
    if not _is_dense(stage):
        return None
    function = stage._map_func.function
    if pipeline.batch_size:
        return dataclasses.replace(pipeline, batch_maps=(*pipeline.batch_maps, function))
    return dataclasses.replace(pipeline, row_maps=(*pipeline.row_maps, function))


def _cache(pipeline: Pipeline, stage: Any) -> Pipeline | None:
    """It can be left out unless it writes a file, or keeps the first of many orders."""
    if stage._filename.numpy() != b"" or pipeline.shuffled:
        return None
    count = len(pipeline.row_maps) + len(pipeline.batch_maps)
    return dataclasses.replace(pipeline, cached_maps=count)


_STAGES: dict[type, Any] = {
    BatchDataset: _batch,
    CacheDataset: _cache,
    MapDataset: _map,
    ParallelMapDataset: _map,
    PrefetchDataset: lambda pipeline, _: pipeline,
    RepeatDataset: _repeat,
    ShuffleDataset: _shuffle,
    SkipDataset: _cut,
    TakeDataset: _cut,
}
