"""One compiled specialization, loaded and ready to run."""

from collections.abc import Sequence
from typing import Any


class NativeFailure(Exception):
    """A run failed and wrote to no variable: replay it on TensorFlow, which raises its error."""

    def __init__(self, message: str, completed: int = 0) -> None:
        super().__init__(message)
        self.completed = completed  # The runs of `Program.repeat` that finished before it.


class Program:
    """A whole graph as native code, for inputs of certain dtypes and shapes.

    Inputs are eager tensors: the function's flat inputs, then its captures. The op checks them on
    every call, so ones that do not fit raise NativeFailure.
    """

    operation_count: float  # The arithmetic of one run, estimated.
    byte_count: float  # Its memory traffic, estimated.

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The cheapest possible call. Returns the flat outputs."""
        raise NotImplementedError

    def repeat(self, inputs: Sequence[Any], counter: int, steps: int) -> list[Any]:
        """Run `steps` times in one op call, and return the last run's outputs.

        The scalar int64 input number `counter` goes up by one after each run.
        """
        raise NotImplementedError
