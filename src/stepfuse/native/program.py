"""One compiled specialization, loaded and ready to run."""

import copy
import ctypes
import functools
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.graph.model import Function
from stepfuse.graph.partition import STATEFUL_OP
from stepfuse.graph.signature import Signature
from stepfuse.native import core, ops
from stepfuse.private import context, execute


class NativeFailure(Exception):
    """A run failed and wrote to no variable: replay it on TensorFlow, which raises its error."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.completed = message if type(message) is int else 0  # The runs of `repeat` that finished.


@dataclass(eq=False)
class Binary:
    """A program in a slot of the runtime."""

    function: Function
    signature: Signature  # Of the arguments that the function uses.
    slot: int
    source_path: Path | None  # The generated C, if it is in the cache.
    seeds: tuple[int, ...]
    operation_count: float
    byte_count: float
    compilation: Any

    def __post_init__(self) -> None:
        weakref.finalize(self, core.function("release_memory")).atexit = False


# Takes the inputs. Returns a list of outputs, or a message that says why it failed.
_Bound = Callable[[list[Any]], Any]


class Streams:
    """Holds a set of the runtime's random streams."""

    def __init__(self, address: int | None) -> None:
        if not address:
            raise MemoryError
        self.address = address
        weakref.finalize(self, core.function("streams_free"), address).atexit = False

    @classmethod
    def at_start(cls, key: int, seeds: Sequence[int]) -> "Streams":
        array = (ctypes.c_int64 * len(seeds))(*seeds)
        return cls(core.function("streams_new")(key, array, len(seeds) // 2))


class DirectCaller:
    """The program's random streams are those of `streams` from `first` on, or else unseeded."""

    def __init__(
        self, slot: int, output_count: int, streams: Streams | None = None, first: int = 0
    ) -> None:
        self._fields = slot, context.context()._handle, ops.host().encode(), output_count
        self._streams, self._first = streams, first

    def bind(self, counter: int, steps: int) -> _Bound:
        address = self._streams.address if self._streams else None
        request = core.EagerCall(*self._fields, counter, steps, address, self._first)
        return functools.partial(core.call_eagerly(), ctypes.byref(request))


class OpCaller:
    """Callers with one nonzero `stream_key` share random streams."""

    def __init__(
        self,
        slot: int,
        output_dtypes: list[int],
        device: str,
        seeds: Sequence[int],
        stream_key: int,
    ) -> None:
        self._execute = functools.partial(execute, context.context()._handle, device, STATEFUL_OP)
        self._output_dtypes = output_dtypes
        self._attributes = ("program_set", slot, "Tout", output_dtypes, "seeds", list(seeds))
        self._sharing = ("stream_key", stream_key, "shares_streams", bool(stream_key))

    def bind(self, counter: int, steps: int) -> _Bound:
        extra = [ops.constant(np.int64(steps))] if counter >= 0 else []
        attributes = (*self._attributes, *self._sharing, "counter", counter, "Tin")

        def call(inputs: list[Any]) -> Any:
            inputs = inputs + extra
            dtypes = [tensor._datatype_enum() for tensor in inputs]
            try:
                return self._execute(inputs, (*attributes, dtypes), len(self._output_dtypes))
            except tf.errors.OpError as error:
                return error.message

        return call


class Program:
    """A whole graph as native code, for inputs of certain dtypes and shapes.

    Inputs are eager tensors: the function's flat inputs, then its captures. They are checked on
    every call, so ones that do not fit raise NativeFailure. `used` gives the place among them of
    each entry of the binary's signature. Programs with one `stream_key` share random streams.
    """

    def __init__(
        self, binary: Binary, used: list[int], constants: list[Any], device: str, stream_key: int
    ) -> None:
        self.binary = binary
        self.operation_count = binary.operation_count  # The arithmetic of one run, estimated.
        self.byte_count = binary.byte_count  # Its memory traffic, estimated.
        placed = list(zip(used, binary.signature, strict=True))
        self._aliases = [(at, used[e.same_as]) for at, e in placed if e.same_as is not None]
        self._passed = [place for place, entry in placed if entry.same_as is None]
        self._constants = constants
        self.is_callable_directly = device == ops.host() and ops.can_call_eagerly(
            any(entry.is_variable for entry in binary.signature)
        )
        self.stream_key = stream_key if any(binary.seeds) else 0
        self._as_given = not constants and len(self._passed) == len(binary.function.arguments)

        # The op's kernel holds seeded streams, and places the outputs on other devices.
        needs_op = any(binary.seeds) or len(binary.seeds) > 2 * core.EAGER_STREAMS
        if needs_op or not self.is_callable_directly:
            dtypes = [value.dtype for value in binary.function.results]
            self._caller: DirectCaller | OpCaller = OpCaller(
                binary.slot, dtypes, device, binary.seeds, self.stream_key
            )
        else:
            self._caller = DirectCaller(binary.slot, len(binary.function.results))
        self._once = self._caller.bind(-1, 1)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The cheapest possible call. Returns the flat outputs."""
        if not self._as_given or type(inputs) is not list:
            inputs = self._arrange(inputs)
        outputs = self._once(inputs)
        if type(outputs) is list:
            return outputs
        raise NativeFailure(outputs)

    def repeat(self, inputs: Sequence[Any], counter: int, steps: int) -> list[Any]:
        """Run `steps` times in one native call, and return the last run's outputs.

        The scalar int64 input number `counter` goes up by one after each run.
        """
        # A counter that the graph ignores is given a place past the last input.
        place = self._passed.index(counter) if counter in self._passed else len(self._passed)
        outputs = self._caller.bind(len(self._constants) + place, steps)(self._arrange(inputs))
        if type(outputs) is list:
            return outputs
        raise NativeFailure(outputs)

    def _arrange(self, inputs: Sequence[Any]) -> list[Any]:
        for place, first in self._aliases:
            if inputs[place] is not inputs[first]:
                raise NativeFailure("inputs that were one variable are now two")
        return self._constants + [inputs[place] for place in self._passed]


def restarted(program: object) -> Program | None:
    """A copy with random streams of its own, which `tf.random.set_seed` leaves alone."""
    if not (isinstance(program, Program) and program.is_callable_directly):
        return None
    twin, binary = copy.copy(program), program.binary
    streams = Streams.at_start(program.stream_key, binary.seeds)
    twin._caller = DirectCaller(binary.slot, len(binary.function.results), streams)
    twin._once = twin._caller.bind(-1, 1)
    return twin
