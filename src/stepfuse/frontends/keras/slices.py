"""Reads a Dataset that only batches the rows of tensors straight from those tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data.slices import reading, sources
from stepfuse.frontends.data.slices.pipeline import Pipeline
from stepfuse.frontends.keras.feeds import ArrayFeed


def array_feed(dataset: tf.data.Dataset) -> ArrayFeed | None:
    """One pass over the dataset, if it is of that kind, and no seed determines its order."""
    if "_stepfuse_rows" not in vars(dataset):
        vars(dataset)["_stepfuse_rows"] = _read(dataset)
    if (found := dataset._stepfuse_rows) is None:
        return None
    pipeline, feed = found
    if pipeline.shuffled and not _shuffles_freely(pipeline.shuffled):
        return None
    return feed.in_orders(_one_order(pipeline))


def _read(dataset: tf.data.Dataset) -> tuple[Pipeline, ArrayFeed] | None:
    pipeline = reading.read(dataset)
    if not (pipeline and pipeline.batch_size and pipeline.row_count and sources.is_plain(pipeline)):
        return None
    if pipeline.cycle or pipeline.epochs:
        return None
    data = tf.nest.pack_sequence_as(dataset.element_spec, pipeline.source.tensors)
    feed = ArrayFeed(data, pipeline.batch_size, iter(()), pipeline.row_count)
    feed.declared_shapes = tuple(
        tuple(spec.shape) for spec in tf.nest.flatten(dataset.element_spec)
    )
    return pipeline, feed


def _shuffles_freely(stage: tf.data.Dataset) -> bool:
    return bool(
        private.reshuffle_each_iteration(stage)
        and not (int(private.seed(stage)) or int(private.seed2(stage)))
        and private.global_seed() is None
        and not private.is_op_determinism_enabled()
    )


def _one_order(pipeline: Pipeline) -> Iterator[Any]:
    rows, positions = pipeline.rows, pipeline.positions
    if pipeline.shuffled:
        numbers = tf.data.Dataset.range(rows.start, rows.stop)
        shuffled = numbers.shuffle(private.buffer_size(pipeline.shuffled)).batch(len(rows))
        order = shuffled.get_single_element().numpy()
    else:
        order = np.arange(rows.start, rows.stop, dtype=np.int64)
    yield order[positions.start : positions.stop]
