"""Makes native calls beside a GPU, on the host's copies of their variables."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.backend import ops, signals
from stepfuse.backend.fallback import Fallback, NativeFailure
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import patches, private
from stepfuse.devices import calibration, choice, eager_ops, residency
from stepfuse.devices.residency import HostCopy
from stepfuse.graph.cost import OpCounter
from stepfuse.graph.model import Function
from stepfuse.graph.signature import RESOURCE

# In microseconds: how much a function may lose on transfers, beyond what it has lately saved.
ALLOWANCE = 20_000.0
FIRST_REST = 64  # Calls on the GPU, after which the host is tried again. Each rest is 4x the last.


class HostCall:
    """`variables` are the indices of the inputs that are variables.

    A call saves `gain` microseconds over `on_gpu`. Where other code keeps taking the variables
    back, and the transfers cost more than that, calls go to `on_gpu` for a while.
    """

    def __init__(
        self, variables: Sequence[int], written: Collection[int], gain: float, on_gpu: Any
    ) -> None:
        patches.install("residency")
        self._variables, self._written, self._gain = variables, written, gain
        self._on_gpu: Call | None = on_gpu
        self._bound: tuple[int, list[int]] | None = None  # The state and the handles, last time.
        self._swaps: list[tuple[int, HostCopy]] = []
        self._balance, self._rest, self._next_rest = ALLOWANCE, 0, FIRST_REST

    def __call__(self, native: Call, inputs: Tensors, steps: int = 0) -> list[Tensor]:
        """With `steps`, the call makes so many runs, which `on_gpu` cannot."""
        if self._rest and self._on_gpu and not steps:
            self._rest -= 1
            return self._on_gpu(inputs)
        eager_ops.thread.ops_left = eager_ops.OPS_AFTER_A_STEP
        was_deferring = signals.deferral.is_on
        try:
            signals.defer()  # A handler could use the variables.
            with residency.lock:
                self._balance += self._gain * (steps or 1)
                state = residency.version, [id(inputs[index]) for index in self._variables]
                if state == self._bound:
                    local = self._on_copies(inputs)
                    if self._written:
                        return native(local)
                elif (outputs := self._bind_and_run(native, inputs, state, steps)) is not None:
                    return outputs
                else:
                    assert self._on_gpu
                    native, local = self._on_gpu, [*inputs]
            return native(local)  # Without the lock, calls that only read can run side by side.
        finally:
            if not was_deferring:
                signals.resume(None)

    def _on_copies(self, inputs: Tensors) -> list[Tensor]:
        local = list(inputs)
        for index, copy in self._swaps:
            local[index], copy.eager_uses = copy.handle, 0
        return local

    def _bind_and_run(
        self, native: Call, inputs: Tensors, state: Any, steps: int
    ) -> list[Tensor] | None:
        """Fetches the copies that are stale, and marks those that the call will write.

        Returns None to leave the call to the GPU, if something else may be using its variables.
        """
        host, is_first, self._bound = ops.host(), not self._swaps, None
        away = [at for at in self._variables if inputs[at].device != host]
        if not all(private.handle_data(inputs[at]) for at in away):
            raise NativeFailure
        self._swaps = [(at, residency.copy_of(inputs[at])) for at in away]
        stale = list({copy: 0 for _, copy in self._swaps if copy.key not in residency.current})
        marked = [copy for at, copy in self._swaps if at in self._written and not copy.is_ahead]
        try:
            shared = residency.fetch(stale, admits_shared=bool(steps) or not self._on_gpu)
        except tf.errors.OpError:
            raise NativeFailure from None
        if shared is None:
            return None
        if not is_first:
            self._charge(stale, marked)
        for copy in marked:
            copy.is_ahead = True
        fallback = Fallback()
        try:
            if (outputs := fallback.run(native, None, self._on_copies(inputs))) is not None:
                self._bound = state
                return outputs
            for copy in () if fallback.completed else marked:  # A variable may have no value yet.
                copy.is_ahead = False
            raise NativeFailure(fallback.completed)
        finally:
            residency.return_to_device((), [copy.key for copy in shared])

    def _charge(self, fetched: list[HostCopy], returned: list[HostCopy]) -> None:
        costs = (
            choice.transfer_time([copy.byte_count for copy in it]) for it in (fetched, returned)
        )
        self._balance = min(self._balance, ALLOWANCE + self._gain) - sum(costs)
        if self._balance < 0:
            self._balance, self._rest = ALLOWANCE / 4, self._next_rest
            self._next_rest *= 4


class HostProgram(Runner):
    """`used` gives the index among the inputs of each entry of the binary's signature."""

    def __init__(self, program: Runner, used: list[int], gain: float, on_gpu: Call | None) -> None:
        self._program, self._used, self.binary = program, used, program.binary
        entries = zip(used, self.binary.signature, strict=True)
        variables = [index for index, entry in entries if entry.is_variable]
        written = self.binary.function.written_indices.intersection(variables)
        self._call = HostCall(variables, written, gain, on_gpu)

    def run(self, inputs: Tensors) -> list[Tensor]:
        return self._call(self._program.run, inputs)

    def repeat(self, inputs: Tensors, counter: int, steps: int) -> list[Tensor]:
        return self._call(lambda local: self._program.repeat(local, counter, steps), inputs, steps)

    def restarted(self) -> Runner | None:
        fresh = self._program.restarted()
        return fresh and HostProgram(fresh, self._used, 0.0, None)


def of_region(native: Call, body: Function, on_gpu: Call) -> Call:
    """Beside the rest of its function, a region saves little more than its launches."""
    variables = [at for at, value in enumerate(body.arguments) if value.dtype == RESOURCE]
    gain = OpCounter().count(body.nodes) * calibration.figures().launch
    call = HostCall(variables, body.written_indices.intersection(variables), gain, on_gpu)
    return functools.partial(call, native)
