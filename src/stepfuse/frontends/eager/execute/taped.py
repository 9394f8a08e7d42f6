"""A native function that TensorFlow's own tapes can differentiate.

Each output is recorded as one op of the inputs and earlier outputs that it is computed from, so
gradients with respect to intermediate names, and `None` for unconnected ones, are as on stock.
The backward pass recomputes from those saved values. What was read from a variable is saved too,
and is an op of its own only where a higher derivative may pass through it.
"""

import contextlib
import functools
from collections.abc import Sequence, Set
from typing import Any

import tensorflow as tf

from stepfuse.backend import backward
from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager.execute import tapes
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.interpret import graph as graphs
from stepfuse.graph.definitions import callee_names
from stepfuse.jit.function import NativeFunction
from stepfuse.jit.rewrites import Role

_OP_NAME = "StepfuseRun"
_MOST_STARTED_EARLY = 2


class Taped:
    """Call `record` with the inputs (captures included) and outputs of each run of `concrete`."""

    def __init__(
        self,
        graph: tf.Graph,
        inputs: Sequence[tf.Tensor],
        outputs: Sequence[tf.Tensor],
        recomputed: Set[Any] = frozenset(),
    ) -> None:
        """In a backward pass, `recomputed` are the ops that repeat the forward one."""
        given = [*inputs, *graph.internal_captures]
        ancestors = _slice(outputs, {id(tensor) for tensor in given})
        known = {id(tensor) for tensor in (*given, *outputs)}
        state = [t for op in ancestors if op.op_def.is_stateful for t in op.outputs]
        saved = [*outputs, *(tensor for tensor in state if id(tensor) not in known)]
        _check(ancestors, saved)
        indices = {id(tensor): index for index, tensor in enumerate([*given, *saved])}
        recorded = [tensor for tensor in saved if tensor.dtype.is_floating]
        recorded.sort(key=lambda tensor: private.id(tensor.op))
        self._pieces = [_Piece(tensor, indices) for tensor in recorded]
        self._partial_pieces = [_Piece(it, indices, recomputed) for it in recorded if recomputed]
        reads = _hidden_reads(graph, saved[len(outputs) :], indices)
        self._sources = [reads.get(index, index) for index in range(len(given) + len(saved))]
        self._first_order_pieces = [it for it in self._pieces if it.index not in reads]
        self.concrete = graphs.as_function(graph, inputs, saved)

    def record(self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
        values = [*inputs, *outputs]
        if tapes.is_first_order():
            _record(self._first_order_pieces, values, [values[at] for at in self._sources])
        else:
            _record(self._pieces, values, values)

    def start_backward(self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
        """Has the C compiler build the last results' backward passes beside the script."""
        values = [*inputs, *outputs]
        for piece in [it for it in self._pieces if not it.is_read][-_MOST_STARTED_EARLY:]:
            piece.start(values)

    def record_backward(
        self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor], seen: list[int]
    ) -> None:
        """To a tape that has not `seen` the forward pass, what that computed is constant."""
        recording = tapes.current()
        late = [tape for tape in recording if tape not in seen]
        with tapes.paused(late):
            self.record(inputs, outputs)
        if late:
            with tapes.paused([tape for tape in recording if tape in seen]):
                _record(self._partial_pieces, values := [*inputs, *outputs], values)


def _record(pieces: list["_Piece"], values: list[Any], sources: list[Any]) -> None:
    """The gradient for each value goes to its source."""
    recording, record = tapes.current(), private.pywrap_tfe.TFE_Py_TapeSetRecordOperation
    for piece in pieces:
        function = piece.function
        if not piece.is_read:
            function = functools.partial(*function.parts, piece.pick(values), recording)
        record(_OP_NAME, [values[piece.index]], piece.pick(sources), function, None)


def _hidden_reads(graph: Any, hidden: list[Any], indices: dict[int, int]) -> dict[int, int]:
    """For each of these that is read from a trainable variable, the index of its handle."""
    handles = graph.trainable_handles
    return {
        indices[id(tensor)]: indices[id(tensor.op.inputs[0])]
        for tensor in hidden
        if tensor.op.type == "ReadVariableOp" and id(tensor.op.inputs[0]) in handles
    }


class _Piece:
    """The ops that lead to one output from the nearest saved values."""

    def __init__(self, output: Any, indices: dict[int, int], constant: Any = frozenset()) -> None:
        self._output, self._constant = output, constant
        self._operations = _slice([output], indices.keys() - {id(output)})
        inputs = {id(t): t for op in self._operations for t in op.inputs if id(t) in indices}
        self._inputs = list(inputs.values())
        self.index, self.needs = indices[id(output)], [indices[key] for key in inputs]
        self.is_read = output.op.type == "ReadVariableOp"
        self.function: Any = backward.identity() if self.is_read else backward.Backward(self._run)

    def pick(self, values: list[Any]) -> list[Any]:
        return [values[index] for index in self.needs]

    def start(self, values: list[Any]) -> None:
        with contextlib.suppress(Exception, GraphBreak):  # It may have no gradient, and need none.
            taped, native, _ = self._derivative
            if taped.concrete.outputs:
                given = [values[self.index], *self.pick(values)]
                native.start_early([*given, *taped.concrete.captured_inputs])

    def _run(self, saved: list[tf.Tensor], seen: list[int], gradient: Any) -> list[Any]:
        taped, native, structure = self._derivative
        inputs = [tf.convert_to_tensor(gradient), *saved]
        if not taped.concrete.outputs:
            outputs = []
        elif tf.executing_eagerly():
            inputs += taped.concrete.captured_inputs
            outputs = native(inputs)
            if private.record.could_possibly_record():
                taped.record_backward(inputs, outputs, seen)
            elif max(structure) == 1 and (program := native.program_for(inputs)):
                self.function.use(program, taped.concrete.captured_inputs, structure)
        else:  # A graph is being traced, as by `tape.jacobian`.
            outputs = taped.concrete(*inputs)
        flat = iter(outputs)
        return [
            tf.IndexedSlices(next(flat), next(flat), next(flat)) if parts == 3 else
            next(flat) if parts else None
            for parts in structure
        ]  # fmt: skip

    @functools.cached_property
    def _derivative(self) -> tuple[Taped, NativeFunction, list[int]]:
        graph = graphs.EagerGraph()
        with private.record.stop_recording(), graph.as_default():
            originals = [self._output, *self._inputs]
            seed, *inputs = (graph.placeholder(t.dtype, t.shape) for t in originals)
            output = self._recompute(graph, inputs)
            recomputed = set(graph.get_operations())
            parts = [_flat(gradient) for gradient in tf.gradients(output, inputs, seed)]
            outputs = [tf.identity(tensor) for part in parts for tensor in part]
            taped = Taped(graph, [seed, *inputs], outputs, recomputed)
        return taped, NativeFunction(taped.concrete, role=Role.EAGER_CODE), [*map(len, parts)]

    def _recompute(self, graph: tf.Graph, inputs: list[tf.Tensor]) -> Any:
        copies = {}
        for original, placeholder in zip(self._inputs, inputs, strict=True):
            private.handles.copy_handle_data(original, placeholder)
            copies[id(original)] = placeholder
        for op in self._operations:
            arguments = [copies[id(tensor)] for tensor in op.inputs]
            attributes = {k: v for k, v in op.node_def.attr.items() if not k.startswith("_")}
            dtypes = [tensor.dtype for tensor in op.outputs]
            copy = private.create_op_internal(graph, op.type, arguments, dtypes, attrs=attributes)
            for original, tensor in zip(op.outputs, copy.outputs, strict=True):
                tensor.set_shape(original.shape)
                is_constant = op in self._constant and tensor.dtype.is_floating
                copies.setdefault(id(original), tf.stop_gradient(tensor) if is_constant else tensor)
        return copies[id(self._output)]


def _flat(gradient: Any) -> list[Any]:
    if isinstance(gradient, tf.IndexedSlices):
        return [gradient.values, gradient.indices, gradient.dense_shape]
    return [] if gradient is None else [gradient]


def _slice(tensors: Sequence[tf.Tensor], known: Any) -> list[Any]:
    """The ops that compute these tensors from the known ones, in order."""
    found, pending = set(), list(tensors)
    while pending:
        if id(tensor := pending.pop()) not in known and tensor.op not in found:
            found.add(tensor.op)
            pending.extend(tensor.op.inputs)
    return sorted(found, key=lambda op: private.id(op))


def _check(operations: Sequence[tf.Operation], saved: Sequence[tf.Tensor]) -> None:
    for op in operations:
        if private.GRADIENT_OVERRIDE in op.node_def.attr or any(callee_names(op.node_def)):
            raise GraphBreak(f"{op.type} under a tape that outlives the trace", Reason.EAGER_TAPE)
    if any(tensor.dtype in (tf.variant, tf.resource) for tensor in saved):
        raise GraphBreak("a handle under a tape that outlives the trace", Reason.EAGER_TAPE)
