"""Cuts a `tf.function` where it reads its input: at `next(iterator)`, and at loops over datasets.

Python runs those parts. In TensorFlow's executor they would take far longer than a small step.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.derived import DerivedFunction
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import private
from stepfuse.diagnostics import report
from stepfuse.frontends.data.iterator import behind, fetch, has_proxy, with_real_iterators
from stepfuse.frontends.function.dataset_loops import DatasetLoop, loops_of
from stepfuse.graph.devices import is_local
from stepfuse.graph.dtypes import PLAIN
from stepfuse.graph.model import ARGUMENT, Function, Node
from stepfuse.jit.function import NativeFunction
from stepfuse.jit.parts import compilable
from stepfuse.partition.executor import Executor
from stepfuse.partition.regions import Region


class _EndOfInput(Exception):
    pass


def caller(atomic: private.AtomicFunction, native: NativeFunction, inputs: Tensors) -> Call:
    """What runs this function, on inputs among which may be the proxies of iterators."""
    if "_stepfuse_cut" not in vars(atomic):
        cut = None
        with report.catching_faults():
            node, loops = _lone_fetch(native), loops_of(native.function)
            cut = _Cut(native, node, loops) if node or loops else None
        vars(atomic).setdefault("_stepfuse_cut", cut)
    if atomic._stepfuse_cut or not has_proxy(inputs):
        return atomic._stepfuse_cut or native
    return lambda given: native(with_real_iterators(given))


def _lone_fetch(native: NativeFunction) -> Node | None:
    """Its one `next(iterator)`, if nothing must run before that or uses the iterator too."""
    function = native.function
    fetches = [node for node in function.nodes if node.op == "IteratorGetNext"]
    if len(fetches) != 1 or function.uses_xla or not is_local(function, ops.gpu()):
        return None
    [node], [iterator] = fetches, fetches[0].inputs
    users = [user for user in function.nodes if iterator in user.inputs]
    if node.controls or iterator.node.op != ARGUMENT or users != [node]:
        return None
    dtypes = [*node.dtypes, *(value.dtype for value in function.results)]
    return node if PLAIN.issuperset(dtypes) and not native.streams.are_tensorflows else None


class _Cut:
    """A loop is cut out only in the calls whose dataset Python can iterate faster."""

    def __init__(self, native: NativeFunction, node: Node | None, loops: list[DatasetLoop]) -> None:
        self._native, self._node, self._loops = native, node, loops
        self._executors: dict[tuple[DatasetLoop, ...], Call] = {}
        if node:
            self._executors[()] = self._executor(())
            native.streams.claim()

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        loops = tuple([loop for loop in self._loops if loop.is_profitable(inputs)])
        if self._node is None:
            inputs = with_real_iterators(inputs)
        if loops and loops not in self._executors:
            with report.catching_faults():
                self._executors[loops] = self._executor(loops)
        try:
            return (self._executors.get(loops) or self._executors.get((), self._native))(inputs)
        except _EndOfInput as end:
            [resource] = end.args
        # The fetch comes first, so nothing has run. TensorFlow raises its own error.
        ended = private.iterator_resource(iter(tf.data.Dataset.range(0)))
        return self._native.stock([ended if each is resource else each for each in inputs])

    def _executor(self, loops: tuple[DatasetLoop, ...]) -> Executor:
        function, calls = self._native.function, dict[Region, Call]()
        if node := self._node:
            batch = node.operation().outputs
            kinds = [tensor.dtype for tensor in batch], [tensor.shape for tensor in batch]
            calls[Region.of_nodes(function, [node], node.inputs)] = functools.partial(_next, *kinds)
        calls |= {loop.region: loop for loop in loops}
        # Beside a loop, the rest of the function runs too seldom to be worth compiling.
        rest: Callable[[Function], Call] = DerivedFunction if loops else compilable
        return Executor(function, calls, rest)


def _next(dtypes: list[tf.DType], shapes: list[tf.TensorShape], inputs: Tensors) -> list[Tensor]:
    iterator = behind(resource := inputs[0])
    if (batch := iterator.take() if iterator else fetch(resource, dtypes, shapes)) is None:
        raise _EndOfInput(resource)
    return batch
