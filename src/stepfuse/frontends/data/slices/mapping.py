"""A pipeline's source and `map` functions as one native call for each batch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.backend.tensors import Tensor, adopt
from stepfuse.devices.placement import OnGpu
from stepfuse.frontends.data.slices.pipeline import Pipeline
from stepfuse.frontends.data.slices.sources import CALL_COST
from stepfuse.frontends.data.tables import captures_only_constants
from stepfuse.graph import model
from stepfuse.graph.cost import OpCounter
from stepfuse.graph.dtypes import STRING
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction
from stepfuse.jit.rewrites import Role

# Behind a cache we compute a row again on each pass, which must cost less than fetching it.
_MOST_CACHED_WORK_PER_ROW = 40_000
_FETCH_COST = 30.0  # What fetching from tf.data costs beyond a native call, in microseconds.
_LONGEST = 1 << 40  # A pipeline with more rows is as good as endless.


class Mapping:
    """With `any_size` a short batch shares the program of the full ones."""

    def __init__(self, pipeline: Pipeline, any_size: bool = False) -> None:
        self.work_per_row = 0.0  # Operations and bytes, known once it is lowered.
        self._pipeline, self._any_size = pipeline, any_size
        rows = policy.ASSUMED_LENGTH if pipeline.row_count > _LONGEST else pipeline.row_count
        self._size = pipeline.batch_size or 1
        self._batches = math.ceil(rows / self._size)
        maps = [(function, rows) for function in pipeline.row_functions]
        maps += [(function, self._batches) for function in pipeline.batch_maps]
        graphs = [(model.read(function), calls) for function, calls in maps]
        functions = [graph for graph, _ in graphs]
        self._is_seeded = any(function.seeded for function in functions)
        self._is_possible = _draws_alike(pipeline, functions)
        self._is_possible &= all(map(captures_only_constants, (function for function, _ in maps)))
        self._is_possible &= not any(any(ops.support().unsupported_ops(it)) for it in functions)
        self._is_possible &= not any(map(_calls_out, functions[: _maps_that_move(pipeline)]))
        self._saving = rows * pipeline.source.cost + self._batches * _FETCH_COST
        self._saving += sum(
            calls * (CALL_COST + OpCounter().count(graph.nodes) * policy.OP_SAVING)
            for graph, calls in graphs
        )
        self._preparation = policy.preparation(sum(len(it.nodes) for it in functions), False)
        self._passes = 0
        self._full_batch: list[Tensor] = []  # The program's inputs for a batch of full size.

    def is_profitable(self) -> bool:
        """Counts one more pass, and says whether its full batches have a program."""
        self._passes += policy.PAST_CALL_WEIGHT
        saving = self._saving + self._preparation
        if not (self._is_possible and policy.is_profitable(self._passes * saving)):
            return False
        size = min(self._size, self._pipeline.row_count)
        native, operands = self._traced
        native.expect(int(self._batches * policy.PAST_CALL_WEIGHT * saving / self._saving))
        self._full_batch = [adopt(np.arange(size)), *operands]
        program = native.program_for(self._full_batch)
        if program is None or (self._is_seeded and not program.restarted()):
            return False
        self.work_per_row = program.binary.work / size
        return self.work_per_row <= _MOST_CACHED_WORK_PER_ROW or not self._pipeline.cached_maps

    def next_pass(self) -> Callable[[Any], list[Tensor]]:
        """From the numbers of rows to their batch. Each iterator starts seeded draws afresh."""
        native, operands = self._traced
        call = (self._is_seeded and native.restarted(self._full_batch)) or native
        return lambda rows: call([adopt(rows), *operands])

    @functools.cached_property
    def _traced(self) -> tuple[NativeFunction, list[Any]]:
        pipeline = self._pipeline
        size = None if pipeline.has_short_batch else self._size
        tensors = pipeline.source.tensors
        specs = [tf.TensorSpec([size], tf.int64), *map(tf.TensorSpec.from_tensor, tensors)]
        batch_of = tf.function(lambda rows, *given: pipeline.batch(rows, given), autograph=False)
        concrete = batch_of.get_concrete_function(*specs)
        native = NativeFunction(concrete, role=Role.DATASET_FUNCTION, on_gpu=OnGpu.NEVER)
        # With seeded draws, a short batch must go on with the same streams.
        native.as_traced = self._any_size or self._is_seeded
        return native, [*tensors, *concrete.captured_inputs]


def _draws_alike(pipeline: Pipeline, functions: list[model.Function]) -> bool:
    """Whether mapping only the rows of each batch, in their order, gives each stock's draws."""
    is_cached = any(function.random_seeds for function in functions[: pipeline.cached_maps])
    is_reordered = any(function.seeded for function in functions[: pipeline.reordered_maps])
    return not (is_cached or is_reordered)


def _maps_that_move(pipeline: Pipeline) -> int:
    """How many of the functions run for each row, or at another time than on stock."""
    return max(len(pipeline.row_functions), pipeline.cached_maps, pipeline.reordered_maps)


def _calls_out(function: model.Function) -> bool:
    """Whether it works on strings or has an op that we lack. Those may reject a row."""
    working = (
        node for node in function.walk() if node.op not in ("Const", "Identity", "Assert", "NoOp")
    )
    return any(node.op not in core.lowered_ops() or STRING in node.dtypes for node in working)
