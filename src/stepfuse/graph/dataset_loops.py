"""Finds a function's loops over datasets that it is given.

AutoGraph writes `for element in dataset` as a scan, a `take_while` if the loop can break, and a
reduction that keeps the last state.
"""

from collections import Counter
from dataclasses import dataclass

import tensorflow as tf

from stepfuse.graph.model import ARGUMENT, Function, Node, Value

# Those whose functions may be given regions, where they are inside a traced function.
DATASET_OPS = frozenset({"MapDataset", "ParallelMapDatasetV2", "ReduceDataset"})


@dataclass(eq=False)
class Loop:
    argument: int  # The dataset's index among the function's arguments.
    counter: list[Value]  # The start, stop and step of an `enumerate`, if there is one.
    scan: Node | None
    test: int | None  # Which of the scan's results says to go on.
    reduction: Node
    members: set[Node]


def find_loops(function: Function) -> list[Loop]:
    values = [value for node in function.nodes for value in node.inputs] + function.results
    uses = Counter(value.node for value in values)
    loops = (_loop(node) for node in function.nodes if node.op == "ReduceDataset")
    return [
        loop
        for loop in loops
        if loop and all(uses[node] == 1 for node in loop.members - {loop.reduction})
    ]


def is_only_reduced(node: Node, function: Function) -> bool:
    """Whether this stage ends in a reduction here, so that nothing can save its function."""
    if node.op == "ReduceDataset":
        return True
    if node.op not in DATASET_OPS or node.outputs()[0] in function.results:
        return False
    readers = [each for each in function.nodes if any(it.node is node for it in each.inputs)]
    return all(it.inputs[0].node is node and is_only_reduced(it, function) for it in readers)


def selection(function: Function) -> list[int] | None:
    """If it only returns some of its arguments, their indices."""
    if any(node.op != "Identity" for node in function.nodes):
        return None
    return [_origin(value).definition for value in function.results]


def _loop(reduction: Node) -> Loop | None:
    members, scan, test = {reduction}, None, None
    source = _origin(reduction.inputs[0])
    if source.op == "TakeWhileDataset" and len(source.inputs) == 1:
        if (indices := selection(source.callees["predicate"][0])) is None:
            return None
        members.add(source)
        test, source = indices[0], _origin(source.inputs[0])
    if source.op == "ScanDataset":
        members.add(scan := source)
        source = _origin(source.inputs[0])
    counter = _counter(source.inputs[0]) if source.op == "ZipDataset" else []
    if counter and len(source.inputs) == 2:
        source = _origin(source.inputs[1])
    if source.op != ARGUMENT:
        return None
    return Loop(source.definition, counter, scan, test, reduction, members)


def _counter(dataset: Value) -> list[Value]:
    node = _origin(dataset)
    if node.op == "RewriteDataset":  # It says how to split the range among workers.
        node = _origin(node.inputs[0])
    if node.op != "RangeDataset":
        return []
    return node.inputs if node.definition.attr["output_types"].list.type[0] == tf.int64 else []


def _origin(value: Value) -> Node:
    while value.node.op == "Identity":
        value = value.node.inputs[0]
    return value.node
