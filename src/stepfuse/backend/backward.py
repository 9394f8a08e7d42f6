"""Backward functions that a gradient tape calls with no Python in between."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from stepfuse.backend import core, ops
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Tensors
from stepfuse.compat import private

# From the saved tensors, the tapes that have seen them and a gradient, to their gradients.
InPython = Callable[[list[Any], list[int], Any], list[Any]]


def identity() -> Callable[[Any], list[Any]]:
    return core.function("pass_backward") if ops.can_call_eagerly(False) else lambda it: [it]


class Backward:
    """`parts`, then the arguments of `in_python`, make a call.

    That goes to `in_python` until there is a program, and whenever the program will not do: under a
    tape, in a graph, or with other shapes.
    """

    def __init__(self, in_python: InPython) -> None:
        self._pass = core.Backward(in_python, private.pywrap_tfe.TFE_Py_TapeSetIsEmpty)
        self.has_program = False
        native = core.function("run_backward"), self._pass
        self.parts = native if ops.can_call_eagerly(False) else (in_python,)

    def use(self, program: Runner, captures: Tensors, is_connected: Sequence[bool]) -> None:
        """It takes the gradient, the saved tensors and the captures. It returns one gradient for
        each saved tensor that is connected."""
        if self.has_program or (direct := program.direct()) is None:
            return
        self.has_program, count, state = True, 1 + len(is_connected), self._pass
        run, constants, passed = direct
        places = {index: len(constants) + at for at, index in enumerate(passed)}
        inputs = [*[None] * count, *captures]
        state.operands = [*constants, *(inputs[index] for index in passed)]
        state.no_gradients = [None] * len(is_connected)
        state.operand_places = _array([places.get(index, -1) for index in range(count)])
        state.output_places = _array([at for at, it in enumerate(is_connected) if it])
        state.run = run  # Last, as another thread may be calling.


def _array(numbers: list[int]) -> Any:
    return (ctypes.c_int32 * len(numbers))(*numbers)
