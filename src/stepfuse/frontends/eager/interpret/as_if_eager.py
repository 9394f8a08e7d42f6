"""Makes the ops and calls in a trace's graph behave as they do in eager code."""

import re
from typing import Any

import tensorflow as tf

from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.interpret.graph import EagerGraph
from stepfuse.frontends.eager.random.stateless import STATELESS_FORMS

_NUMBER_OF_SCOPE = re.compile(r"_\d+/")


class _Replaced:
    """Stands for an op that now ends in `result`, as far as TensorFlow's op wrappers look."""

    def __init__(self, result: tf.Tensor, operation: tf.Operation | None = None) -> None:
        self.outputs, self._operation = [result], operation
        self.inputs = operation.inputs if operation else ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._operation, name, lambda _attribute: None)


def creating_ops(stock: Method) -> Method:
    def create_op(graph: tf.Graph, op_type: str, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if type(graph) is EagerGraph and op_type in STATELESS_FORMS:
            types = {name: kept.type for name, kept in kwargs["attrs"].items() if kept.type}
            return _Replaced(graph.draws.add(op_type, list(inputs), types))
        if type(graph) is EagerGraph and op_type == "Squeeze":
            shape, axes = inputs[0].shape, kwargs["attrs"]["squeeze_dims"].list.i
            if not axes and shape.rank and not shape.is_fully_defined():
                return _Replaced(_squeezed(inputs[0]))
        if isinstance(name := kwargs.get("name"), str) and _is_taken(graph, name):
            kwargs["name"] = name.rstrip("/")
        operation = stock(graph, op_type, inputs, *args, **kwargs)
        # In a graph, Keras's crossentropies look behind these two for the logits, and then use
        # another formula. An eager tensor does not tell which op made it.
        if op_type in ("Sigmoid", "Softmax") and _stands_for_eager_code(graph):
            [result] = operation.outputs
            identity = stock(graph, "Identity", [result], [result.dtype])
            return _Replaced(identity.outputs[0], operation)
        return operation

    return create_op


def naming_scopes(enter: Method) -> Method:
    """A graph numbers the scopes of one name, and packages name their objects after those."""

    def enter_as_if_eager(scope: Any) -> str:
        name = enter(scope)
        if scope.name.endswith("/") or not _stands_for_eager_code(flow.current_graph()):
            return name
        return _NUMBER_OF_SCOPE.sub("/", name) if not name.endswith(f"{scope.name}/") else name

    return enter_as_if_eager


def _is_taken(graph: Any, name: str) -> bool:
    """Whether an op is to be named after a scope, and another one has been."""
    if not name.endswith("/") or not _stands_for_eager_code(graph):
        return False
    if not hasattr(graph, "names_from_scopes"):
        graph.names_from_scopes = set()
    is_taken = name in graph.names_from_scopes
    graph.names_from_scopes.add(name)
    return is_taken


def watched(select: Method) -> Method:
    """A `tf.function` under a tape is traced in the form that eager code runs.

    That form returns what its gradient would need, which keeps Grappler from rewriting that.
    """

    def select_as_if_eager(function: Any, args: Any, gradients: int, is_eager: bool) -> Any:
        is_eager = is_eager or isinstance(tf.compat.v1.get_default_graph(), EagerGraph)
        return select(function, args, gradients, is_eager)

    return select_as_if_eager


def _stands_for_eager_code(graph: tf.Graph) -> bool:
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return isinstance(graph, EagerGraph) and graph.is_eager


def _squeezed(tensor: tf.Tensor) -> Any:
    """The rank stays known, since the trace fails if a dynamic dimension is one."""
    sizes = tf.gather(
        tf.shape(tensor), [at for at, size in enumerate(tensor.shape) if size is None]
    )
    flow.require(tf.reduce_all(sizes != 1))
    axes = [axis for axis, size in enumerate(tensor.shape) if size == 1]
    return tf.squeeze(tensor, axes) if axes else tf.identity(tensor)
