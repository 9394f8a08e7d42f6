"""One compiled specialization, loaded and ready to run."""

import copy
import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.backend.fallback import NativeFailure
from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private
from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.model import Function
from stepfuse.graph.signature import Signature

# From a list of inputs to a list of outputs. If a run fails, to the count of runs before it.
RawCall = Callable[[list[Tensor]], Any]
_WORK_PER_CALL_OUT = 2e6  # A guess, in operations: we cannot see into TensorFlow's kernels.


@dataclass(eq=False)
class Binary:
    """A compilation that has been loaded into a program set of the runtime."""

    function: Function
    signature: Signature  # Of the arguments that the function uses.
    program_set: int
    compilation: core.Compilation

    def __post_init__(self) -> None:
        self.work = self.compilation.operation_count + self.compilation.byte_count  # Of one run.
        self.work += self.compilation.call_out_count * _WORK_PER_CALL_OUT
        weakref.finalize(self, core.function("release_memory")).atexit = False


class Streams:
    """Holds a set of the runtime's random streams."""

    def __init__(self, address: int | None) -> None:
        if not address:
            raise MemoryError
        self.address = address
        weakref.finalize(self, core.function("streams_free"), address).atexit = False


def direct_call(
    program_set: int, output_count: int, streams: Streams | None, first: int, *repeats: int
) -> RawCall:
    """A call without TensorFlow's dispatch. It draws from the `streams` from `first` on, or else
    unseeded numbers. `repeats` is nothing, or the counter's index and the number of runs."""
    target = program_set, private.context_handle(private.eager_context()), ops.host().encode()
    address = streams and streams.address
    request = core.EagerCall(*target, output_count, *(repeats or (-1, 1)), address, first)
    request.keeps_alive = streams
    return functools.partial(core.function("call_eagerly"), ctypes.byref(request))


def op_call(
    program_set: int, dtypes: list[int], device: str, seeds: Sequence[int], key: int, *repeats: int
) -> RawCall:
    """A call through our op. Kernels with one nonzero `key` share their random streams."""
    counter, steps = repeats or (-1, 1)
    # To repeat, the op takes the number of runs as a last input, and returns how many finished.
    extra = [ops.constant(np.int64(steps))] if repeats else []
    dtypes = dtypes + [tf.int64.as_datatype_enum] * len(extra)
    attributes = ("program_set", program_set, "Tout", dtypes, "seeds", list(seeds))
    sharing = ("stream_key", key, "shares_streams", bool(key))
    last = (*attributes, *sharing, "counter", counter, "guarded", bool(repeats), "Tin")

    def call(inputs: list[Tensor]) -> Any:
        inputs = inputs + extra
        given = [*map(private.datatype_enum, inputs)]
        try:
            outputs = ops.run(device, ops.STATEFUL_OP, inputs, len(dtypes), *last, given) or []
        except tf.errors.OpError:
            return 0
        return completed if repeats and (completed := int(outputs.pop())) < steps else outputs

    return call


def checked(outputs: Any) -> list[Tensor]:
    """The result of a RawCall, unless it has failed."""
    if type(outputs) is list:
        return outputs
    raise NativeFailure(outputs)


class Runner:
    """A Program, or a wrapper around one. Its calls may raise NativeFailure."""

    binary: Binary

    def run(self, inputs: Tensors) -> list[Tensor]:
        raise NotImplementedError

    def repeat(self, inputs: Tensors, counter: int, steps: int) -> list[Tensor]:
        """Runs `steps` times in one native call, and returns the last run's outputs.

        The scalar int64 input number `counter` goes up by one after each run.
        """
        raise NotImplementedError

    def restarted(self) -> "Runner | None":
        """A copy with new random streams of its own, which `tf.random.set_seed` leaves alone."""
        return None

    def direct(self) -> tuple[RawCall, list[Tensor], list[int]] | None:
        """If a run is just one call: that call, its first operands, and the inputs that follow."""
        return None


class Program(Runner):
    """A whole graph as native code, for inputs of certain dtypes and shapes.

    Inputs are the function's flat inputs, then its captures. Ones that do not fit fail the call.
    `used` gives the index among them of each entry of the binary's signature.
    """

    def __init__(
        self, binary: Binary, used: list[int], constants: list[Tensor], device: str, stream_key: int
    ) -> None:
        self.binary, self._constants = binary, constants
        entries, seeds = list(zip(used, binary.signature, strict=True)), binary.compilation.seeds
        self._aliases = [(at, used[e.same_as]) for at, e in entries if e.same_as is not None]
        self._passed = [index for index, entry in entries if entry.same_as is None]
        self._as_given = not constants and len(self._passed) == len(binary.function.arguments)
        self._key = stream_key if any(seeds) else 0
        has_variables = any(entry.dtype == RESOURCE for entry in binary.signature)
        self._is_local = device == ops.host() and ops.can_call_eagerly(has_variables)

        # The op's kernel holds seeded streams, and puts the outputs on other devices.
        dtypes, number = [value.dtype for value in binary.function.results], binary.program_set
        self._bind = functools.partial(direct_call, number, len(dtypes), None, 0)
        if any(seeds) or len(seeds) > 2 * core.EAGER_STREAMS or not self._is_local:
            self._bind = functools.partial(op_call, number, dtypes, device, seeds, self._key)
        self._once = self._bind()

    def run(self, inputs: Tensors) -> list[Tensor]:
        if not self._as_given or type(inputs) is not list:
            inputs = self._arrange(inputs)
        return outputs if type(outputs := self._once(inputs)) is list else checked(outputs)

    def repeat(self, inputs: Tensors, counter: int, steps: int) -> list[Tensor]:
        # A counter that the graph ignores is given an index past the last input.
        index = self._passed.index(counter) if counter in self._passed else len(self._passed)
        return checked(self._bind(len(self._constants) + index, steps)(self._arrange(inputs)))

    def restarted(self) -> Runner | None:
        if not self._is_local:
            return None
        fresh, binary, seeds = copy.copy(self), self.binary, self.binary.compilation.seeds
        array = (ctypes.c_int64 * len(seeds))(*seeds)
        streams = Streams(core.function("streams_new")(self._key, array, len(seeds) // 2))
        fresh._once = direct_call(binary.program_set, len(binary.function.results), streams, 0)
        return fresh

    def direct(self) -> tuple[RawCall, list[Tensor], list[int]] | None:
        return None if self._aliases else (self._once, self._constants, self._passed)

    def _arrange(self, inputs: Tensors) -> list[Tensor]:
        for index, first in self._aliases:
            if inputs[index] is not inputs[first]:  # It was compiled for one shared variable.
                raise NativeFailure
        return self._constants + [inputs[index] for index in self._passed]
