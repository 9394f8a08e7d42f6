"""Reads a Dataset that only batches the rows of tensors straight from those tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.hooks.keras.feeds import ArrayFeed
from stepfuse.hooks.keras.tensors import is_numeric
from stepfuse.native import ops
from stepfuse.private import (
    BatchDataset,
    CacheDataset,
    PrefetchDataset,
    ShuffleDataset,
    TensorSliceDataset,
    context,
    is_op_determinism_enabled,
)


def array_feed(dataset: Any) -> ArrayFeed | None:
    """One pass over the dataset, if it is of that kind."""
    stages = _stages(dataset)
    # Only just before the batch: a cache after a shuffle keeps its first order.
    is_shuffled = type(stages[0]) is BatchDataset and _shuffles_freely(stages[1])
    buffer_size = stages.pop(1)._buffer_size if is_shuffled else None
    stages = [stage for stage in stages if not _caches_in_memory(stage)]
    if list(map(type, stages)) != [BatchDataset, TensorSliceDataset]:
        return None
    batches, rows = stages
    if not all(map(_is_on_host, rows._tensors)):
        return None
    count, batch_size = len(rows._tensors[0]), int(batches._batch_size)
    used = count - count % batch_size if batches._drop_remainder else count
    if not used:
        return None
    data = tf.nest.pack_sequence_as(rows.element_spec, rows._tensors)
    feed = ArrayFeed(data, batch_size, _one_order(count, used, buffer_size))
    feed.declared_shapes = tuple(
        tuple(spec.shape) for spec in tf.nest.flatten(dataset.element_spec)
    )
    return feed


def _stages(dataset: Any) -> list[Any]:
    """Last first, without prefetches, as far as the first that we do not know."""
    stages = [dataset]
    while type(stages[-1]) in (BatchDataset, CacheDataset, PrefetchDataset, ShuffleDataset):
        stages.append(stages[-1]._input_dataset)
    return [stage for stage in stages if type(stage) is not PrefetchDataset]


def _caches_in_memory(dataset: Any) -> bool:
    return type(dataset) is CacheDataset and dataset._filename.numpy() == b""


def _shuffles_freely(dataset: Any) -> bool:
    """Whether each pass has a new order that no seed determines."""
    return bool(
        type(dataset) is ShuffleDataset
        and dataset._reshuffle_each_iteration
        and not (int(dataset._seed) or int(dataset._seed2))
        and context.global_seed() is None
        and not is_op_determinism_enabled()
    )


def _is_on_host(tensor: Any) -> bool:
    return is_numeric(tensor) and tensor.device == ops.host()


def _one_order(count: int, used: int, buffer_size: Any) -> Iterator[Any]:
    if buffer_size is None:
        yield np.arange(used, dtype=np.int64)
    else:
        shuffled = tf.data.Dataset.range(count).shuffle(buffer_size).batch(count)
        yield shuffled.get_single_element().numpy()[:used]
