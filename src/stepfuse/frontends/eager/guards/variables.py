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

    def as_pinned_inputs(self, graph: Any) -> dict[str, Any]:
        """As `as_inputs`, where something that the guards cannot see into may hold these."""
        for source, variable in self._sources.items():
            self._guards.pin(source, variable)
        used = sorted(graph.variables, key=lambda variable: _order(graph, variable))
        return _released(graph, {self._guards.weak(variable): variable for variable in used})

    def as_inputs(self, graph: Any) -> dict[str, Any]:
        """Takes their handles out of the graph's captures. Returns the placeholder for each."""
        guards = self._guards
        for source, variable in self._sources.items():
            old, expected = map(guards.constant, (weakref.ref(variable), structure(variable)))
            guards.require(
                f"{source} is {old}() or {guards.constant(structure)}({source}) == {expected}"
            )
        inputs = _released(graph, self._sources)
        # The graph orders the reads and writes of each variable, and not those of two.
        held = (tensor for tensor in graph.external_captures if tensor.dtype == tf.resource)
        handles = [*(f"id({source}.handle)" for source in self._sources), *map(str, map(id, held))]
        if self._sources and len(handles) > 1:
            guards.require(f"len({{{', '.join(handles)}}}) == {len(handles)}")
        return inputs


def _order(graph: Any, variable: Any) -> int:
    """In which the trace came to it, so that a run repeats."""
    placeholder = graph.function_captures.by_val_internal.get(id(variable.handle))
    return -1 if placeholder is None else private.id(placeholder.op)


def _released(graph: Any, variables: dict[str, Any]) -> dict[str, Any]:
    inputs, captures = {}, graph.function_captures
    for source, variable in variables.items():
        if id(variable.handle) in captures.by_val_internal:
            placeholder = captures.pop(id(variable.handle))[1]
            is_plain = type(variable) is private.ResourceVariable
            handle = private.spell(source, "variable_handle") if is_plain else f"{source}.handle"
            inputs[handle] = placeholder
            if variable.trainable:
                graph.trainable_handles.add(id(placeholder))
    return inputs
