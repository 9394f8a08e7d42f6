"""What a trace knows of the branches and loops that it has put in its graph."""

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.graph_break import GraphBreak

_MOST_CONSTRUCTS = 300


class Arm(private.BranchGraph):
    """One side of a branch in the user's code. Unlike a loop's body, it may change a list."""


class Flow:
    def __init__(self, root: Any, is_allowed: bool) -> None:
        self._root, self.is_allowed = root, is_allowed
        self.has_array = False
        self.graphs: dict[Any, None] = {}  # The user's arms and bodies, outermost first.
        self.results: dict[int, Any] = {}  # Of branches and loops, by identity.
        self.sources: set[int] = set()  # Of the gradients through them, by identity.
        self.lists_variables = False  # The user's code has asked a tape for those it has watched.
        self._count = 0

    def begin(self) -> None:
        """A branch or a loop is about to be decided by a tensor."""
        self._count += 1
        if not self.is_allowed or self._count > _MOST_CONSTRUCTS:
            raise GraphBreak("Python needs the value of a tensor")

    def note_graph(self) -> None:
        """The user's code is running in the current graph."""
        if (graph := current_graph()) is not self._root:
            self.graphs[graph] = None

    def note_results(self, values: Iterable[Any]) -> None:
        self.results.update({id(value): value for value in values})

    @property
    def is_used(self) -> bool:
        return self.has_array or bool(self.graphs)


def current_graph() -> Any:
    return tf.compat.v1.get_default_graph()


def outside_arms(graph: tf.Graph) -> Any:
    while type(graph) is Arm:
        graph = graph.outer_graph
    return graph


def require(condition: Any) -> None:
    """Unless this holds the trace fails, and its statements run eagerly."""
    tf.raw_ops.Assert(condition=condition, data=[condition])


def tied(items: Iterable[Any]) -> Iterator[Any]:
    """An iterator that only its own graph may use up, since both arms of a branch are traced."""
    home = current_graph()

    def walk() -> Iterator[Any]:
        for item in items:
            if current_graph() is not home:
                raise GraphBreak("an iterator is used in a loop or a branch")
            yield item

    return walk()
