"""Complex tensors are compiled as two real ones, and cannot enter or leave a program."""

from collections import defaultdict
from collections.abc import Iterable

from stepfuse.graph.attributes import is_large
from stepfuse.graph.dtypes import COMPLEX
from stepfuse.graph.model import Function, Node, reachable

COMPLEX_FORM = "_Complex"  # Goes before an op's name in graph text.
# Ops that pass any value on, or that have no real form.
_ONE_FORM = ("Identity", "StopGradient", "Snapshot", "Optional", "Complex", "TensorListP")


def touches_complex(node: Node) -> bool:
    return not COMPLEX.isdisjoint(node.all_dtypes())


def rule_name(node: Node) -> str:
    """The row of the op table that would lower the node."""
    if node.callees or not touches_complex(node):
        return node.op
    is_plain = node.op.startswith(_ONE_FORM) or "FFT" in node.op or node.op in ("Real", "Imag")
    return node.op if is_plain else COMPLEX_FORM + node.op


def is_large_constant(node: Node) -> bool:
    """Such a one would have to enter the program."""
    is_complex = node.op == "Const" and node.dtypes[0] in COMPLEX
    return is_complex and is_large(node.definition.attr["value"].tensor)


def on_the_edge(function: Function) -> list[Node]:
    """The nodes that read a complex argument or make a complex result."""
    arguments = {value for value in function.arguments if value.dtype in COMPLEX}
    readers = [node for node in function.nodes if not arguments.isdisjoint(node.inputs)]
    return readers + [value.node for value in function.results if value.dtype in COMPLEX]


def joined_to(nodes: Iterable[Node], function: Function) -> set[Node]:
    """These nodes, and all that complex tensors link to them."""
    links = defaultdict(list)
    for node in function.nodes:
        for value in node.inputs:
            if value.dtype in COMPLEX and value.node.op != "Const":
                links[node].append(value.node)
                links[value.node].append(node)
    return reachable(nodes, links.__getitem__)
