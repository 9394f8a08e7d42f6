"""Builds new FunctionDefs from the nodes of a traced function."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from stepfuse.compat import private
from stepfuse.graph.model import Function, Node, Value

# Ends the name of each function that we make from one of the user's, and of a node that Grappler
# has moved through one of our guards.
SUFFIX = re.compile(r"_stepfuse\d+|_tfg_inlined_[\w/]*?stepfuse_\d+/guard_\d+")
_serial = itertools.count()


def standalone(body: Function) -> Any:
    """The FunctionDef of some nodes of a function, as they are."""
    new = empty_like(body)
    declare(new, body.arguments, body.results)
    fill(new, body)
    return new


def empty_like(model: Function) -> Any:
    new = type(model.definition)()
    new.signature.name = f"{model.name}_stepfuse{next(_serial)}"
    return new


def declare(owner: Any, arguments: list[Value], results: list[Value]) -> None:
    for index, value in enumerate(arguments):
        owner.signature.input_arg.add(name=f"stepfuse_input_{index}", type=value.dtype)
    for index, value in enumerate(results):
        owner.signature.output_arg.add(name=f"stepfuse_output_{index}", type=value.dtype)


def fill(owner: Any, body: Function) -> None:
    arguments = zip(body.arguments, owner.signature.input_arg, strict=False)
    renames = {value.reference: argument.name for value, argument in arguments}
    inside = set(body.nodes)
    for node in body.nodes:
        copy_node(owner, node, renames, filter(inside.__contains__, node.controls))
        if node.is_stateful:
            always_run(owner, node.name)
    for output, value in zip(owner.signature.output_arg, body.results, strict=True):
        owner.ret[output.name] = value.reference


def always_run(owner: Any, node_name: str) -> None:
    owner.signature.is_stateful = True
    owner.signature.control_output.append(node_name)
    owner.control_ret[node_name] = node_name


def control_inputs(nodes: Iterable[Node], renames: dict[str, str]) -> list[str]:
    return list(dict.fromkeys(renames.get(f"^{node.name}", f"^{node.name}") for node in nodes))


def copy_node(owner: Any, node: Node, renames: dict[str, str], controls: Iterable[Node]) -> Any:
    copy = owner.node_def.add()
    copy.CopyFrom(node.definition)
    copy.attr.pop(private.COLOCATION, None)  # It may name a node that has moved.
    copy.input[:] = [renames.get(value.reference, value.reference) for value in node.inputs]
    copy.input.extend(control_inputs(controls, renames))
    return copy


def callee_names(definition: Any) -> Iterator[Any]:
    """The messages by which a NodeDef names functions. Their `name` can be changed."""
    for attribute in definition.attr.values():
        yield from [attribute.func] if attribute.HasField("func") else attribute.list.func
