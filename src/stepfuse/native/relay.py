"""Runs a split function from Python: each region directly, and TensorFlow's nodes in small calls.

A call of TensorFlow takes several times as long as a small region. This way there is none for a
branch that only returns, as where a step prints now and then.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.graph.legs import Leg, is_plumbing, legs_of
from stepfuse.graph.model import Function, Node, Value, reachable
from stepfuse.graph.partition import Site, entered_callees, standalone
from stepfuse.native import ops
from stepfuse.native.program import DirectCaller
from stepfuse.native.runner import Call
from stepfuse.native.twins import call_twin

MOST_TENSORFLOW_CALLS = 2  # Each wakes a thread, so with more, one graph is faster.

# Some of these, such as stacks, live only as long as one call of TensorFlow.
_HANDLES = (tf.resource, tf.variant)


class Unsuitable(Exception):
    """The function must be one graph."""


class Relay:
    """`definitions` are the FunctionDefs that TensorFlow must know. Raises Unsuitable."""

    def __init__(self, entry: Function, sites: Mapping[Function, Sequence[Site]]) -> None:
        self.definitions: list[Any] = []
        self._sites = sites
        self._courses: dict[Function, _Course] = {}
        if any(node.op.startswith("Collective") for node in entry.walk()):
            raise Unsuitable
        self._entry = self._course(entry)
        if self._entry.least_calls > MOST_TENSORFLOW_CALLS or _has_handles(entry.results):
            raise Unsuitable

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Each result is a new tensor, as a tape tells tensors apart by identity."""
        return [tensor._copy_nograd() for tensor in self._entry(inputs)]

    def _course(self, function: Function) -> "_Course":
        if function not in self._courses:
            sites = {site.region: site for site in self._sites.get(function, ())}
            course = _Course(function.arguments)
            for leg in legs_of(function, list(sites), self._is_entered):
                self._add(course, leg, sites)
            course.finish(function.results)
            self._courses[function] = course
        return self._courses[function]

    def _is_entered(self, node: Node) -> bool:
        """Whether Python makes the call or takes the branch."""
        callees = entered_callees(node)
        is_seeded = any(callee.seeded for callee in callees)  # Each caller has its own kernels.
        is_possible = ("f" in node.callees or _is_simple_if(node)) and not is_seeded
        holds_regions = any(self._sites.get(each) for each in reachable(callees, _entered_from))
        if holds_regions and not is_possible:
            raise Unsuitable
        has_free_way = any(all(map(is_plumbing, callee.nodes)) for callee in callees)
        return is_possible and (holds_regions or has_free_way)

    def _add(self, course: "_Course", leg: Leg, sites: dict[Any, Site]) -> None:
        if isinstance(leg, Function):
            if _has_handles(leg.results):
                raise Unsuitable
            course.add(self._on_tensorflow(leg), leg.arguments, leg.results)
            course.least_calls += 1
        elif not isinstance(leg, Node):
            call = _region_call(sites[leg], self._on_tensorflow(leg.body))
            course.add(call, leg.inputs, leg.body.results)
        elif leg.callees:
            self._add_entered(course, leg)
        elif leg.op == "Const":
            course.add_constant(leg)
        elif leg.op == "Identity":
            course.add_alias(Value(leg, 0), leg.inputs[0])

    def _add_entered(self, course: "_Course", node: Node) -> None:
        ways = {name: self._course(callee) for name, [callee] in node.callees.items()}
        call: Call = ways.get("f") or functools.partial(_branch, ways)
        course.add(call, node.inputs, [Value(node, at) for at in range(len(node.dtypes))])
        course.least_calls += min(way.least_calls for way in ways.values())

    def _on_tensorflow(self, body: Function) -> Call:
        self.definitions.append(definition := standalone(body))
        source, name = body.nodes[-1].source, definition.signature.name
        return functools.partial(call_twin, source, name, output_count=len(body.results))


class _Course:
    """One function's calls. Its values lie in a list: the arguments, then the rest as they come."""

    def __init__(self, arguments: list[Value]) -> None:
        self.least_calls = 0  # Of TensorFlow.
        self._places = {value: place for place, value in enumerate(arguments)}
        self._count = len(arguments)
        self._calls: list[tuple[Call, list[int], slice]] = []
        self._rest: list[Any] = []
        self._results: list[int] = []

    def add(self, call: Call, arguments: list[Value], results: list[Value]) -> None:
        given = [self._places[value] for value in arguments]
        first, self._count = self._count, self._count + len(results)
        self._places.update(zip(results, range(first, self._count), strict=True))
        self._calls.append((call, given, slice(first, self._count)))
        self._rest += [None] * len(results)

    def add_constant(self, node: Node) -> None:
        self._places[Value(node, 0)], self._count = self._count, self._count + 1
        self._rest.append(ops.constant(tf.make_ndarray(node.definition.attr["value"].tensor)))

    def add_alias(self, value: Value, source: Value) -> None:
        self._places[value] = self._places[source]

    def finish(self, results: list[Value]) -> None:
        self._results = [self._places[value] for value in results]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values = [*inputs, *self._rest]
        for call, given, results in self._calls:
            values[results] = call([values[place] for place in given])
        return [values[place] for place in self._results]


def _region_call(site: Site, replay: Call) -> Call:
    run = DirectCaller(site.slot, len(site.region.body.results)).bind(-1, 1)
    constants = [ops.constant(tf.make_ndarray(proto)) for proto in site.constants]

    def call(inputs: Sequence[Any]) -> list[Any]:
        outputs = run([*constants, *inputs])
        return outputs if type(outputs) is list else replay(inputs)

    return call


def _branch(ways: Mapping[str, Call], inputs: Sequence[Any]) -> list[Any]:
    test = np.asarray(inputs[0])
    holds = test.size if test.ndim else test
    return ways["then_branch" if holds else "else_branch"](inputs[1:])


def _entered_from(function: Function) -> list[Function]:
    return [callee for node in function.nodes for callee in entered_callees(node)]


def _is_simple_if(node: Node) -> bool:
    return "then_branch" in node.callees and node.inputs[0].dtype == tf.bool


def _has_handles(values: list[Value]) -> bool:
    dtypes = [tf.as_dtype(value.dtype) for value in values]
    return any(dtype in _HANDLES or dtype != dtype.base_dtype for dtype in dtypes)
