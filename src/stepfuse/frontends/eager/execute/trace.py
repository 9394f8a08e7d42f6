"""One finished trace, ready to stand in for its statements."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from stepfuse.backend import core, ops, signals
from stepfuse.backend.fallback import Fallback
from stepfuse.backend.tensors import Call, Tensor
from stepfuse.devices.placement import OnGpu
from stepfuse.frontends.eager.execute.taped import Taped
from stepfuse.frontends.eager.guards.rebinding import Template
from stepfuse.frontends.eager.interpret import graph as graphs
from stepfuse.graph import model
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction
from stepfuse.jit.rewrites import Role

# Under a tape the backward pass repeats the forward one, which only pays while ops are small.
_MOST_ARITHMETIC_PER_TAPED_OP = 4e6


class NotCompiled(Exception):
    """The compiler has declined the graph."""


class StaysEager(Exception):
    """The guards hold, but the trace is not compiled yet, or its program has failed."""


@dataclass
class Use:
    referents: frozenset[int] = frozenset()  # The models, variables and the like, by identity.
    matches: int = 0  # How often the guards have held.


class Trace:
    """`step(G, L, execute)` checks the guards, runs, and returns the bound locals and the value."""

    step: Any
    is_in_debt: bool  # It has gone through a package, which the ledger has charged for.
    has_flow: bool  # It has branches or loops, so it can fail where eager code does not.
    template: Template | None = None  # Of `step`, if other models may stand in for its own.
    is_copy = False
    tensor_indices: list[int]  # The outputs that stand for tensors, and not for sizes or checks.

    def __init__(
        self, graph: Any, inputs: Sequence[Any], outputs: Sequence[Any], length: int, taped: bool
    ) -> None:
        self.length, self.is_taped = length, taped  # The first is in statements.
        self.work = graphs.work(graph.get_operations()) + graph.spared_ops
        self.hits, self.fallback = 0, Fallback()
        self.use, self.probation = Use(), 0.0  # The matches for which it stays eager.
        role = Role.EAGER_CODE if graph.is_eager else Role.GUARDED_GRAPH
        self._draws = graph.draws
        self._has_draws, self._output_count = bool(graph.draws), len(outputs)
        inputs, outputs = [*inputs, *self._draws.inputs()], [*outputs, *self._draws.outputs()]
        self._taped = Taped(graph, inputs, outputs) if taped else None
        self._concrete = (
            self._taped.concrete if self._taped else graphs.as_function(graph, inputs, outputs)
        )
        self._captures = list(self._concrete.captured_inputs)
        manner = OnGpu.OP_BY_OP if taped else OnGpu.AS_A_GRAPH
        self._native = NativeFunction(self._concrete, role=role, on_gpu=manner)
        self.is_dynamic = not all(tensor.shape.is_fully_defined() for tensor in inputs)
        self._program: Call | None = None  # Of any shapes that the guards let through.

    def blank(self) -> "Trace":
        """A copy that shares the program, for a `step` of its own."""
        blank = copy.copy(self)
        blank.step, blank.hits, blank.fallback, blank.is_copy = None, 0, Fallback(), True
        return blank

    def execute(self, inputs: list[tf.Tensor]) -> list[Any]:
        """Defers signals. Whoever binds the results, or meets an exception, resumes them."""
        self.use.matches += 1
        if self.use.matches <= self.probation:
            if self.use.matches == math.ceil(self.probation * policy.EARLY_SHARE):
                self._native.start_early(self.operands(inputs))
            raise StaysEager
        program = self._program or self.program(self.operands(inputs))
        signals.defer()
        if self._has_draws:
            outputs = self._draws.run(partial(self._run, program, inputs), self._output_count)
        else:
            outputs = self._run(program, inputs, [])
        if outputs is None:
            raise StaysEager  # Nothing has changed, and eager code now raises TensorFlow's error.
        if self._taped:
            self._taped.record(inputs, outputs)
            if not (self.hits or self.is_copy):
                self._taped.start_backward(inputs, outputs)
        return outputs

    def _run(self, program: Call, inputs: list[Tensor], drawn: list[Tensor]) -> Any:
        inputs += drawn + self._captures
        return self.fallback.run(program, None, inputs)

    @property
    def written_variables(self) -> list[int]:
        """Their places among the `operands`."""
        return model.read(self._concrete).written_variables

    def operands(self, inputs: list[tf.Tensor]) -> list[Any]:
        """All that the program takes, with zeros for what is drawn."""
        draws = [tf.zeros(tensor.shape, tensor.dtype) for tensor in self._draws.inputs()]
        return [*inputs, *draws, *self._captures]

    def once(self, operands: list[tf.Tensor]) -> Call:
        """For one call, TensorFlow takes less time than compiling. A GPU would round otherwise."""
        return self.program(operands) if ops.gpu() else NativeFunction(self._concrete).stock

    def program(self, operands: list[tf.Tensor]) -> Call:
        """Native code, or else one graph call on the GPU. Either may raise NativeFailure."""
        native = self._native
        if (program := native.program_for(operands)) is None:
            if not (native.gpu_choice and native.runs_as_a_graph()):
                raise NotCompiled
            self._program = native.call_on_gpu
            return self._program
        self._require_worthwhile(program.binary.compilation)
        self._program = program.run
        return self._program

    def lowered(self, inputs: list[tf.Tensor]) -> core.Compilation:
        """As `program`, but that nothing is built."""
        variant = self._native.lowered(self.operands(inputs))
        if variant and variant.binary:  # To be validated.
            return variant.binary.compilation
        if variant is None or variant.compilation is None:
            raise NotCompiled
        self._require_worthwhile(variant.compilation)
        return variant.compilation

    def _require_worthwhile(self, compilation: core.Compilation) -> None:
        if self._taped and compilation.operation_count > _MOST_ARITHMETIC_PER_TAPED_OP * self.work:
            raise NotCompiled
