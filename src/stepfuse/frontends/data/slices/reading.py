"""Reads a Dataset as a Pipeline, if each of its stages is one that we know."""

from typing import Any

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Tensor, is_plain
from stepfuse.compat import private
from stepfuse.frontends.data.iterator import is_dense
from stepfuse.frontends.data.slices import sources, stages, windows
from stepfuse.frontends.data.slices.pipeline import Pipeline, whole


def read(dataset: tf.data.Dataset) -> Pipeline | None:
    later = []
    while type(dataset) in stages.STAGES:
        later.append(dataset)
        dataset = private.input_dataset(dataset)
    if type(dataset) not in _SOURCES or not is_dense(dataset):
        return None
    pipeline: Pipeline | None = _SOURCES[type(dataset)](dataset)
    for stage in reversed(later):
        pipeline = pipeline and stages.STAGES[type(stage)](pipeline, stage)
    return pipeline


def _slices(dataset: tf.data.Dataset) -> Pipeline | None:
    tensors = private.tensors(dataset)
    return whole(sources.Slices(tensors), len(tensors[0])) if _are_ours(tensors) else None


def _single(dataset: tf.data.Dataset) -> Pipeline | None:
    tensors = private.tensors(dataset)
    return whole(sources.Single(tensors), 1) if _are_ours(tensors) else None


def _are_ours(tensors: list[Tensor]) -> bool:
    """TensorFlow keeps a copy on the host of a tensor that a dataset has taken from the GPU."""
    here = ops.host(), ops.gpu()
    return all(is_plain(tensor) and tensor.device in here for tensor in tensors)


def _range(dataset: tf.data.Dataset) -> Pipeline:
    bounds = private.start(dataset), private.stop(dataset), private.step(dataset)
    numbers = range(*map(int, bounds))[: stages.ENDLESS]
    return whole(sources.Numbers(numbers, private.output_type(dataset)), len(numbers))


def _zip(dataset: tf.data.Dataset) -> Pipeline | None:
    if not (members := _members(dataset)):
        return None
    source = sources.Zipped(members)
    count = min(member.row_count for member in members)
    if all(sources.is_plain(one) and not (one.rows.start or one.cycle) for one in members):
        return whole(sources.Slices(source.tensors), count)
    return whole(source, count)


def _concatenation(dataset: tf.data.Dataset) -> Pipeline | None:
    members = _members(dataset)
    count = sum(member.row_count for member in members)
    return whole(sources.Joined(*members), count) if 0 < count <= stages.ENDLESS else None


def _members(dataset: tf.data.Dataset) -> list[Pipeline]:
    """Its inputs, if the rows of each can be worked out from their numbers."""
    inputs = private.input_datasets(dataset)
    members = [stages.as_rows(member) for member in map(read, inputs) if member]
    are_fixed = all(
        one.can_shuffle and not (one.cached_maps or one.source.is_uneven) for one in members
    )
    return members if are_fixed and len(members) == len(inputs) else []


def _flat_map(dataset: tf.data.Dataset) -> Pipeline | None:
    window = private.input_dataset(dataset)
    inner = read(private.input_dataset(window)) if type(window) is private.WindowDataset else None
    return inner and windows.read(inner, window, private.map_func(dataset).function)


_SOURCES: dict[type, Any] = {
    private.ConcatenateDataset: _concatenation,
    private.FlatMapDataset: _flat_map,
    private.RangeDataset: _range,
    private.TensorDataset: _single,
    private.TensorSliceDataset: _slices,
    private.ZipDataset: _zip,
}
