"""Variables that a trace knows by their structure, so that a new one can stand in for an old."""

import weakref
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.guards.writer import Guards


def structure(variable: Any) -> tuple[Any, ...]:
    parts = variable.dtype, variable.shape, variable.trainable, variable.name, variable.device
    return type(variable), variable.constraint is None, *parts


class Variables:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._sources: dict[str, Any] = {}

    def add(self, variable: tf.Variable, source: str) -> None:
        is_plain = type(variable) is private.ResourceVariable and variable.constraint is None
        if is_plain and self._guards.spell_as(variable, source):
            self._sources[source] = variable
        else:
            self._guards.require_identical(source, variable)

    def pin(self) -> None:
        """Something that the guards cannot see into may hold these very variables."""
        for source, variable in self._sources.items():
            self._guards.require(f"{source} is {self._guards.referent(variable)}")

    def as_inputs(self, graph: Any) -> dict[str, Any]:
        """Takes their handles out of the graph's captures. Returns the placeholder for each."""
        guards, inputs = self._guards, {}
        for source, variable in self._sources.items():
            old, expected = map(guards.constant, (weakref.ref(variable), structure(variable)))
            guards.require(
                f"{source} is {old}() or {guards.constant(structure)}({source}) == {expected}"
            )
            if id(variable.handle) in graph.function_captures.by_val_internal:
                inputs[f"{source}.handle"] = graph.function_captures.pop(id(variable.handle))[1]
        # The graph orders the reads and writes of each variable, and not those of two.
        held = (tensor for tensor in graph.external_captures if tensor.dtype == tf.resource)
        handles = [*(f"id({source}.handle)" for source in self._sources), *map(str, map(id, held))]
        if self._sources and len(handles) > 1:
            guards.require(f"len({{{', '.join(handles)}}}) == {len(handles)}")
        return inputs
