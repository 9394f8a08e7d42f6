"""Makes native calls beside a GPU, on the host's copies of their variables."""

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops, signals, variables
from stepfuse.backend.derived import DerivedFunction
from stepfuse.backend.fallback import Fallback, NativeFailure
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Call, Tensor, Tensors, is_numeric
from stepfuse.compat import patches, private
from stepfuse.devices import calibration, choice, eager_ops, residency
from stepfuse.devices.residency import HostCopy
from stepfuse.graph.cost import OpCounter
from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.model import Function
from stepfuse.graph.support import is_undoable

# In microseconds: how much a function may lose on transfers, beyond what it has lately saved.
ALLOWANCE = 20_000.0
FIRST_REST = 64  # Calls on the GPU, after which the host is tried again. Each rest is 4x the last.

# Looked up once, since a native call takes only microseconds.
_thread, _OPS_AFTER_A_STEP = eager_ops.thread, eager_ops.OPS_AFTER_A_STEP
_eager_uses, _lock, _deferral = eager_ops.uses_of_copies, residency.lock, signals.deferral


class _Binding(NamedTuple):
    """It holds while `residency.version` is unchanged, for the handles with these identities."""

    version: int
    identities: list[int]
    copies: list[Tensor]
    merge: Callable[[Any], Sequence[Tensor]]  # From the inputs and then the copies, to the call's.


class HostCall:
    """`handles` are the indices of the inputs that are variables.

    A call saves `gain` microseconds over `on_gpu`. Where other code keeps taking the variables
    back, and the transfers cost more than that, calls go to `on_gpu` for a while.
    """

    def __init__(
        self, handles: Sequence[int], written: Collection[int], gain: float, on_gpu: Any
    ) -> None:
        patches.install("residency")
        self._variables, self._written, self._gain = handles, written, gain
        self._on_gpu: Call | None = on_gpu
        self._handles_of = _picker(handles)
        self._binding = _Binding(-1, [], [], _picker(()))
        self._steps = 0  # Since the last transfer.
        self._balance, self._rest, self._next_rest = ALLOWANCE, 0, FIRST_REST

    def run(self, native: Call, inputs: Tensors, steps: int = 0) -> list[Tensor]:
        """With `steps`, the call makes so many runs, which `on_gpu` cannot."""
        if self._rest and self._on_gpu and not steps:
            self._rest -= 1
            return self._on_gpu(inputs)
        _thread.ops_left = _OPS_AFTER_A_STEP
        self._steps += steps or 1
        if _eager_uses:
            _eager_uses.clear()
        version, identities, copies, merge = self._binding
        is_same = identities == [*map(id, self._handles_of(inputs))]
        if is_same and version == residency.version and not self._written:
            return native([*merge([*inputs, *copies])])  # Such calls can run side by side.
        was_deferring = _deferral.is_on
        try:
            if not was_deferring:
                signals.defer()  # A handler could use the variables.
            with _lock:
                if is_same and version == residency.version:
                    return native([*merge([*inputs, *copies])])
                if (outputs := self._bind_and_run(native, inputs, steps)) is not None:
                    return outputs
        finally:
            if not was_deferring:
                signals.resume(None)
        assert self._on_gpu
        return self._on_gpu(inputs)

    def _bind_and_run(self, native: Call, inputs: Tensors, steps: int) -> list[Tensor] | None:
        """Fetches the copies that are stale, and marks those that the call will write.

        Returns None to leave the call to the GPU, if something else may be using what it writes.
        """
        away = [at for at in self._variables if inputs[at].device != ops.host()]
        if not all(private.handle_data(inputs[at]) for at in away):
            raise NativeFailure
        copies = {at: residency.copy_of(inputs[at]) for at in away}
        stale = [it for it in dict.fromkeys(copies.values()) if it.key not in residency.current]
        marked = [it for at, it in copies.items() if at in self._written and not it.is_ahead]
        exclusive = {*marked} if self._on_gpu and not steps else set()
        try:
            shared = residency.fetch(stale, exclusive)
        except tf.errors.OpError:
            raise NativeFailure from None
        if shared is None:
            return None
        if self._binding.identities:
            self._charge(stale, marked)
        binding, fallback = self._bound(inputs, copies), Fallback()
        try:
            _set_ahead(marked, True)
            local = [*binding.merge([*inputs, *binding.copies])]
            if (outputs := fallback.run(native, None, local)) is None:
                _set_ahead(marked, bool(fallback.completed))  # A variable may have no value yet.
                raise NativeFailure(fallback.completed)
            self._binding = binding
            return outputs
        finally:
            residency.return_to_device((), [copy.key for copy in shared])

    def _bound(self, inputs: Tensors, copies: dict[int, HostCopy]) -> _Binding:
        places = {at: place for place, at in enumerate(copies, len(inputs))}
        merge = _picker([places.get(at, at) for at in range(len(inputs))])
        identities = [*map(id, self._handles_of(inputs))]
        return _Binding(residency.version, identities, [it.handle for it in copies.values()], merge)

    def _charge(self, *moves: list[HostCopy]) -> None:
        saved, self._steps = self._steps * self._gain, 0
        self._balance = min(self._balance + saved, ALLOWANCE + self._gain)
        for moved in moves:
            self._balance -= choice.transfer_time([copy.byte_count for copy in moved])
        if self._balance < 0:
            self._balance, self._rest = ALLOWANCE / 4, self._next_rest
            self._next_rest *= 4


def _picker(indices: Sequence[int]) -> Callable[[Any], Sequence[Any]]:
    """Gives those items of a sequence."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _set_ahead(copies: list[HostCopy], is_ahead: bool) -> None:
    for copy in copies:
        copy.is_ahead = is_ahead


class HostProgram(Runner):
    """`used` gives the index among the inputs of each entry of the binary's signature."""

    def __init__(self, program: Runner, used: list[int], gain: float, on_gpu: Call | None) -> None:
        self._program, self._used, self.binary = program, used, program.binary
        entries = zip(used, self.binary.signature, strict=True)
        handles = [index for index, entry in entries if entry.is_variable]
        written = self.binary.function.written_indices.intersection(handles)
        self._call = HostCall(handles, written, gain, on_gpu)

    def run(self, inputs: Tensors) -> list[Tensor]:
        return self._call.run(self._program.run, inputs)

    def repeat(self, inputs: Tensors, counter: int, steps: int) -> list[Tensor]:
        return self._call.run(
            lambda local: self._program.repeat(local, counter, steps), inputs, steps
        )

    def restarted(self) -> Runner | None:
        fresh = self._program.restarted()
        return fresh and HostProgram(fresh, self._used, 0.0, None)


def of_region(native: Call, body: Function, on_gpu: Call) -> Call:
    """Beside the rest of its function, a region saves little more than its launches."""
    gain = OpCounter().count(body.nodes) * calibration.figures().launch
    return functools.partial(_call_for(body, gain, on_gpu).run, native)


def of_graph(graph: Call, function: Function) -> Call:
    """For a graph that TensorFlow is to run on the host. It must not call Python.

    Where a call can be undone, any error is left for the GPU to raise, or not to.
    """
    written = function.written_variables

    def on_host(inputs: Tensors) -> list[Tensor]:
        with tf.device(ops.host()):
            return graph([*map(_here, inputs)])

    def tentatively(inputs: Tensors) -> list[Tensor]:
        handles = [inputs[index] for index in written]
        with contextlib.suppress(tf.errors.OpError), variables.undone_on_error(handles):
            return on_host(inputs)
        raise NativeFailure

    run = _call_for(function, 0.0, None).run
    call = functools.partial(run, tentatively if is_undoable(function) else on_host)
    return functools.partial(Fallback().run, call, DerivedFunction(function))


def _here(tensor: Tensor) -> Tensor:
    """A loop would fetch a tensor from the GPU in each iteration. TensorFlow keeps this copy."""
    is_away = tensor.device != ops.host() and is_numeric(tensor)
    return ops.constant(np.asarray(memoryview(tensor))) if is_away else tensor


def _call_for(body: Function, gain: float, on_gpu: Call | None) -> HostCall:
    handles = [at for at, value in enumerate(body.arguments) if value.dtype == RESOURCE]
    return HostCall(handles, {*body.written_variables}, gain, on_gpu)
