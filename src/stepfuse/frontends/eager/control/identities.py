"""Which tensor object a branch or a loop has passed on, which `is` and a later tape can tell.

Each tensor that crosses such an edge takes along a number that stands for the object.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_ROOM = 1_000_003  # For the tensors of one trace, and for the trips of one loop.


class Identities:
    def __init__(self) -> None:
        self._fixed: dict[int, tuple[Any, int]] = {}  # By `id`: the tensor, and its number.
        self._passed: dict[int, tuple[Any, Any]] = {}  # Likewise, where only running tells it.
        self._trips: dict[Any, Any] = {}  # For each loop's body, a number for the trip.

    def begin_trip(self, count: Any) -> None:
        """The current graph is a loop's body, which makes other objects on each trip."""
        graph = count.graph
        self._trips[graph] = (
            self._trip_of(graph.outer_graph) + tf.cast(count + 1, tf.int64)
        ) * _ROOM

    def number_of(self, tensor: Any) -> Any:
        """As a tensor of the current graph."""
        if id(tensor) in self._passed:
            return self._passed[id(tensor)][1]
        _, number = self._fixed.setdefault(id(tensor), (tensor, len(self._fixed)))
        return tf.convert_to_tensor(self._trip_of(tensor.graph) + number, tf.int64)

    def note(self, tensor: Any, number: Any) -> None:
        """This tensor has come out of a branch or a loop, with this number."""
        self._passed[id(tensor)] = tensor, number

    def passed_number(self, tensor: Any) -> Any:
        return self._passed.get(id(tensor), (None, None))[1]

    def fixed_numbers(self) -> Iterator[tuple[Any, int]]:
        return iter(self._fixed.values())

    def _trip_of(self, graph: Any) -> Any:
        while graph is not None and graph not in self._trips:
            graph = getattr(graph, "outer_graph", None)
        return self._trips.get(graph, 0)
