"""Copies part of a session's graph into a function."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.graph.model import FETCHED
from stepfuse.hooks.session.subgraph import VARIABLES, Subgraph
from stepfuse.native import core
from stepfuse.private import context, op_def_registry

# Ops on the older, reference variables, whose twin is not named "Resource" and their own name.
_TWINS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
}


def resource_twin(op: Any) -> str | None:
    """For an op that changes a reference variable, the op that does so to a resource."""
    takes_reference = op.op_def.input_arg and op.op_def.input_arg[0].is_ref
    is_change = takes_reference and op.type not in ("RefSwitch", "RefMerge", "RefIdentity")
    return _TWINS.get(op.type, f"Resource{op.type}") if is_change else None


def variable_spec(variable: Any) -> Any:
    return tf.TensorSpec(variable.get_attr("shape"), variable.get_attr("dtype"))


def is_compiled(op: Any) -> bool:
    return (resource_twin(op) or op.type) in core.lowered_ops() or op.type in (*VARIABLES, "NoOp")


def as_function(
    part: Subgraph,
    handle_of: Callable[[Any], Any],
    snapshots: Sequence[Any] = (),
    shapes: Sequence[Any] = (),
) -> Any:
    """A concrete function of the feeds, which captures a handle for each variable.

    It returns the fetched tensors, and then `snapshots`, which see no later update.
    """
    handles = {op: handle_of(op) for op in part.variables}
    fetched = {tensor.op for tensor in part.fetched_tensors}

    def copy(*arguments: Any) -> list[Any]:
        copier = _Copier(dict(zip(map(id, part.feeds), arguments, strict=True)), fetched)
        taken = dict.fromkeys(map(id, snapshots))
        for variable, handle in handles.items():
            copier.bind(variable, handle)
        for op in _reads_first(part.ops):
            if op in part.passed:
                copier.hand_on(op, *part.passed[op])
            elif op not in handles:
                copier.copy(op)
            taken |= {id(each): copier.value(each) for each in op.outputs if id(each) in taken}
        return [*map(copier.value, part.fetched_tensors), *taken.values()]

    copy.__name__ = "session_run"
    shapes = shapes or [tensor.shape for tensor in part.feeds]
    specs = map(tf.TensorSpec, shapes, [tensor.dtype for tensor in part.feeds])
    with context.eager_mode(), tf.Graph().as_default(), context.eager_mode():
        return tf.function(copy, autograph=False).get_concrete_function(*specs)


def _reads_first(ops: list[Any]) -> list[Any]:
    """A session leaves unordered ops to chance, but a read that waits for nothing wins the race."""
    late: set[Any] = set()
    for op in ops:
        is_write = resource_twin(op) or (op.op_def.is_stateful and not op.outputs)
        if is_write or not late.isdisjoint([*(each.op for each in op.inputs), *op.control_inputs]):
            late.add(op)
    return sorted(ops, key=late.__contains__)


class _Copier:
    """Copies ops into the function being traced, whose variables keep the order of their ops."""

    def __init__(self, values: dict[int, Any], fetched: set[Any]) -> None:
        self._fetched = fetched
        self._graph = tf.compat.v1.get_default_graph()
        self._values = values  # By the id of the session's tensor.
        self._references: dict[int, Any] = {}  # The handle that each such tensor stands for.
        self._copies: dict[Any, list[Any]] = {}  # What a control input on each op becomes.
        self._replaced: set[int] = set()  # The ids of the handles that an Assign has written.

    def bind(self, variable: Any, handle: Any) -> None:
        table = self._values if variable.type == "VarHandleOp" else self._references
        table[id(variable.outputs[0])] = self._graph.capture(handle)

    def value(self, tensor: Any) -> Any:
        if id(tensor) in self._values:
            return self._values[id(tensor)]
        handle = self._references[id(tensor)]
        if not tensor.dtype._is_ref_dtype and id(handle) in self._replaced:
            raise core.Declined("session", f"{tensor.name} may or may not see an assignment")
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tensor.dtype.base_dtype)

    def copy(self, op: Any) -> None:
        if op.type == "Identity" and self._is_shared(op.inputs[0]):
            self.hand_on(op, op.inputs[0], op.outputs[0])
            return
        with self._graph.control_dependencies(self._controls(op) + self._before_references(op)):
            copy = self._update(op) if resource_twin(op) else self._plain(op)
        self._copies[op] = [copy]

    def hand_on(self, op: Any, source: Any, target: Any) -> None:
        """Lets the op's output `target` stand for its input `source`."""
        self._copies[op] = self._controls(op) + self._copies.get(source.op, [])
        if self._is_shared(source) or target.dtype._is_ref_dtype:
            self._references[id(target)] = self._references[id(source)]
        else:
            self._values.setdefault(id(target), self.value(source))

    def _controls(self, op: Any) -> list[Any]:
        return [each for control in op.control_inputs for each in self._copies.get(control, ())]

    def _is_shared(self, tensor: Any) -> bool:
        """Whether it has a variable's memory, so that its users see the updates until then."""
        return self._is_reference(tensor) and id(self._references[id(tensor)]) not in self._replaced

    def _is_reference(self, tensor: Any) -> bool:
        return id(tensor) in self._references and id(tensor) not in self._values

    def _before_references(self, op: Any) -> list[Any]:
        sources = [tensor.op for tensor in op.inputs if self._is_reference(tensor)]
        return [each for source in sources for each in self._copies.get(source, ())]

    def _plain(self, op: Any) -> Any:
        attributes = {name: value for name, value in op.node_def.attr.items() if name != "_class"}
        if op in self._fetched:
            attributes[FETCHED] = tf.compat.v1.AttrValue(b=True)
        for value in attributes.values():
            for function in (value.func, *value.list.func):
                if function.name:
                    self._graph._add_function_recursive(op.graph._get_function(function.name))
        copy = self._create(op.type, op, list(map(self.value, op.inputs)), attributes)
        for original, tensor in zip(op.outputs, copy.outputs, strict=True):
            self._values.setdefault(id(original), tensor)  # Unless it is fed.
        return copy

    def _update(self, op: Any) -> Any:
        twin = op_def_registry.get(resource_twin(op))
        if op.type == "Assign" and not op.inputs[0].shape == op.inputs[1].shape:
            raise core.Declined("session", f"{op.name} may change the shape of its variable")
        inputs = [
            self._references[id(tensor)] if argument.is_ref else self.value(tensor)
            for argument, tensor in zip(op.op_def.input_arg, op.inputs, strict=True)
        ]
        given = dict(op.node_def.attr) | {"dtype": op.node_def.attr["T"]}
        attributes = {each.name: given[each.name] for each in twin.attr if each.name in given}
        self._references[id(op.outputs[0])] = inputs[0]
        if op.type == "Assign":
            self._replaced.add(id(inputs[0]))
        return self._create(twin.name, op, inputs, attributes)

    def _create(self, kind: str, op: Any, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        return self._graph._create_op_internal(kind, inputs, name=op.name, attrs=attributes)
