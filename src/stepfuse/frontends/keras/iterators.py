"""Spares making and freeing a tf.data iterator between epochs, where nobody can tell."""

import inspect
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data.iterator import DirectIterator, free_after

# Stages that may open files or run Python as their iterator is made or freed, or that hide others.
_OPAQUE = ("FlatMap", "Generator", "Interleave", "Snapshot", "Variant")
# Stages that draw a seed as their iterator is made.
_SEEDED = ("Random", "Shuffle")


def free_in_background(iterator: Any, dataset: tf.data.Dataset) -> None:
    if type(iterator) is not DirectIterator and _lacks(dataset, _OPAQUE):
        free_after(iterator, [private.iterator_resource(iterator)])


def end_epoch(epoch: Any, executions: Iterator[Any]) -> None:
    """Keras 3 ends an epoch by making an iterator that it drops unread, and TensorFlow optimizes
    the pipeline's functions for each."""
    is_over = private.num_batches(epoch) and private.steps_seen(epoch) >= private.num_batches(epoch)
    if not is_over or epoch.steps_per_epoch:
        return
    dataset = inspect.unwrap(private.get_iterator(type(epoch)))(epoch)  # Past our patch.
    if _lacks(dataset, _OPAQUE + _SEEDED):
        vars(epoch)[name := private.SPELLED["get_iterator"]] = tuple
        try:
            next(executions, None)
        finally:
            del vars(epoch)[name]


def _lacks(dataset: tf.data.Dataset, kinds: tuple[str, ...]) -> bool:
    """Whether the pipeline has no stage of these kinds, and no cache on disk."""
    name = type(dataset).__name__
    if not isinstance(dataset, tf.data.Dataset) or any(kind in name for kind in kinds):
        return False
    is_on_disk = type(dataset) is private.CacheDataset and private.filename(dataset).numpy() != b""
    return not is_on_disk and all(_lacks(each, kinds) for each in private.input_datasets(dataset))
