"""Runs a function that is cut into segments, one call after another, from Python.

A segment is either a region for which the caller has a call of its own, such as native code, a
branch or the fetch of a batch, or else some of the nodes between those regions.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from stepfuse.backend import ops
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.graph.dtypes import PLAIN
from stepfuse.graph.model import ARGUMENT, Function, Node, Value, in_order
from stepfuse.partition.regions import Region, left_outside


class Executor:
    """`call_for` makes the calls for the nodes between regions, which go in as few as their order
    allows. With `skips_plumbing`, constants and identities need no such call."""

    def __init__(
        self,
        function: Function,
        regions: Mapping[Region, Call],
        call_for: Callable[[Function], Call],
        skips_plumbing: bool = False,
    ) -> None:
        self.calls_between = 0
        # A call's values lie in one list: the arguments, then the others as they are made.
        self._indices = {value: index for index, value in enumerate(function.arguments)}
        self._argument_count = len(function.arguments)
        self._others: list[Tensor] = []
        self._steps: list[tuple[Call, list[int], slice]] = []
        for segment in _segments(function, list(regions), skips_plumbing):
            if isinstance(segment, Region):
                self._add_step(regions[segment], segment.body)
            elif isinstance(segment, Function):
                self._add_step(call_for(segment), segment)
                self.calls_between += 1
            elif segment.op == "Identity":
                self._indices[Value(segment, 0)] = self._indices[segment.inputs[0]]
            elif segment.op == "Const":
                proto = segment.definition.attr["value"].tensor
                self._add_values(segment.outputs(), ops.constants([proto]))
        self._results = [self._indices[value] for value in function.results]

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        values = [*inputs, *self._others]
        for call, given, results in self._steps:
            values[results] = call([values[index] for index in given])
        return [values[index] for index in self._results]

    def _add_step(self, call: Call, body: Function) -> None:
        given, unset = [self._indices[each] for each in body.arguments], [None] * len(body.results)
        self._steps.append((call, given, self._add_values(body.results, unset)))

    def _add_values(self, values: list[Value], contents: list[Tensor]) -> slice:
        first = self._argument_count + len(self._others)
        self._indices.update((value, index) for index, value in enumerate(values, first))
        self._others += contents
        return slice(first, first + len(values))


def is_plumbing(node: Node) -> bool:
    return node.op in ("Identity", "NoOp") or _is_constant(node)


def _segments(
    function: Function, regions: Sequence[Region], skips_plumbing: bool
) -> Iterator[Region | Function | Node]:
    """Each goes at the earliest level that it can: regions at even ones, other nodes at odd."""
    owners = {node: region for region in regions for node in region.members}

    def predecessors(unit: Region | Node) -> list[Region | Node]:
        return [owners.get(node, node) for node in unit.predecessors() if node.op != ARGUMENT]

    levels: dict[Region | Node, int] = {}
    grouped = defaultdict(list)
    for unit in in_order([*regions, *left_outside(function, regions)], predecessors):
        level = max((levels[each] for each in predecessors(unit)), default=0)
        if isinstance(unit, Region):
            level += level % 2
        elif not (skips_plumbing and is_plumbing(unit)):
            level |= 1
        levels[unit] = level
        grouped[level].append(unit)
    for level, units in sorted(grouped.items()):
        others = [unit for unit in levels if levels[unit] != level]
        yield from [_joined(units, others, function)] if level % 2 else units


def _joined(nodes: list[Node], others: list[Region | Node], function: Function) -> Function:
    """It has its own copies of constants, for Grappler to fold."""
    inside = set(nodes)
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v.node not in inside)
    constants = [value.node for value in read if _is_constant(value.node)]
    arguments = [value for value in read if not _is_constant(value.node)]
    wanted = [*(value for unit in others for value in unit.inputs), *function.results]
    results = dict.fromkeys(value for value in wanted if value.node in inside)
    return Function(function.definition, arguments, constants + nodes, list(results))


def _is_constant(node: Node) -> bool:
    return node.op == "Const" and node.dtypes[0] in PLAIN
