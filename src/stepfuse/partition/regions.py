"""Finds the regions of a function that can each be one native op."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tensorflow as tf

from stepfuse.graph.complex_numbers import joined_to
from stepfuse.graph.dtypes import PLAIN, RESOURCE
from stepfuse.graph.model import Function, Node, Value, reachable
from stepfuse.graph.support import Support

_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank"})
_INDEX_DTYPES = frozenset(dtype.as_datatype_enum for dtype in (tf.int32, tf.int64, tf.bool))


@dataclass(eq=False)
class Region:
    body: Function  # The members, and copies of the constants and shape arithmetic that they use.
    members: set[Node]
    controls: list[Node]  # What must run first, outside it.

    @classmethod
    def of_nodes(cls, owner: Function, nodes: list[Node], inputs: list[Value]) -> "Region":
        """These nodes as one call, which takes `inputs` and returns the last node's outputs."""
        body = Function(owner.definition, inputs, nodes, nodes[-1].outputs())
        controls = [each for node in nodes for each in node.controls if each not in nodes]
        return cls(body, set(nodes), controls)

    @property
    def inputs(self) -> list[Value]:
        return self.body.arguments

    def predecessors(self) -> list[Node]:
        return [value.node for value in self.inputs] + self.controls


def find_regions(function: Function, support: Support) -> list[Region]:
    """No path leaves a region and comes back to it, and only plain tensors cross its edge."""
    staying = set(filter(support.is_blocked, function.nodes))
    copied = _copied_nodes(function, staying)
    while True:
        choices = _stagings(function, staying, copied, support.homes)
        regions = min((_regions(function, stages, copied) for stages in choices), key=_crossings)
        misfits = {node for region in regions for node in _misfits(region)}
        if not misfits:
            return regions
        misfits = joined_to(misfits, function)  # Their neighbours would not fit either.
        staying |= misfits
        copied -= misfits


def left_outside(function: Function, regions: Sequence[Region]) -> list[Node]:
    """The other nodes, without the constants and shape arithmetic that only regions use."""
    taken = {node for region in regions for node in region.members}
    copies = {node for region in regions for node in region.body.nodes}
    needed = {value.node for value in function.results}
    needed.update(node for region in regions for node in region.predecessors())
    outside = []
    for node in reversed(function.nodes):
        if node not in taken and (node in needed or node not in copies):
            needed.update(node.predecessors())
            outside.append(node)
    return outside[::-1]


def _copied_nodes(function: Function, staying: set[Node]) -> set[Node]:
    """Constants and arithmetic on shapes. A region folds its own copy when it is specialized."""
    copied: set[Node] = set()
    effects = set(function.definition.control_ret.values())
    for node in function.nodes:
        if node in staying or node.name in effects or node.callees or node.controls:
            continue
        derived = not node.is_stateful and all(value.node in copied for value in node.inputs)
        is_index = bool(node.dtypes) and _INDEX_DTYPES.issuperset(node.dtypes)
        if node.op == "Const" or node.op in _SHAPE_OPS or (derived and is_index):
            copied.add(node)
    return copied


def _stagings(
    function: Function, staying: set[Node], copied: set[Node], homes: dict[Node, str]
) -> Iterator[list[list[Node]]]:
    """Ways to group the native nodes, in stages that alternate with TensorFlow's.

    Each node goes as late as it can, which keeps a variable's read with its use. Or else what
    nothing waits for goes early, which keeps a gradient with its forward pass.
    """
    native = [node for node in function.nodes if node not in staying and node not in copied]
    latest = _distances(function, staying, copied, {})
    first = max((latest[node] for node in native), default=0)
    choices = [latest]
    if first > 1:
        earliest = _earliest_distances(function, staying, copied, first)
        awaited = _awaited(function)
        ends = {node: earliest[node] for node in native if node not in awaited}
        choices.append(_distances(function, staying, copied, ends))
    for distance in choices:
        groups = defaultdict(list)
        for node in native:
            groups[distance[node], homes.get(node, "")].append(node)
        yield [groups[key] for key in sorted(groups, reverse=True)]


def _awaited(function: Function) -> set[Node]:
    """The nodes that an op waits for, other than those by which a function returns."""
    awaited: set[Node] = set()
    for node in reversed(function.nodes):
        if node in awaited or node.op not in ("Identity", "NoOp"):
            awaited.update(node.predecessors())
    return awaited


def _distances(
    function: Function, staying: set[Node], copied: set[Node], least: dict[Node, int]
) -> dict[Node, int]:
    """How many stages must follow each node's. TensorFlow has the even ones."""
    distance = defaultdict(int, least)
    for node in reversed(function.nodes):
        if node not in copied:
            distance[node] += (distance[node] + (node not in staying)) % 2
        for earlier in node.predecessors():
            distance[earlier] = max(distance[earlier], distance[node])
    return distance


def _earliest_distances(
    function: Function, staying: set[Node], copied: set[Node], first: int
) -> dict[Node, int]:
    """How many stages can follow each node's, if `first` follow the first native one."""
    distance: dict[Node, int] = {}
    for node in function.nodes:
        most = min([first + 1, *(distance.get(each, first + 1) for each in node.predecessors())])
        distance[node] = most if node in copied else most - (most + (node not in staying)) % 2
    return distance


def _crossings(regions: list[Region]) -> tuple[int, int]:
    misfit_count = sum(len(_misfits(region)) for region in regions)
    return misfit_count, sum(len(region.body.results) for region in regions)


def _with_copies(nodes: set[Node], copied: set[Node]) -> set[Node]:
    """`nodes`, and the nodes of `copied` that they need."""
    return reachable(nodes, lambda node: copied.intersection(node.predecessors()))


def _regions(function: Function, stages: list[list[Node]], copied: set[Node]) -> list[Region]:
    order = {node: index for index, node in enumerate(function.nodes)}
    stage_of = {node: index for index, stage in enumerate(stages) for node in stage}
    contents = [sorted(_with_copies(set(stage), copied), key=order.__getitem__) for stage in stages]
    outside = {node for node in function.nodes if node not in stage_of and node not in copied}
    outside |= {value.node for value in function.results if value.node in copied}

    leaving = set(function.results)
    for index, nodes in enumerate([*contents, _with_copies(outside, copied)]):
        leaving.update(v for node in nodes for v in node.inputs if stage_of.get(v.node) != index)

    regions = []
    for stage, nodes in zip(stages, contents, strict=True):
        inside, members = set(nodes), set(stage)
        arguments = dict.fromkeys(v for node in nodes for v in node.inputs if v.node not in inside)
        controls = dict.fromkeys(c for node in nodes for c in node.controls if c not in inside)
        outputs = (value for node in nodes if node in members for value in node.outputs())
        results = [value for value in outputs if value in leaving]
        body = Function(function.definition, list(arguments), nodes, results)
        regions.append(Region(body, members, list(controls)))
    return regions


def _misfits(region: Region) -> set[Node]:
    """The nodes that would carry a list, a complex tensor or the like across the region's edge."""
    body = region.body
    barred = {v for v in body.arguments if v.dtype not in PLAIN and v.dtype != RESOURCE}
    readers = {node for node in body.nodes if not barred.isdisjoint(node.inputs)}
    return readers | {value.node for value in body.results if value.dtype not in PLAIN}
