"""What the wrappers of a Program share."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from stepfuse.native import ops
from stepfuse.native.program import Binary

Call = Callable[[Sequence[Any]], list[Any]]


class Runner(Protocol):
    """A Program, or something that stands in for one."""

    binary: Binary
    operation_count: float
    byte_count: float

    def run(self, inputs: Sequence[Any]) -> list[Any]: ...

    def repeat(self, inputs: Sequence[Any], counter: int, steps: int) -> list[Any]: ...


class Wrapper:
    def __init__(self, program: Runner) -> None:
        self._program = program
        self.binary = program.binary
        self.operation_count, self.byte_count = program.operation_count, program.byte_count


def advanced(inputs: Sequence[Any], counter: int, steps: int) -> list[Any]:
    """The inputs of `repeat` after this many steps."""
    count = ops.constant(np.int64(int(inputs[counter]) + steps))
    return [*inputs[:counter], count, *inputs[counter + 1 :]]


def repeat_singly(call: Call, inputs: Sequence[Any], counter: int, steps: int) -> list[Any]:
    for step in range(steps):
        outputs = call(advanced(inputs, counter, step))
    return outputs
