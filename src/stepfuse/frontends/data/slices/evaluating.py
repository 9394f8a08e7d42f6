"""Stages whose rows cannot be worked out one by one, but are the same on every pass.

Each is run natively over all its rows, once, and becomes a source.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import adopt
from stepfuse.compat import private
from stepfuse.frontends.data.slices import sources
from stepfuse.frontends.data.slices.mapping import Mapping
from stepfuse.frontends.data.slices.pipeline import Pipeline, whole
from stepfuse.graph import model

MOST_BYTES = 256 << 20  # They are held for as long as the dataset is.
_MOST_WORK = 2e10  # Operations and bytes. The script may want only a look at the first batch.
_ROWS_PER_CALL = 1024


def filtered(pipeline: Pipeline, stage: tf.data.Dataset) -> Pipeline | None:
    return _once(stage, lambda: _kept(pipeline, private.predicate(stage).function))


def with_draws_made(pipeline: Pipeline, shuffle: Any) -> Pipeline:
    """Seeded draws are made in the order before a shuffle, and afresh by every iterator."""
    return _once(shuffle, lambda: _drawn(pipeline, private.input_dataset(shuffle))) or pipeline


def in_fixed_order(pipeline: Pipeline) -> Pipeline:
    """Without its shuffle, if that gives one order for ever."""
    shuffle = vars(pipeline.shuffled).get("_stepfuse_shuffle")
    if not shuffle or shuffle.reshuffles or pipeline.source.is_uneven:
        return pipeline
    if len(pipeline.rows) * tf.int64.size > MOST_BYTES:
        return pipeline
    rows, positions = pipeline.rows, pipeline.positions
    order = shuffle.fixed_order(len(rows))[positions.start : positions.stop]
    inner = dataclasses.replace(pipeline, shuffled=None, positions=range(len(rows)))
    return whole(sources.Kept(inner, adopt(order)), len(order))


def element_bytes(dataset: tf.data.Dataset) -> float:
    """The size of one element, or infinity if tracing did not know it."""
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in specs):
        return math.inf
    return sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)


def _once(stage: tf.data.Dataset, compute: Callable[[], Pipeline | None]) -> Pipeline | None:
    if "_stepfuse_evaluated" not in vars(stage):
        stage._stepfuse_evaluated = compute()
    return stage._stepfuse_evaluated


def _kept(pipeline: Pipeline, predicate: Any) -> Pipeline | None:
    tested = dataclasses.replace(pipeline, row_maps=(*pipeline.row_maps, predicate))
    if not pipeline.can_shuffle or pipeline.cached_maps or _seeds(tested):
        return None
    if pipeline.row_count * tf.int64.size > MOST_BYTES:
        return None
    if (columns := _evaluate(tested, [tf.TensorSpec([], tf.bool)])) is None:
        return None
    positions = np.flatnonzero(columns[0])
    return whole(sources.Kept(pipeline, adopt(positions)), len(positions))


def _drawn(pipeline: Pipeline, dataset: tf.data.Dataset) -> Pipeline | None:
    seeds, specs = _seeds(pipeline), tf.nest.flatten(dataset.element_spec)
    if not seeds or not all(map(any, seeds)) or pipeline.source.is_uneven:
        return None
    if pipeline.row_count * element_bytes(dataset) > MOST_BYTES:
        return None
    if (columns := _evaluate(pipeline, specs)) is None:
        return None
    source = sources.Slices([*map(adopt, columns)])
    return dataclasses.replace(whole(source, pipeline.row_count), holds_draws=True)


def _seeds(pipeline: Pipeline) -> list[tuple[int, int]]:
    graphs = (model.read(function) for function in pipeline.row_functions)
    return [pair for graph in graphs for pair in graph.random_seeds]


def _evaluate(pipeline: Pipeline, specs: list[Any]) -> list[Any] | None:
    """All its rows as arrays, if compiling that pays and none of them fails."""
    count, dtypes = pipeline.row_count, [spec.dtype for spec in specs]
    if not pipeline.source.is_large(count):
        return None
    size = min(count, _ROWS_PER_CALL)
    mapping = Mapping(dataclasses.replace(pipeline, batch_size=size, dtypes=dtypes), any_size=True)
    if not mapping.is_profitable() or mapping.work_per_row * count > _MOST_WORK:
        return None
    read, start = mapping.next_pass(), pipeline.rows.start
    columns = [np.empty((count, *spec.shape), spec.dtype.as_numpy_dtype) for spec in specs]
    for at in range(0, count, size):
        try:
            batch = read(pipeline.source_row(start + np.arange(at, min(at + size, count))))
        except tf.errors.OpError:
            return None
        for column, tensor in zip(columns, batch, strict=True):
            column[at : at + size] = tensor
    return columns
