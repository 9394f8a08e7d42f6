"""Spells out, for the generated function, the values that a trace leaves behind."""

from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.control import connections
from stepfuse.frontends.eager.control.arrays import EagerArray, real_array
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.extents import DynamicShape, Extent
from stepfuse.frontends.eager.guards.values import Proxy, is_library_object, is_numeric
from stepfuse.frontends.eager.interpret.graph import can_cross
from stepfuse.frontends.eager.interpret.recording import Recording, has_attachments
from stepfuse.frontends.eager.packages import rebuilding


def spent_tape(watch_accessed_variables: bool, variables: tuple[Any, ...]) -> Any:
    """A tape as `gradient` leaves it."""
    tape = tf.GradientTape(watch_accessed_variables=watch_accessed_variables)
    private.set_watched_variables(tape, variables)
    return tape


class Results:
    """`lines` build the values from `o`, the list of the graph's `outputs`."""

    def __init__(self, recording: Recording) -> None:
        self.outputs: list[Any] = []
        self.tensor_indices: list[int] = []  # In `outputs`. The others hold sizes.
        self.lines: list[str] = []
        self._recording = recording
        self._numbers = {id(it): number for it, number in recording.identities.fixed_numbers()}
        self._names: dict[int, tuple[Any, str]] = {}

    def spell(self, value: Any) -> str:
        """One name for each object, so that what was shared stays shared."""
        if id(value) not in self._names:
            expression, parts = self._of_package(value) or (self._expression(value), None)
            name = f"r{len(self.lines)}"
            self._names[id(value)] = value, name
            self.lines.append(f"{name} = {expression}")
            if parts:
                self.lines.append(parts(name))
            if tf.is_symbolic_tensor(value):
                self._attach(value, name)
        return self._names[id(value)][1]

    def finished_lines(self) -> list[str]:
        origins = self._recording.origins
        given = (
            f"{number}: {origins[key]}" for key, number in self._numbers.items() if key in origins
        )
        return [f"same = {{{', '.join(given)}}}"] * bool(self._numbers) + self.lines

    def reattach_inputs(self) -> None:
        """Attention layers take the masks off their inputs."""
        for source, placeholder, attribute, before in self._recording.attachments:
            if (after := getattr(placeholder, attribute, None)) is not before:
                self.lines.append(f"{source}.{attribute} = {self.spell(after)}")

    def _attach(self, tensor: tf.Tensor, name: str) -> None:
        for attribute in private.TENSOR_ATTACHMENTS:
            if (attached := getattr(tensor, attribute, None)) is not None:
                self.lines.append(f"{name}.{attribute} = {self.spell(attached)}")

    def _of_package(self, value: Any) -> tuple[str, rebuilding.Parts | None] | None:
        recording = self._recording
        if found := recording.packages.state.original(value):
            return found.source or self.spell(found.actual), None
        is_known = type(value) in (list, tuple, dict) or issubclass(type(value), Proxy)
        if is_known or not recording.packages.is_running or recording.library.holds(value):
            return None
        if type(value) is DynamicShape or (id(value) in recording.made and callable(value)):
            return None
        return rebuilding.rebuilt(value, recording.guards, self.spell)

    def _expression(self, value: Any) -> str:
        recording, kind = self._recording, type(value)
        guards = recording.guards
        if issubclass(kind, Proxy):
            return value.source
        if kind is np.ndarray:  # Every call would return this same mutable array.
            raise GraphBreak("an array that library code has made outlives the trace")
        if value is None or kind in (str, bytes, range, private.EagerTensor) or is_numeric(value):
            return guards.constant(value)
        if tf.is_symbolic_tensor(value):
            return recording.origins.get(id(value)) or self._object_for(value)
        if kind is Extent:
            return f"{private.spell(self._output(value.tensor), 'numpy')}().item()"
        if kind is DynamicShape:
            return f"{guards.constant(tf.TensorShape)}({self.spell(list(value))})"
        if kind in (list, dict) and recording.library.holds(value):
            raise GraphBreak("a container that a library holds is kept")
        if kind is dict:
            pairs = (f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind in (list, tuple) or hasattr(kind, "_fields"):
            items = "".join(f"{self.spell(item)}, " for item in value)
            maker = "" if kind in (list, tuple) else guards.constant(kind)
            return f"[{items}]" if kind is list else f"{maker}({items})"
        return self._library_object(value)

    def _library_object(self, value: Any) -> str:
        recording, kind = self._recording, type(value)
        guards = recording.guards
        if kind is tf.IndexedSlices:
            parts = self.spell((value.values, value.indices, value.dense_shape))
            return f"{guards.constant(kind)}(*{parts})"
        if (
            kind is tf.RaggedTensor
            and value.uniform_row_length is None
            and not has_attachments(value)
        ):
            parts = self.spell((value.values, value.row_splits))
            return f"{guards.constant(kind.from_row_splits)}(*{parts}, validate=False)"
        if kind is tf.SparseTensor and not has_attachments(value):
            parts = self.spell((value.indices, value.values, value.dense_shape))
            return f"{guards.constant(kind)}(*{parts})"
        if kind is EagerArray:
            return f"{guards.constant(real_array)}(*{self.spell(value.parts())})"
        if kind is tf.GradientTape and private.tape(value) is None:
            connections.require_watched(recording)
            variables = "".join(f"{guards.weak(v)}, " for v in private.watched_variables(value))
            watches = self.spell(private.watch_accessed_variables(value))
            return f"{guards.constant(spent_tape)}({watches}, ({variables}))"
        if kind is private.UnreadVariable:
            [variable] = (v for v in recording.graph.variables if v.handle is value.handle)
            return f"{private.spell(guards.weak(variable), 'lazy_read')}(None)"
        if kind in (tf.TensorShape, tf.DType):
            return guards.constant(value)
        is_lasting = isinstance(value, tf.Variable) or recording.library.holds(value)
        if is_library_object(value) and is_lasting and id(value) not in recording.made:
            return guards.weak(value)
        if recording.is_loaded(value):
            return guards.weak(value)
        raise GraphBreak(f"a {kind.__name__} outlives the trace")

    def _object_for(self, tensor: tf.Tensor) -> str:
        """`same` holds one tensor for each number that has crossed a branch or a loop."""
        passed = self._recording.identities.passed_number(tensor)
        if passed is not None:
            return f"same.setdefault(int({self._output(passed)}), {self._tensor(tensor)})"
        if id(tensor) in self._numbers:
            return f"same.setdefault({self._numbers[id(tensor)]}, {self._tensor(tensor)})"
        return self._tensor(tensor)

    def _tensor(self, tensor: tf.Tensor) -> str:
        self.tensor_indices.append(len(self.outputs))
        return self._output(tensor)

    def _output(self, tensor: tf.Tensor) -> str:
        if not can_cross(tensor):
            raise GraphBreak(f"a tensor of {tensor.dtype.name} outlives the trace")
        self.outputs.append(tensor)
        return f"o[{len(self.outputs) - 1}]"
