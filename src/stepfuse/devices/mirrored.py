"""Runs a program on the host for variables that live on another device.

They are copied in before each native call and back before it returns, so nothing else can ever see
a stale one. One call of `fit` runs up to a thousand steps, which share that cost.
"""

from typing import Any

import tensorflow as tf

from stepfuse.backend import ops, variables
from stepfuse.backend.fallback import NativeFailure
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import private


class MirroredProgram(Runner):
    """`used` gives the index among the inputs of each entry of the binary's signature."""

    def __init__(self, program: Runner, used: list[int]) -> None:
        self._program, self.binary = program, program.binary
        self._entries = list(zip(used, self.binary.signature, strict=True))
        self._written = self.binary.function.written_indices

    def run(self, inputs: Tensors) -> list[Tensor]:
        return self._on_host(self._program.run, inputs)

    def repeat(self, inputs: Tensors, counter: int, steps: int) -> list[Tensor]:
        return self._on_host(lambda local: self._program.repeat(local, counter, steps), inputs)

    def _on_host(self, call: Call, inputs: Tensors) -> list[Tensor]:
        host, local = ops.host(), list(inputs)
        mirrors: dict[int, Any] = {}
        changing = []
        try:
            for index, entry in self._entries:
                tensor = inputs[index]
                if tensor.device == host:
                    continue
                if not entry.is_variable:
                    local[index] = private.copy_to_device(tensor, host)
                    continue
                if id(tensor) not in mirrors:
                    mirrors[id(tensor)] = variables.create(variables.read(tensor, entry.dtype))
                local[index] = mirrors[id(tensor)]
                if index in self._written:
                    changing.append((tensor, local[index], entry.dtype))
        except tf.errors.OpError:
            raise NativeFailure from None
        try:
            return call(local)
        finally:  # A failure or Ctrl-C may come after some steps have finished.
            _write_back(changing)


def _write_back(changing: list[tuple[Any, Any, int]]) -> None:
    """All of them, even if Ctrl-C comes meanwhile."""
    try:
        while changing:
            handle, mirror, dtype = changing[-1]
            variables.assign(handle, variables.read(mirror, dtype))
            changing.pop()
    except KeyboardInterrupt:
        _write_back(changing)
        raise
