"""Iterates a Dataset that is made from the rows of tensors, without tf.data's cost for each row."""

from typing import Any

import tensorflow as tf

from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.frontends.activity import is_active
from stepfuse.frontends.data.slices import evaluating, reading, sources, stages
from stepfuse.frontends.data.slices.pipeline import Pipeline
from stepfuse.frontends.data.slices.plan import Plan
from stepfuse.jit import policy

_LARGEST_ROW = 1 << 16  # Bytes. On its own, tf.data may hand over a row without copying it.


def iterating(stock: Method) -> Method:
    def iterate(self: tf.data.Dataset) -> tf.data.Iterator:
        with report.catching_faults():
            if plan := profitable_plan(self):
                return plan.iterator(self)
        return stock(self)

    return iterate


def can_shuffle(rows: tf.data.Dataset) -> bool:
    source = reading.read(rows)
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
    if not (source and source.row_count and _is_large(source)):
        return None
    is_batched = source.batch_size or type(source.source) is sources.Batches
    if not is_batched and evaluating.element_bytes(dataset) > _LARGEST_ROW:
        return None
    if source.shuffled and "_stepfuse_shuffle" not in vars(source.shuffled):
        return None
    return Plan(source)


def _is_large(pipeline: Pipeline) -> bool:
    """TensorFlow optimizes each function anew for every pass, however short."""
    maps = (*pipeline.row_functions, *pipeline.batch_maps)
    node_count = sum(len(function.graph.get_operations()) for function in maps)
    return pipeline.source.is_large(pipeline.row_count) or node_count >= policy.FEWEST_MAP_NODES
