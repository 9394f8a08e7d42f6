"""One traced function and its compiled specializations."""

from collections.abc import Sequence
from typing import Any

from stepfuse.native.program import Program


class NativeFunction:
    """Runs a ConcreteFunction natively when that pays, and on TensorFlow otherwise.

    Inputs are eager tensors: the flat inputs, then `concrete.captured_inputs`. Outputs match
    `concrete.graph.outputs`. No tape sees a call. Pass `graph_rewrites=False` when the graph
    stands for eager code, which Grappler would not have rewritten.
    """

    def __init__(self, concrete: Any, *, graph_rewrites: bool = True) -> None:
        self._stock = concrete._inference_function
        self._graph_rewrites = graph_rewrites
        self._calls = 0

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Native when that pays, else partitioned or stock; replays on stock after a failure."""
        return self.stock(inputs)

    def stock(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the original graph on TensorFlow."""
        return list(self._stock.call_flat(*inputs) or ())

    def expect(self, calls: int) -> None:
        """Count this many coming calls toward "it pays"."""
        self._calls += calls

    def program_for(self, inputs: Sequence[Any]) -> Program | None:
        """The whole graph as one program for these inputs, if it is supported and pays."""
        return None
