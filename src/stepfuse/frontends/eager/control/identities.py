"""Which tensor object a branch or a loop has passed on, which `is` and a later tape can tell.

Each tensor that crosses such an edge takes along a number that stands for the object.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_ROOM = 1_000_003  # For the tensors of one trace, and for the iterations of one loop.


class Identities:
    def __init__(self) -> None:
        self._fixed: dict[int, tuple[Any, int]] = {}  # By `id`: the tensor, and its number.
        self._passed: dict[int, tuple[Any, Any]] = {}  # Those whose number is known at run time.
        self._iterations: dict[Any, Any] = {}  # For each loop's body, a number for the iteration.

    def begin_iteration(self, count: Any) -> None:
        """The current graph is a loop's body, which makes other objects on each iteration."""
        graph = count.graph
        number = self._iteration_of(graph.outer_graph) + tf.cast(count + 1, tf.int64)
        self._iterations[graph] = number * _ROOM

    def number_of(self, tensor: tf.Tensor) -> Any:
        """The number that identifies the tensor's object, as a tensor of the current graph."""
        if id(tensor) in self._passed:
            return self._passed[id(tensor)][1]
        _, number = self._fixed.setdefault(id(tensor), (tensor, len(self._fixed)))
        return tf.convert_to_tensor(self._iteration_of(tensor.graph) + number, tf.int64)

    def note(self, tensor: tf.Tensor, number: Any) -> None:
        """This tensor has come out of a branch or a loop, with this number."""
        self._passed[id(tensor)] = tensor, number

    def passed_number(self, tensor: tf.Tensor) -> Any:
        return self._passed.get(id(tensor), (None, None))[1]

    def fixed_numbers(self) -> Iterator[tuple[Any, int]]:
        return iter(self._fixed.values())

    def _iteration_of(self, graph: tf.Graph) -> Any:
        while graph is not None and graph not in self._iterations:
            graph = getattr(graph, "outer_graph", None)
        return self._iterations.get(graph, 0)
