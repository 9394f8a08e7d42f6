"""A concrete function that Keras's hooks call directly."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.jit.function import NativeFunction

HEAVY_OPERATIONS = 1e8


class Traced:
    """A concrete function, called with flat tensors."""

    def __init__(self, concrete: private.ConcreteFunction) -> None:
        self.concrete = concrete
        self.native = NativeFunction.of(concrete)
        deferred = concrete.graph.deferred_external_captures
        self._captures = None if deferred else concrete.captured_inputs

    def rebound(self, handles: dict[int, Tensor]) -> "Traced":
        """The same function and programs on other variables, given by the `id` of each old one."""
        other = copy.copy(self)
        other._captures = [handles.get(id(tensor), tensor) for tensor in self._captures or ()]
        return other

    def inputs(self, tensors: list[Tensor]) -> list[Tensor]:
        return tensors + (self._captures or self.concrete.captured_inputs)

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        return self.native(self.inputs(tensors))

    def inline(self, tensors: list[Tensor]) -> Any:
        """Adds a call of it to the graph that is being traced."""
        return private.call_flat(self.concrete, tensors, self.inputs([]))

    def is_heavy(self, tensors: list[Tensor]) -> bool:
        """Whether it is compiled, and so long that the Python around it does not matter."""
        program = self.native.program_for(self.inputs(tensors))
        return program is not None and program.binary.compilation.operation_count > HEAVY_OPERATIONS

    def pack(self, outputs: list[Tensor]) -> Any:
        """Flat outputs in the structure that the Python function returned."""
        if self.names is not None:
            return {name: outputs[index] for name, index in self.names.items()}
        return self.concrete.function_type.pack_output(outputs)

    @functools.cached_property
    def names(self) -> dict[str, int] | None:
        """The index of each output, if the function returns a flat dict of tensors."""
        result = self.concrete.structured_outputs
        if type(result) is dict and all(isinstance(value, tf.Tensor) for value in result.values()):
            return {name: sorted(result).index(name) for name in result}
        return None


def trace(function: Callable[..., Any], specs: Sequence[Any] = ()) -> Traced:
    return Traced(tf.function(function, autograph=False).get_concrete_function(*specs))
