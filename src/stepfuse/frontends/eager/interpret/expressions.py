"""Evaluates the user's expressions on proxies and the graph's tensors."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.control import branches, carried, flow
from stepfuse.frontends.eager.control.branches import Flag
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards import extents
from stepfuse.frontends.eager.guards.values import Data, Outside, Proxy, is_library_object, opened
from stepfuse.frontends.eager.interpret import assignments, attributes, calls
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.interpret.scopes import Scope

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.MatMult: operator.matmul, ast.BitAnd: operator.and_, ast.BitOr: operator.or_,
    ast.BitXor: operator.xor, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Invert: operator.invert, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip


class Expressions:
    """One method for each kind of node, named after it. Any other kind stops the trace."""

    recording: Recording
    markers: list[Any]  # Those that the trace has gone through.

    def passes_marker(self, node: ast.AST) -> bool:
        """Whether the node is a gate's or a marker's, and none of the user's."""
        if "switch" in vars(node):
            self.markers.append(vars(node)["switch"])
        return "switch" in vars(node)

    def evaluate(self, node: Any, scope: Scope) -> Any:
        return carried.decided(self.visit(node, scope))

    def visit(self, node: Any, scope: Scope) -> Any:
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise GraphBreak(f"Python's {type(node).__name__} is not traced")
        if type(value := method(node, scope)) is str:
            self.recording.guards.strings.add(value)
        return value

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope.set(_public(target.id), value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            self._unpack(target.elts, list(self.iterate(value)), scope)
        elif isinstance(target, ast.Subscript):
            container, key = self._items([target.value, target.slice], scope)
            self._set_item(container, key, value)
        else:
            assert isinstance(target, ast.Attribute)
            owner = self.evaluate(target.value, scope)
            assignments.set_attribute(self.recording, owner, target.attr, value)

    def _set_item(self, container: Any, key: Any, value: Any) -> None:
        if type(container) is Outside:
            assignments.set_item(self.recording, container, key, value)
        else:
            self.recording.require_owned(container)
            container[key] = value

    def _unpack(self, targets: list[ast.expr], items: list[Any], scope: Scope) -> None:
        for position, target in enumerate(targets):
            if type(target) is ast.Starred and (count := len(items) - len(targets) + 1) >= 0:
                starred = slice(position, position + count)
                items[starred] = [self.recording.own(items[starred])]
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if type(target) is ast.Starred else target, item, scope)

    def iterate(self, value: Any) -> Iterator[Any]:
        return iter(calls.iterable(value))

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        operands = tuple(map(opened, operands))
        if any(type(value) is Outside for value in operands):
            raise GraphBreak("an operator is applied to an object")
        if extents.Extent in map(type, operands) and all(map(carried.number_type, operands)):
            return extents.operate(function, *map(carried.as_extent, operands))
        if any(is_library_object(v) and not isinstance(v, (list, tuple)) for v in operands):
            return calls.library(self.recording, function, *self._beside_variable(operands))
        if isinstance(operands[0], (str, bytes)) and function is operator.mod:
            raise GraphBreak("a value is formatted")
        result = function(*operands)
        return self.recording.own(result) if type(result) is list else result

    def _beside_variable(self, operands: Sequence[tf.Tensor]) -> Sequence[Any]:
        """Keras asks for the exact type of a number, which a proxy cannot feign."""
        dtype = next((v.dtype for v in operands if _is_keras_variable(v)), "")
        return [
            self.recording.as_input(value, dtype)
            if "float" in dtype and _is_python_number(value) and self.recording.varies(value)
            else value
            for value in operands
        ]

    def truth(self, value: Any) -> bool:
        return branches.truth(self.recording, value)

    def condition(self, node: Any, scope: Scope) -> Flag:
        """The truth of an expression, which may depend on a tensor."""
        if self.passes_marker(node):
            node = node.orelse
        if type(node) is ast.BoolOp:
            return self._short_circuit(node, lambda part: self.condition(part, scope))
        return branches.flag_of(self.recording, self.evaluate(node, scope))

    def _items(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items.extend(self.iterate(self.evaluate(node.value, scope)))
            else:
                items.append(self.evaluate(node, scope))
        return items

    def _Constant(self, node: ast.Constant, _scope: Scope) -> Any:
        return node.value

    def _Name(self, node: ast.Name, scope: Scope) -> Any:
        return scope.get(_public(node.id))

    def _Attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        return attributes.get(self.recording, self.evaluate(node.value, scope), node.attr)

    def _Subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        owner, index = self.evaluate(node.value, scope), self.evaluate(node.slice, scope)
        if type(owner) in (Data, Outside):
            return owner[opened(index)]
        if isinstance(owner, (list, tuple, dict, str, range, tf.TensorShape)):
            if hasattr(type(owner), "__missing__"):
                raise GraphBreak("reading this container may change it")
            item = owner[self.recording.for_library(index)]
            return self.recording.own(item) if type(index) is slice else item
        if is_library_object(owner):
            return calls.subscript(self.recording, owner, index)
        return self.recording.adopt(owner)[index]

    def _Slice(self, node: ast.Slice, scope: Scope) -> slice:
        parts = (node.lower, node.upper, node.step)
        return slice(*(part and self.evaluate(part, scope) for part in parts))

    def _Tuple(self, node: ast.Tuple, scope: Scope) -> Any:
        return tuple(self._items(node.elts, scope))

    def _List(self, node: ast.List, scope: Scope) -> Any:
        return self.recording.own(self._items(node.elts, scope))

    def _Dict(self, node: ast.Dict, scope: Scope) -> Any:
        made = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                made.update(opened(self.evaluate(value, scope)))
            else:
                made.update({self.evaluate(key, scope): self.evaluate(value, scope)})
        return self.recording.own(made)

    def _JoinedStr(self, node: ast.JoinedStr, scope: Scope) -> str:
        return "".join(self.evaluate(part, scope) for part in node.values)

    def _FormattedValue(self, node: ast.FormattedValue, scope: Scope) -> str:
        value = self.evaluate(node.value, scope)
        if type(value) not in (int, str) or node.format_spec or node.conversion != -1:
            raise GraphBreak("a value is formatted")
        return str(value)

    def _BinOp(self, node: ast.BinOp, scope: Scope) -> Any:
        return self.operate(OPERATORS[type(node.op)], *self._items([node.left, node.right], scope))

    def _UnaryOp(self, node: ast.UnaryOp, scope: Scope) -> Any:
        if isinstance(node.op, ast.Not):
            return branches.negated(self.condition(node.operand, scope))
        return self.operate(OPERATORS[type(node.op)], self.evaluate(node.operand, scope))

    def _BoolOp(self, node: ast.BoolOp, scope: Scope) -> Any:
        return self._short_circuit(node, lambda part: self.evaluate(part, scope))

    def _short_circuit(self, node: ast.BoolOp, read: Callable[[Any], Any], at: int = 0) -> Any:
        value = read(node.values[at])
        if at + 1 == len(node.values):
            return value
        arms = [lambda: value, lambda: self._short_circuit(node, read, at + 1)]
        then, otherwise = arms if type(node.op) is ast.Or else reversed(arms)
        flag = branches.flag_of(self.recording, value)
        return branches.choose(self.recording, flag, then, otherwise)

    def _IfExp(self, node: ast.IfExp, scope: Scope) -> Any:
        return branches.choose(
            self.recording,
            not self.passes_marker(node) and self.condition(node.test, scope),
            lambda: self.evaluate(node.body, scope),
            lambda: self.evaluate(node.orelse, scope),
        )

    def _Compare(self, node: ast.Compare, scope: Scope) -> Any:
        left, result = self.evaluate(node.left, scope), True
        for kind, part in zip(node.ops, node.comparators, strict=True):
            if not self.truth(result):
                break
            right = self.evaluate(part, scope)
            if isinstance(kind, (ast.Is, ast.IsNot)):
                result = self._identical(left, right) == isinstance(kind, ast.Is)
            elif isinstance(kind, (ast.In, ast.NotIn)):
                result = self._contains(right, left) == isinstance(kind, ast.In)
            else:
                result = self.operate(OPERATORS[type(kind)], left, right)
            left = right
        return result

    def _contains(self, container: Any, item: Any) -> bool:
        if type(container) is not Outside and type(container) not in (list, tuple, dict, str):
            raise GraphBreak(f"a {type(container).__name__} is searched")
        return item in container

    def _identical(self, left: Any, right: Any) -> bool:
        if left is None or right is None:
            return left is right
        if any(tf.is_symbolic_tensor(side) or extents.is_dynamic(side) for side in (left, right)):
            raise GraphBreak("tensors or their sizes are compared by identity")
        if issubclass(type(left), Proxy) or issubclass(type(right), Proxy):
            return bool(self.recording.derive(operator.is_, left, right))
        if isinstance(left, (str, float)) or type(left) is int:
            raise GraphBreak("constants are compared by identity")
        return left is right

    def _Call(self, node: ast.Call, scope: Scope) -> Any:
        function, args = self.evaluate(node.func, scope), self._items(node.args, scope)
        if function is super:
            return attributes.Super(*(args or (scope.get("__class__"), scope.get("<first>"))))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, scope)
            kwargs = dict(**kwargs, **({keyword.arg: value} if keyword.arg else opened(value)))
        return self.recording.call(function, args, kwargs)

    def _ListComp(self, node: ast.ListComp, scope: Scope) -> Any:
        return self.recording.own(list(self._GeneratorExp(node, scope)))

    def _DictComp(self, node: ast.DictComp, scope: Scope) -> Any:
        pairs = (self._items([node.key, node.value], inner) for inner in self._loops(node, scope))
        return self.recording.own(dict(pairs))

    def _GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp, scope: Scope) -> Any:
        return flow.tied(self.evaluate(node.elt, inner) for inner in self._loops(node, scope))

    def _loops(self, node: Any, scope: Scope) -> Iterator[Scope]:
        """The comprehension's scope, once for each item."""
        inner = Scope(syntax.bound_names(node), scope.get)

        def loop(items: Iterator[Any], first: Any, *rest: Any) -> Iterator[Scope]:
            for item in items:
                self.assign(first.target, item, inner)
                if not all(self.truth(self.evaluate(test, inner)) for test in first.ifs):
                    continue
                if rest:
                    yield from loop(self.iterate(self.evaluate(rest[0].iter, inner)), *rest)
                else:
                    yield inner

        return loop(self.iterate(self.evaluate(node.generators[0].iter, scope)), *node.generators)


def _public(name: str) -> str:
    """Inside a class, Python gives a private name another spelling."""
    if name.startswith("__") and not name.endswith("__"):
        raise GraphBreak("a private name is used")
    return name


def _is_keras_variable(value: Any) -> bool:
    return type(value).__module__.startswith("keras.") and tf.is_tensor(value)


def _is_python_number(value: Any) -> bool:
    return type(value) is Data and type(value.actual) in (int, float)
