"""A `tf.function` that takes one batch with `next(iterator)`: we fetch it, and call the rest whole.

As a region beside the fetch, a small step would spend its time in TensorFlow's executor.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.graph.model import ARGUMENT, Function, Node, Value
from stepfuse.graph.partition import standalone
from stepfuse.graph.support import PLAIN_DTYPES, Support
from stepfuse.hooks.direct import behind, fetch, has_stand_in, with_real_iterators
from stepfuse.native import core, ops
from stepfuse.native.function import NativeFunction
from stepfuse.native.placement import accelerator
from stepfuse.native.runner import Call
from stepfuse.native.specializer import report_fault
from stepfuse.native.twins import call_twin, register


def caller(atomic: Any, native: NativeFunction, inputs: Sequence[Any]) -> Call:
    """What runs this function, on inputs among which may be the stand-ins of iterators."""
    if "_stepfuse_fetching" not in vars(atomic):
        try:
            node = _lone_fetch(native)
            atomic._stepfuse_fetching = node and _Fetching(weakref.proxy(atomic), native, node)
        except Exception as error:
            atomic._stepfuse_fetching = None
            report_fault(error)
    if atomic._stepfuse_fetching or not has_stand_in(inputs):
        return atomic._stepfuse_fetching or native
    return lambda given: native(with_real_iterators(given))


def holds_streams(atomic: Any) -> bool:
    """Whether its seeded draws have begun in the function without the fetch."""
    return bool((fetching := vars(atomic).get("_stepfuse_fetching")) and fetching.rest.seeded)


def _lone_fetch(native: NativeFunction) -> Node | None:
    """If nothing must run before it, nothing else uses its iterator, and all else may compile."""
    function = native.function
    fetches = [node for node in function.nodes if node.op == "IteratorGetNext"]
    if len(fetches) != 1 or function.uses_xla or accelerator():
        return None
    [node], [iterator] = fetches, fetches[0].inputs
    users = [user for user in function.nodes if iterator in user.inputs]
    if node.controls or iterator.node.op != ARGUMENT or users != [node]:
        return None
    if not PLAIN_DTYPES.issuperset([*node.dtypes, *(value.dtype for value in function.results)]):
        return None
    obstacles = Support(core.lowered_ops(), ops.host()).obstacles(function)
    is_lone = all(obstacle.node is node for obstacle in obstacles)
    return node if is_lone and not (function.seeded and native.ran_on_stock) else None


class _Fetching:
    def __init__(self, atomic: Any, native: NativeFunction, node: Node) -> None:
        self._atomic, self._place = atomic, node.inputs[0].node.definition
        batch = node.operation().outputs
        self._dtypes = [tensor.dtype for tensor in batch]
        self._shapes = [tensor.shape for tensor in batch]
        function = native.function
        arguments = function.arguments + [Value(node, at) for at in range(len(batch))]
        nodes = [other for other in function.nodes if other is not node]
        rest = standalone(Function(function.definition, arguments, nodes, function.results))
        self.rest = NativeFunction(_Rest(atomic, rest, batch))

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        resource = inputs[self._place]
        iterator = behind(resource)
        batch = iterator.take() if iterator else fetch(resource, self._dtypes, self._shapes)
        if batch is not None:
            return self.rest([*inputs, *batch])
        # TensorFlow raises its own error, having run what needs no batch.
        ended = iter(tf.data.Dataset.range(0))._iterator_resource
        return self._atomic.call_flat(*(ended if one is resource else one for one in inputs)) or []


class _Rest:
    """The AtomicFunction without its fetch. It keeps the traced graph, which knows users' lines."""

    def __init__(self, atomic: Any, definition: Any, batch: list[Any]) -> None:
        self._atomic, self.cached_definition = atomic, definition
        self.graph = _Graph(atomic.graph, [*atomic.graph.inputs, *batch])
        register(self, [definition])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._atomic, name)

    def call_flat(self, *inputs: Any) -> list[Any]:
        signature = self.cached_definition.signature
        return call_twin(self._atomic, signature.name, inputs, len(signature.output_arg))


class _Graph:
    def __init__(self, graph: Any, inputs: list[Any]) -> None:
        self._graph, self.inputs = graph, inputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)
