"""Functions that name one interface, of which Grappler calls the one that is meant for the CPU.

TensorFlow Probability's gamma, Poisson and binomial samplers draw other numbers in each form.
"""

from collections.abc import Collection, Iterable
from typing import Any

from stepfuse.compat import private
from stepfuse.graph.model import Function, Node, is_set, read

_INTERFACE, _DEVICE = "api_implements", "api_preferred_device"
_OF_A_GRADIENT = ("forward_function_name", "backward_function_name")


def may_be_replaced(node: Node) -> bool:
    return any(_is_replaceable(callee.definition) for callee in node.functions())


def is_chosen(node: Node) -> bool:
    """Whether the function that it calls is, or may not be, the one that it names."""
    return may_be_replaced(node) or any(
        callee.name != node.definition.attr["f"].func.name
        for callee in node.callees.get("f", ())
        if "f" in node.definition.attr
    )


def forms_for_cpu(definition: Any, library: Iterable[Any]) -> list[Any]:
    """The AtomicFunctions that could stand in for this FunctionDef.

    Where a gradient goes through it, Grappler's choice depends on more than we follow.
    """
    if not _is_replaceable(definition) or _has_gradient(definition):
        return []
    interface = _text(definition, _INTERFACE)
    return [
        atomic
        for atomic in library
        if _text(other := atomic.cached_definition, _INTERFACE) == interface
        and not (_is_replaceable(other) or _has_gradient(other))
    ]


def choose(entry: Function, library: Collection[Any], is_graph: bool) -> None:
    """Makes the choice in the calls that Grappler is sure to see, with their device.

    Of eager code, it sees only what is inside the calls.
    """
    pending, seen = [(entry, is_graph)], set()
    while pending:
        function, is_graph = item = pending.pop()
        if item in seen or function.uses_xla:
            continue
        seen.add(item)
        for node in function.nodes:
            is_call = "f" in node.definition.attr and node.op.endswith("PartitionedCall")
            if is_graph and is_call:
                _replace(node, library)
            if node.callees and (is_call or not is_graph or _is_lowered(node)):
                pending += [(callee, is_graph or is_call) for callee in node.functions()]


def _replace(call: Node, library: Collection[Any]) -> None:
    forms = [
        form for callee in call.functions() for form in forms_for_cpu(callee.definition, library)
    ]
    if len(forms) == 1:
        call.callees["f"] = [read(forms[0])]


def _is_lowered(node: Node) -> bool:
    return is_set(node.definition.attr, private.LOWERS_CONTROL_FLOW)


def _is_replaceable(definition: Any) -> bool:
    return _INTERFACE in definition.attr and _text(definition, _DEVICE) != b"CPU"


def _has_gradient(definition: Any) -> bool:
    return any(name in definition.attr for name in _OF_A_GRADIENT)


def _text(definition: Any, name: str) -> bytes:
    return definition.attr[name].s if name in definition.attr else b""
