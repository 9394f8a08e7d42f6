"""One compiled specialization, loaded and ready to run."""

import re
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from stepfuse.graph.model import Function
from stepfuse.graph.partition import STATEFUL_OP
from stepfuse.graph.signature import RESOURCE, Signature
from stepfuse.native import core, ops
from stepfuse.private import EagerTensor, context, execute

_INT64 = tf.int64.as_datatype_enum


class NativeFailure(Exception):
    """A run failed and wrote to no variable: replay it on TensorFlow, which raises its error."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        count = re.search(r"after (\d+) runs", message)
        self.completed = int(count[1]) if count else 0  # The runs of `repeat` that finished.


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

    def __post_init__(self) -> None:
        weakref.finalize(self, core.function("release_memory")).atexit = False


class Program:
    """A whole graph as native code, for inputs of certain dtypes and shapes.

    Inputs are eager tensors: the function's flat inputs, then its captures. The op checks them on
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
        self.variable_places = [place for place, entry in placed if entry.is_variable]
        self._aliases = [(at, used[e.same_as]) for at, e in placed if e.same_as is not None]
        self._passed = [place for place, entry in placed if entry.same_as is None]
        self._constants = constants
        self._as_given = not constants and len(self._passed) == len(binary.function.arguments)

        self._context = context.context()._handle
        self._device = device
        self._output_count = len(binary.function.results)
        self._dtypes = [tensor._datatype_enum() for tensor in constants]
        self._dtypes += [
            RESOURCE if entry.is_variable else entry.dtype
            for entry in binary.signature
            if entry.same_as is None
        ]
        self._fixed: tuple[Any, ...] = ("slot", binary.slot)
        self._fixed += ("Tout", [value.dtype for value in binary.function.results])
        if binary.seeds:
            self._fixed += ("seeds", list(binary.seeds), "stream_key", stream_key)
        self._attributes = ("Tin", self._dtypes, *self._fixed)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The cheapest possible call. Returns the flat outputs."""
        if not self._as_given or type(inputs) is not list:
            inputs = self._arrange(inputs)
        try:
            return execute(
                self._context,
                self._device,
                STATEFUL_OP,
                inputs,
                self._attributes,
                self._output_count,
            )
        except tf.errors.OpError as error:
            raise NativeFailure(error.message) from None

    def repeat(self, inputs: Sequence[Any], counter: int, steps: int) -> list[Any]:
        """Run `steps` times in one op call, and return the last run's outputs.

        The scalar int64 input number `counter` goes up by one after each run.
        """
        arranged = [*self._arrange(inputs), EagerTensor(steps, self._device, _INT64)]
        # A graph that ignores its counter lets the count of steps stand in for it.
        place = self._passed.index(counter) if counter in self._passed else len(self._passed)
        attributes = ("Tin", [*self._dtypes, _INT64], "counter", len(self._constants) + place)
        try:
            return execute(
                self._context,
                self._device,
                STATEFUL_OP,
                arranged,
                attributes + self._fixed,
                self._output_count,
            )
        except tf.errors.OpError as error:
            raise NativeFailure(error.message) from None

    def _arrange(self, inputs: Sequence[Any]) -> list[Any]:
        for place, first in self._aliases:
            if inputs[place] is not inputs[first]:
                raise NativeFailure("inputs that were one variable are now two")
        return self._constants + [inputs[place] for place in self._passed]


def device_for(inputs: Sequence[Any]) -> str:
    """The local CPU that holds the variables among `inputs`. Raises core.Declined."""
    host = ops.host()
    for device in {tensor.device for tensor in inputs}:
        if not device.startswith(host.removesuffix("0")):
            raise core.Declined("device", f"an input is on {device}")
    homes = {tensor.device for tensor in inputs if tensor._datatype_enum() == RESOURCE}
    if len(homes) > 1:
        raise core.Declined("device", "the variables are on several devices")
    return homes.pop() if homes else host
