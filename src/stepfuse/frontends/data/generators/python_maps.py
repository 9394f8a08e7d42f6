"""The rows of a `map` that calls Python, made by Python as a generator's are."""

import functools
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.backend import core
from stepfuse.compat import private
from stepfuse.frontends.data.generators import python_calls
from stepfuse.frontends.data.generators.user_functions import PYTHON_OPS
from stepfuse.frontends.data.iterator import is_dense, take_from
from stepfuse.graph import model

_MAPS = (private.MapDataset, private.ParallelMapDataset)
# After so many rows in a row that each took this long, threads pay for themselves.
_SLOW_SECONDS, _SLOW_ROWS = 0.0003, 4


class FailedRow(NamedTuple):
    """As in tf.data, it ends its batch, and the rows after it can still be read."""

    error: tf.errors.OpError

    def throw(self) -> None:
        raise self.error


class PythonMaps:
    """Consecutive `map` stages, of which the first calls Python."""

    def __init__(self, stages: list[tf.data.Dataset]) -> None:
        self.source = private.input_dataset(stages[0])
        self._runners = [python_calls.runner(private.map_func(each).function) for each in stages]
        self._thread_count = min(map(_thread_count, filter(_calls_python, stages)))

    def rows(self, iterator: tf.data.Iterator) -> Iterator[Any]:
        """Each is a tuple of flat values, or a FailedRow."""
        given, slow_rows = iter(functools.partial(_next_row, iterator), None), 0
        if self._thread_count == 1:
            yield from map(self._mapped, given)
        for row in given:
            began = time.perf_counter()
            mapped = self._mapped(row)
            slow_rows = slow_rows + 1 if time.perf_counter() - began > _SLOW_SECONDS else 0
            yield mapped
            if slow_rows == _SLOW_ROWS:
                yield from self._side_by_side(given)

    def _side_by_side(self, given: Iterator[Any]) -> Iterator[Any]:
        running = deque[Future[Any]]()
        with ThreadPoolExecutor(self._thread_count) as threads:
            for row in given:
                running.append(threads.submit(self._mapped, row))
                if len(running) == self._thread_count:
                    yield running.popleft().result()
            yield from (each.result() for each in running)

    def _mapped(self, row: Any) -> Any:
        if type(row) is FailedRow:
            return row
        try:
            for run in self._runners:
                row = run(row)
        except tf.errors.OpError as error:
            return FailedRow(error)
        return tuple(row)


def _next_row(iterator: tf.data.Iterator) -> Any:
    try:
        return take_from(iterator)
    except tf.errors.OpError as error:
        return FailedRow(error)


def of(dataset: tf.data.Dataset) -> PythonMaps | None:
    """If it is such stages, and each can be run from Python."""
    if type(dataset) in _MAPS and "_stepfuse_python_maps" not in vars(dataset):
        dataset._stepfuse_python_maps = _read(dataset)
    return vars(dataset).get("_stepfuse_python_maps")


def _read(dataset: tf.data.Dataset) -> PythonMaps | None:
    stages: list[tf.data.Dataset] = []
    while type(dataset) in _MAPS:
        stages.insert(0, dataset)
        dataset = private.input_dataset(dataset)
    while stages and not _calls_python(stages[0]):
        dataset = stages.pop(0)
    functions = [private.map_func(stage).function for stage in stages]
    is_possible = all(python_calls.can_run(each, model.read(each)) for each in functions)
    return PythonMaps(stages) if stages and is_possible and is_dense(dataset) else None


def _calls_python(stage: tf.data.Dataset) -> bool:
    operations = private.map_func(stage).function.graph.get_operations()
    return any(operation.type in PYTHON_OPS for operation in operations)


def _thread_count(stage: tf.data.Dataset) -> int:
    if type(stage) is not private.ParallelMapDataset:
        return 1
    asked = int(private.num_parallel_calls(stage))
    return asked if asked > 0 else core.processor().core_count
