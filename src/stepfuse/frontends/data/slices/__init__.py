"""Iterates a Dataset that is made from the rows of tensors, without tf.data's cost for each row."""

from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.frontends.activity import is_active
from stepfuse.frontends.data import recipes
from stepfuse.frontends.data.shuffles import SharedShuffle
from stepfuse.frontends.data.slices import evaluating, reading, sources, stages
from stepfuse.frontends.data.slices.plan import Plan

_LARGEST_ROW = 1 << 16  # Bytes. On its own, tf.data may hand over a row without copying it.


def iterating(stock: Method) -> Method:
    def iterate(self: tf.data.Dataset) -> tf.data.Iterator:
        with report.catching_faults():
            if plan := profitable_plan(self):
                return plan.iterator(self)
        return stock(self)

    return iterate


def sharing_seeds(stock: Method) -> Method:
    def initialize(self: tf.data.Dataset, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        with report.catching_faults():
            if is_active() and _can_follow(private.input_dataset(self)):
                self._stepfuse_shuffle = SharedShuffle(self)

    return initialize


def _can_follow(dataset: tf.data.Dataset) -> bool:
    """Whether we may come to iterate a shuffle of it, in this way or another."""
    if recipes.is_replayable(private.variant_tensor(dataset)):
        return True
    source = reading.read(dataset)
    source = source and stages.as_rows(source)
    return bool(source and source.can_shuffle and source.source.is_large(len(source.rows)))


def profitable_plan(dataset: tf.data.Dataset) -> Plan | None:
    """Counts one more pass over the dataset."""
    return plan if is_active() and (plan := plan_of(dataset)) and plan.is_profitable() else None


def plan_of(dataset: tf.data.Dataset) -> Any:
    if "_stepfuse_slices" not in vars(dataset):
        dataset._stepfuse_slices = _plan(dataset)
    return dataset._stepfuse_slices


def _plan(dataset: tf.data.Dataset) -> Plan | None:
    source = reading.read(dataset)
    if not source or not source.source.is_large(source.row_count):
        return None
    is_batched = source.batch_size or type(source.source) is sources.Batches
    if not is_batched and evaluating.element_bytes(dataset) > _LARGEST_ROW:
        return None
    if source.shuffled and "_stepfuse_shuffle" not in vars(source.shuffled):
        return None
    return Plan(source)
