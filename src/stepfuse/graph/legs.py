"""Orders a split function into legs, which Python can run one after another."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from stepfuse.graph.model import ARGUMENT, Function, Node, in_order
from stepfuse.graph.regions import Region, left_outside
from stepfuse.graph.support import PLAIN_DTYPES

# A Function is some nodes for one call of TensorFlow. A Node is plumbing, or is entered.
Leg = Region | Function | Node


def is_plumbing(node: Node) -> bool:
    return node.op in ("Identity", "NoOp") or _is_constant(node)


def legs_of(
    function: Function, regions: Sequence[Region], is_entered: Callable[[Node], bool]
) -> list[Leg]:
    """With as few calls of TensorFlow as the order of the nodes allows."""
    owners = {node: region for region in regions for node in region.members}

    def predecessors(unit: Region | Node) -> list[Region | Node]:
        return [owners.get(node, node) for node in unit.predecessors() if node.op != ARGUMENT]

    levels: dict[Region | Node, int] = {}  # TensorFlow has the odd ones.
    grouped = defaultdict(list)
    for unit in in_order([*left_outside(function, regions), *regions], predecessors):
        level = max((levels[each] for each in predecessors(unit)), default=0)
        if isinstance(unit, Region) or is_entered(unit):
            level += level % 2
        elif not is_plumbing(unit):
            level |= 1
        levels[unit] = level
        grouped[level].append(unit)

    legs: list[Leg] = []
    for level, units in sorted(grouped.items()):
        others = [unit for unit in levels if levels[unit] != level]
        legs += [_call_of(units, others, function)] if level % 2 else units
    return legs


def _call_of(nodes: list[Node], others: list[Region | Node], function: Function) -> Function:
    """It has its own copies of constants, for Grappler to fold."""
    inside = set(nodes)
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v.node not in inside)
    constants = [value.node for value in read if _is_constant(value.node)]
    arguments = [value for value in read if not _is_constant(value.node)]
    wanted = [*(value for unit in others for value in unit.inputs), *function.results]
    results = dict.fromkeys(value for value in wanted if value.node in inside)
    return Function(function.definition, arguments, constants + nodes, list(results))


def _is_constant(node: Node) -> bool:
    return node.op == "Const" and node.dtypes[0] in PLAIN_DTYPES
