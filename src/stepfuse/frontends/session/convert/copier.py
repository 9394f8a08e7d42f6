"""Copies single ops of a session's graph, with resource variables for its reference ones."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session.convert.bindings import Bindings
from stepfuse.frontends.session.convert.scopes import Scopes
from stepfuse.frontends.session.convert.subgraph import Subgraph, resource_form
from stepfuse.graph.implementations import forms_for_cpu
from stepfuse.graph.model import FETCHED


class Copier:
    """Copies ops into the function being traced, whose variables keep the order of their ops."""

    def __init__(self, part: Subgraph, scopes: Scopes, bindings: Bindings) -> None:
        self._part, self._scopes = part, scopes
        self._fetched = {tensor.op for tensor in part.fetched_tensors}
        self._values = bindings  # By the id of the session's tensor.
        self._references: dict[int, Any] = {}  # The handle that each such tensor stands for.
        self._copies: dict[Any, list[Any]] = {}  # What a control input on each op becomes.
        self._replaced: set[int] = set()  # The ids of the handles that an Assign has written.
        # By the id of a handle: the tensors that we have read from it, but which on stock may go on
        # sharing its memory. A write makes them stale.
        self._sharing: dict[int, set[int]] = defaultdict(set)
        self._stale: set[int] = set()
        self._read: list[Any] = []

    def bind(self, variable: tf.Operation, handle: tf.Tensor) -> None:
        table = self._values if variable.type == "VarHandleOp" else self._references
        table[id(variable.outputs[0])] = _graph().capture(handle)

    def bind_merged(self, tensor: tf.Tensor, value: Any) -> None:
        self._values[id(tensor)] = value
        self._stale.discard(id(tensor))
        self.expect_unchanged(tensor)

    def expect_unchanged(self, tensor: tf.Tensor) -> None:
        for variable in self._part.variables_shared_by(tensor):
            self._sharing[id(self._references[id(variable.outputs[0])])].add(id(tensor))

    @contextlib.contextmanager
    def repeating(self, ops: Collection[Any]) -> Iterator[None]:
        """What a loop's body reads from outside, it reads again after its own writes."""
        first = len(self._read)
        yield
        for tensor in self._read[first:]:
            if tensor.op not in ops:
                self._check(tensor)

    def value(self, tensor: tf.Tensor) -> Any:
        tensor = self._scopes.source(tensor)
        self._check(tensor)
        self._read.append(tensor)
        if self._is_reference(tensor):
            handle = self._references[id(tensor)]
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tensor.dtype.base_dtype)
        if id(tensor) not in self._values and tensor.op.type == "Const":
            self._plain(tensor.op)
        return self._values[id(tensor)]

    def copy(self, op: tf.Operation) -> None:
        if op in self._part.passed:
            self._hand_on(op, *self._part.passed[op])
        elif op.type == "Identity" and self._is_shared(op.inputs[0]):
            self._hand_on(op, op.inputs[0], op.outputs[0])
        else:
            before = self._controls(op) + self._before_references(op)
            with _graph().control_dependencies([each for each in before if each.graph is _graph()]):
                self._copies[op] = [self._update(op) if resource_form(op) else self._plain(op)]

    def _check(self, tensor: tf.Tensor) -> None:
        is_alias = self._is_reference(tensor) and not private.is_ref_dtype(tensor.dtype)
        is_stale = self._stale and id(self._scopes.original(tensor)) in self._stale
        if is_stale or (is_alias and not self._is_shared(tensor)):
            raise Declined(Reason.SESSION, f"{tensor.name} may or may not see an assignment")

    def _hand_on(self, op: tf.Operation, source: Any, target: Any) -> None:
        """Lets the op's output `target` stand for its input `source`."""
        self._copies[op] = self._controls(op) + self._copies.get(source.op, [])
        is_reference = private.is_ref_dtype(target.dtype) and self._is_reference(source)
        if self._is_shared(source) or is_reference:
            self._references[id(target)] = self._handle(source)
        else:
            self._values[id(target)] = self.value(source)

    def _controls(self, op: tf.Operation) -> list[Any]:
        return [each for control in op.control_inputs for each in self._copies.get(control, ())]

    def _handle(self, tensor: tf.Tensor) -> Any:
        if (handle := self._references.get(id(self._scopes.source(tensor)))) is None:
            raise Declined(Reason.SESSION, f"a branch or a loop chooses the variable {tensor.name}")
        return handle

    def _is_shared(self, tensor: tf.Tensor) -> bool:
        """Whether it has a variable's memory, so that its users see the updates until then."""
        return self._is_reference(tensor) and id(self._handle(tensor)) not in self._replaced

    def _is_reference(self, tensor: tf.Tensor) -> bool:
        key = id(self._scopes.source(tensor))
        return key in self._references and key not in self._values

    def _before_references(self, op: tf.Operation) -> list[Any]:
        sources = [tensor.op for tensor in op.inputs if self._is_reference(tensor)]
        return [each for source in sources for each in self._copies.get(source, ())]

    def _plain(self, op: tf.Operation) -> Any:
        attributes = {
            name: it for name, it in op.node_def.attr.items() if name != private.COLOCATION
        }
        if op in self._fetched:
            attributes[FETCHED] = tf.compat.v1.AttrValue(b=True)
        for value in attributes.values():
            for function in (value.func, *value.list.func):
                if function.name:
                    _add_function(op.graph, function.name)
        copy = _create(op.type, op, list(map(self.value, op.inputs)), attributes)
        for original, tensor in zip(op.outputs, copy.outputs, strict=True):
            self._values[id(original)] = tensor
        return copy

    def _update(self, op: tf.Operation) -> Any:
        form = private.op_def_registry.get(resource_form(op))
        if op.type == "Assign" and not op.inputs[0].shape == op.inputs[1].shape:
            raise Declined(Reason.SESSION, f"{op.name} may change the shape of its variable")
        pairs = list(zip(op.op_def.input_arg, op.inputs, strict=True))
        inputs = [(self._handle if each.is_ref else self.value)(tensor) for each, tensor in pairs]
        given = dict(op.node_def.attr) | {"dtype": op.node_def.attr["T"]}
        attributes = {each.name: given[each.name] for each in form.attr if each.name in given}
        self._references[id(op.outputs[0])] = inputs[0]
        if op.type == "Assign":
            self._replaced.add(id(inputs[0]))
        for each in inputs:
            self._stale |= self._sharing.pop(id(each), set())
        return _create(form.name, op, inputs, attributes)


def _graph() -> Any:
    return tf.compat.v1.get_default_graph()


def _add_function(source: Any, name: str) -> None:
    named = private.get_function(source, name)
    library = private.functions(source).values()
    for atomic in (named, *forms_for_cpu(named.cached_definition, library)):
        private.add_function_recursive(_graph(), atomic)


def _create(kind: str, op: Any, inputs: list[tf.Tensor], attributes: dict[str, Any]) -> Any:
    return private.create_op_internal(_graph(), kind, inputs, name=op.name, attrs=attributes)
