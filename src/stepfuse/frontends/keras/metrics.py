"""Resetting and reading a model's metrics without walking its layers or running op by op."""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.keras.dialect import Dialect
from stepfuse.frontends.keras.step import Step
from stepfuse.frontends.keras.traced import trace
from stepfuse.jit import policy

_METHODS = ("reset_state", "reset_states", "result")


class Metrics:
    """The metrics that a model had when this was made."""

    def __init__(self, model: Any, dialect: Dialect) -> None:
        self._model = model
        self._listed = list(model.metrics)
        every = _with_parts(self._listed)
        self.are_traceable = all(
            dialect.owns(getattr(owner, name))
            for metric in every
            for owner in (metric, type(metric))  # Keras 2 hides the class's behind its own wrapper.
            for name in _METHODS
            if hasattr(owner, name)
        )
        owners = [*private.flatten_layers(model), *every]
        self._holders = [getattr(owner, name, ()) for owner in owners for name in dialect.holders]
        self._own_list = not dialect.owns(type(model).metrics.fget)
        self._stamp = self._take_stamp()
        self._calls: collections.Counter[Callable[..., Any]] = collections.Counter()
        self._traced: dict[Callable[..., Any], Callable[[], Any]] = {}

    def are_current(self) -> bool:
        if self._own_list and list(map(id, self._model.metrics)) != list(map(id, self._listed)):
            return False
        return self._stamp == self._take_stamp()

    def call(self, method: Callable[[Any], Any]) -> Any:
        """Call Keras's `reset_metrics` or `get_metrics_result`, as a graph once it is hot."""
        if traced := self._traced.get(method):
            return traced()
        self._calls[method] += 1
        result = method(self._model)
        if self._calls[method] == policy.CALLS_TO_TRACE_METRICS and self.are_traceable:
            self._trace(method, result)
        return result

    def _trace(self, method: Callable[[Any], Any], example: Any) -> None:
        """Before 3.14, Keras makes floats of the results, which it cannot do in a trace."""
        traced, leaves = trace(lambda: method(self._model)), tf.nest.flatten(example)
        if example is None or all(map(tf.is_tensor, leaves)):
            self._traced[method] = lambda: traced.pack(traced([]))
        elif traced.names and {*map(type, leaves)} == {float}:
            self._traced[method] = lambda: traced.pack(
                [*map(float, map(private.numpy, traced([])))]
            )

    def _take_stamp(self) -> tuple[int, int]:
        return Step.made, sum(map(len, self._holders))


def _with_parts(metrics: list[Any]) -> list[Any]:
    found = list(metrics)
    for metric in metrics:
        for name in private.SUBMETRICS:
            found += _with_parts(tf.nest.flatten(list(getattr(metric, name, ()))))
    return found
