"""Runs a `tf.function`'s loop over a Dataset of slices, with a native call for each element."""

import itertools
import weakref
from collections import deque
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from stepfuse.backend.derived import DerivedFunction
from stepfuse.backend.tensors import Call, Tensor, Tensors, adopt
from stepfuse.compat import private
from stepfuse.diagnostics import report
from stepfuse.frontends.data import slices
from stepfuse.graph import dataset_loops
from stepfuse.graph.model import Function, Node, Value
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction
from stepfuse.jit.rewrites import Role
from stepfuse.partition.regions import Region

_Element = list[Tensor]


def remembering_dataset(stock: property) -> property:
    """A function is given a dataset's tensor alone, so that must lead back to the dataset."""

    def variant_tensor(dataset: tf.data.Dataset) -> Tensor:
        if type(tensor := stock.__get__(dataset)) is private.EagerTensor:
            vars(tensor).setdefault("_stepfuse_dataset", weakref.ref(dataset))
        return tensor

    return stock.getter(variant_tensor)


def loops_of(function: Function) -> list["DatasetLoop"]:
    if function.uses_xla or any(it.dtype in (tf.variant, tf.resource) for it in function.results):
        return []
    if not (loops := dataset_loops.find_loops(function)):
        return []
    # Outside such loops, seeded streams go on from call to call, in kernels that segments lack.
    rest = set(function.nodes).difference(*(loop.members for loop in loops))
    is_seeded = Function(function.definition, [], [*rest], []).seeded
    return [] if is_seeded else [DatasetLoop(function, loop) for loop in loops]


class DatasetLoop:
    """The call for `region`."""

    def __init__(self, function: Function, loop: dataset_loops.Loop) -> None:
        self._loop, nodes = loop, [node for node in function.nodes if node in loop.members]
        self._scan, self._reduction = loop.scan and _Body(loop.scan), _Body(loop.reduction)
        operands = [value for node in nodes for value in node.inputs[1:]]
        inputs = [function.arguments[loop.argument], *loop.counter, *operands]
        self.region = Region.of_nodes(function, nodes, inputs)

    def is_profitable(self, inputs: Tensors) -> bool:
        """In a graph a pipeline is not optimized, so its epochs take their seeds at other times."""
        dataset = _dataset_of(inputs[self._loop.argument])
        with report.catching_faults():
            plan = dataset is not None and slices.profitable_plan(dataset)
            return bool(plan and not plan.has_epochs)
        return False

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        values = dict(zip(self.region.inputs, inputs, strict=True))
        plan = slices.plan_of(dataset := _dataset_of(inputs[0]))
        elements: Iterator[_Element] = iter(plan.iterator(dataset).take, None)
        if self._loop.counter:
            numbers = range(*(int(values[bound]) for bound in self._loop.counter))
            pairs = zip(numbers, elements, strict=False)
            elements = ([adopt(np.int64(number)), *element] for number, element in pairs)
        if self._scan:
            elements = (rest for _, rest in self._scan.steps(elements, values, plan.element_count))
        if (test := self._loop.test) is not None:
            elements = itertools.takewhile(lambda element: element[test], elements)
        last = deque(self._reduction.steps(elements, values, plan.element_count), maxlen=1)
        return last[0][0] if last else [values[each] for each in self._reduction.state]


class _Body:
    """The function of a scan or a reduction. It takes a state, an element, then its captures."""

    def __init__(self, node: Node) -> None:
        [self._function] = node.callees["f"]
        count = len(node.definition.attr["Tstate"].list.type)
        self.state, self._captures = node.inputs[1 : 1 + count], node.inputs[1 + count :]
        self._selection = dataset_loops.selection(self._function)
        atomic = private.functions(node.source.graph)[self._function.name]
        self._native = NativeFunction(atomic, role=Role.DATASET_FUNCTION)
        self._native.as_traced = self._function.seeded  # All elements must draw from one program.

    def steps(
        self, elements: Iterator[_Element], values: dict[Value, Tensor], count: int
    ) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """After each element, the new state and the other results."""
        state, captures = ([values[each] for each in part] for part in (self.state, self._captures))
        self._native.expect(count * policy.PAST_CALL_WEIGHT)
        call = None
        for element in elements:
            given = state + element + captures
            call = call or self._call_for_pass(given)
            outputs = call(given)
            state = outputs[: len(state)]
            yield state, outputs[len(state) :]

    def _call_for_pass(self, first: Tensors) -> Call:
        """Seeded streams start again on each pass, as TensorFlow makes new kernels for each."""
        if selection := self._selection:
            return lambda given: [given[at] for at in selection]
        if not self._function.seeded:
            return self._native
        return self._native.restarted(first) or DerivedFunction(self._function)


def _dataset_of(tensor: Tensor) -> tf.data.Dataset | None:
    return vars(tensor).get("_stepfuse_dataset", lambda: None)()
