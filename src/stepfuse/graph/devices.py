"""Which device each node works for, in a function that spans several."""

from collections.abc import Sequence

import tensorflow as tf

from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.model import Function, Node, Value


def requested(function: Function, ignored: str | None = None) -> set[str]:
    """The devices that its nodes ask for, other than to be beside a variable."""
    names = {node.definition.device for node in function.walk() if _is_free(node)}
    return set(map(_short, names - {ignored or ""})) - {""}


def is_local(function: Function, gpu: str | None) -> bool:
    """Whether it talks to no other worker, and asks for no device but the first CPU.

    The `gpu`'s full name does not count, since TensorFlow gives that to ops beside a variable.
    """
    has_collectives = any(node.op.startswith("Collective") for node in function.walk())
    return not has_collectives and requested(function, gpu) <= {"CPU:0"}


class Homes:
    """`crossings` join one device's work to another's, as a strategy's reductions do."""

    def __init__(self, function: Function, argument_devices: Sequence[str]) -> None:
        self.of: dict[Node, str] = {}
        self.crossings: list[Node] = []
        self._visited: dict[Function, list[str | None]] = {}
        self._visit(function, [_short(device) for device in argument_devices])

    def _visit(self, function: Function, arguments: list[str | None]) -> None:
        pairs = zip(function.arguments, arguments, strict=True)
        variables = {value: home for value, home in pairs if value.dtype == RESOURCE}
        homes = list(variables.values())
        if function in self._visited:
            if self._visited[function] != homes:  # One op cannot follow its variables to both.
                self.crossings += [node for node in function.walk() if not _is_free(node)]
            return
        self._visited[function] = homes
        for node in function.nodes:
            self._place(node, variables)
            given = [variables.get(value) for value in node.inputs]
            if node.op == "Identity" or "body" in node.callees:  # These hand their inputs on.
                variables.update((Value(node, at), home) for at, home in enumerate(given) if home)
            for callee in node.functions():
                if len(callee.arguments) <= len(given):
                    self._visit(callee, given[len(given) - len(callee.arguments) :])

    def _place(self, node: Node, variables: dict[Value, str | None]) -> None:
        used = {variables.get(value) for value in node.inputs if value.dtype == RESOURCE}
        before = [self.of[each] for each in node.predecessors() if each in self.of]
        home = next(iter(used), None) or _short(node.definition.device) or next(iter(before), "")
        if len(used) > 1 or None in used or any(other != home for other in before):
            self.crossings.append(node)
        elif node.op != "Const" or node.controls:  # Each region has its own copy of a constant.
            self.of[node] = home


def _is_free(node: Node) -> bool:
    return all(value.dtype != RESOURCE for value in node.inputs)


def _short(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index or 0}" if spec.device_type else ""
