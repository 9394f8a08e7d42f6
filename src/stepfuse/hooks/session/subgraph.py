"""The part of a session's graph that one run needs, and its copy as a function."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.native.core import Declined
from stepfuse.private import context, op_def_registry

VARIABLES = {"VarHandleOp", "VariableV2"}
# Ops on the older, reference variables, whose twin is not named "Resource" and their own name.
_TWINS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
}


def needed_ops(fetches: Sequence[Any], feeds: Sequence[Any]) -> list[Any]:
    """In the order in which they were made, which respects their inputs."""
    fed = {id(tensor) for tensor in feeds}
    pending = [getattr(each, "op", each) for each in fetches if id(each) not in fed]
    found = set()
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs if id(tensor) not in fed]
            pending += [
                control
                for control in op.control_inputs
                if not (control.type == "Placeholder" and id(control.outputs[0]) in fed)
            ]
    return sorted(found, key=lambda op: op._id)


def resource_twin(op: Any) -> str | None:
    """For an op that changes a reference variable, the op that does so to a resource."""
    takes_reference = op.op_def.input_arg and op.op_def.input_arg[0].is_ref
    return _TWINS.get(op.type, f"Resource{op.type}") if takes_reference else None


def variable_spec(variable: Any) -> Any:
    return tf.TensorSpec(variable.get_attr("shape"), variable.get_attr("dtype"))


def as_function(ops: list[Any], fetches: list[Any], feeds: list[Any], handles: list[Any]) -> Any:
    """A concrete function of the feeds, which captures a handle for each variable among `ops`."""

    def copy(*arguments: Any) -> list[Any]:
        copier = _Copier(dict(zip(map(id, feeds), arguments, strict=True)))
        variables = [op for op in ops if op.type in VARIABLES]
        for variable, handle in zip(variables, handles, strict=True):
            copier.bind(variable, handle)
        for op in _reads_first(ops):
            if op.type not in VARIABLES:
                copier.copy(op)
        return [copier.value(each) for each in fetches if isinstance(each, tf.Tensor)]

    copy.__name__ = "session_run"
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in feeds]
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

    def __init__(self, values: dict[int, Any]) -> None:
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
            raise Declined("session", f"{tensor.name} may or may not see an assignment")
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tensor.dtype.base_dtype)

    def copy(self, op: Any) -> None:
        controls = [each for control in op.control_inputs for each in self._copies.get(control, ())]
        if op.type == "Identity" and self._is_reference(op.inputs[0]):
            source = op.inputs[0]
            # It shares the variable's memory, so whoever uses it sees the updates until then.
            if id(self._references[id(source)]) not in self._replaced:
                self._references[id(op.outputs[0])] = self._references[id(source)]
                self._copies[op] = controls + self._copies.get(source.op, [])
                return
        with self._graph.control_dependencies(controls + self._before_references(op)):
            copy = self._update(op) if resource_twin(op) else self._plain(op)
        self._copies[op] = [copy]

    def _is_reference(self, tensor: Any) -> bool:
        return id(tensor) in self._references and id(tensor) not in self._values

    def _before_references(self, op: Any) -> list[Any]:
        sources = [tensor.op for tensor in op.inputs if self._is_reference(tensor)]
        return [each for source in sources for each in self._copies.get(source, ())]

    def _plain(self, op: Any) -> Any:
        attributes = {name: value for name, value in op.node_def.attr.items() if name != "_class"}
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
            raise Declined("session", f"{op.name} may change the shape of its variable")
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
