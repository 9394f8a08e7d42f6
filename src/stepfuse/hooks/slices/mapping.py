"""A pipeline's source and `map` functions as one native call for each batch."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.graph import model
from stepfuse.graph.cost import OpCounter
from stepfuse.graph.support import Support
from stepfuse.hooks.dataset import ASSUMED_LENGTH
from stepfuse.hooks.slices.pipeline import Pipeline, through
from stepfuse.hooks.slices.sources import Slices
from stepfuse.hooks.tensors import adopt
from stepfuse.native import core, ops, policy
from stepfuse.native.function import NativeFunction
from stepfuse.settings import settings

_ELEMENT_COST = 10.0  # What tf.data spends on each call of a function, in microseconds.
# Behind a cache we compute a row again on each pass, which must cost less than fetching it.
_MOST_CACHED_WORK_PER_ROW = 40_000


class Mapping:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        rows = min(pipeline.row_count, ASSUMED_LENGTH) if pipeline.cycle else pipeline.row_count
        self._batches = math.ceil(rows / pipeline.batch_size)
        maps = [(function, rows) for function in pipeline.row_functions]
        maps += [(function, self._batches) for function in pipeline.batch_maps]
        graphs = [(model.read(function._inference_function), calls) for function, calls in maps]
        keeps_draws = any(graph.random_seeds for graph, _ in graphs[: pipeline.cached_maps])
        self._is_possible = not keeps_draws and all(_is_movable(graph) for graph, _ in graphs)
        self._saving = rows * pipeline.source.cost + sum(
            calls * (_ELEMENT_COST + OpCounter().count(graph.nodes) * policy.OP_SAVING)
            for graph, calls in graphs
        )
        self._passes = 0

    def pays(self) -> bool:
        """Counts one more pass, and says whether its full batches have a program."""
        self._passes += policy.PAST_CALL_WEIGHT
        is_hot = settings.always or self._passes * self._saving >= policy.LEAST_BUILD_COST
        if not (self._is_possible and is_hot):
            return False
        size = min(self._pipeline.batch_size, self._pipeline.row_count)
        native, operands = self._traced
        native.expect(self._batches * policy.PAST_CALL_WEIGHT)
        if (program := native.program_for([adopt(np.arange(size)), *operands])) is None:
            return False
        is_light = program.operation_count + program.byte_count <= size * _MOST_CACHED_WORK_PER_ROW
        return is_light or not self._pipeline.cached_maps

    def __call__(self, rows: Any) -> list[Any]:
        native, operands = self._traced
        return native([adopt(rows), *operands])

    @functools.cached_property
    def _traced(self) -> tuple[NativeFunction, list[Any]]:
        pipeline = self._pipeline
        size = None if pipeline.row_count % pipeline.batch_size else pipeline.batch_size
        tensors = pipeline.source.tensors
        specs = [tf.TensorSpec([size], tf.int64), *map(tf.TensorSpec.from_tensor, tensors)]
        batch_of = functools.partial(_batch_of, pipeline)
        concrete = tf.function(batch_of, autograph=False).get_concrete_function(*specs)
        return NativeFunction(concrete), [*tensors, *concrete.captured_inputs]


def _is_movable(function: model.Function) -> bool:
    """Whether it compiles whole, and nothing can tell when it runs."""
    has_variables = any(value.dtype == tf.resource for value in function.arguments)
    obstacles = Support(core.lowered_ops(), ops.host()).obstacles(function)
    return not (has_variables or function.seeded or any(obstacles))


def _batch_of(pipeline: Pipeline, rows: Any, *tensors: Any) -> Any:
    element = functools.partial(pipeline.element, tensors=tensors)
    if type(pipeline.source) is Slices and not pipeline.row_maps:
        return through(pipeline.batch_maps, element(rows))
    return through(
        pipeline.batch_maps, tf.map_fn(element, rows, fn_output_signature=pipeline.dtypes)
    )
