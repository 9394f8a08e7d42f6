"""Rewrites a function so that Python makes the draws of its seeded random ops."""

from collections.abc import Callable
from typing import Any

from stepfuse.graph.definitions import standalone
from stepfuse.graph.model import Function, Node

# From a seeded op and the number of its stream, to the token of the Python that stands for it.
Drawer = Callable[[Node, int], str]


def divert_draws(definition: Any, function: Function, drawer: Drawer, first: int = 0) -> list[Any]:
    """Edits `definition`, which holds copies of the function's nodes. Returns its new callees.

    Streams are numbered as in `Function.random_seeds`, from `first`. Each call site of a
    function has streams of its own, so it gets its own copy of that function.
    """
    copies = {copy.name: copy for copy in definition.node_def}
    renames: dict[str, str] = {}
    added, stream = [], first
    for node in function.nodes:
        if seeds := node.seeds():
            if any(seeds):
                renames |= _call_python(copies[node.name], node, drawer(node, stream))
            stream += 1
        for name, callees in node.callees.items():
            for index, callee in enumerate(callees):
                if callee.seeded:
                    own = standalone(callee)
                    added += [*divert_draws(own, callee, drawer, stream), own]
                    _call_instead(copies[node.name], node, name, index, own.signature.name)
                stream += len(callee.random_seeds)
    for copy in definition.node_def:
        copy.input[:] = [renames.get(reference, reference) for reference in copy.input]
    for key, reference in [*definition.ret.items()]:
        definition.ret[key] = renames.get(reference, reference)
    return added


def _call_python(copy: Any, node: Node, token: str) -> dict[str, str]:
    """Returns the new name of each output."""
    copy.op = "PyFunc"
    copy.ClearField("attr")
    copy.attr["token"].s = token.encode()
    copy.attr["Tin"].list.type[:] = [value.dtype for value in node.inputs]
    copy.attr["Tout"].list.type[:] = node.dtypes
    return {old: f"{node.name}:output:{at}" for at, old in enumerate(node.references)}


def _call_instead(copy: Any, node: Node, name: str, index: int, callee: str) -> None:
    if copy.op != node.op:  # The op is the function's own name.
        copy.op = callee
        return
    attribute = copy.attr[name]
    (attribute.func if attribute.HasField("func") else attribute.list.func[index]).name = callee
