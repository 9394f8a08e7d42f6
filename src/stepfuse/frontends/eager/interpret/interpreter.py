"""Runs the user's statements and functions without running their code, so with no effect."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Collection
from types import FunctionType, MethodType
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin, syntax
from stepfuse.frontends.eager.control import whole_loops
from stepfuse.frontends.eager.control.carried import decided
from stepfuse.frontends.eager.control.statements import Control, Jump
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import Data, Outside, is_library_object
from stepfuse.frontends.eager.instrument import sources
from stepfuse.frontends.eager.interpret import (
    attributes,
    calls,
    custom_gradients,
    package_calls,
)
from stepfuse.frontends.eager.interpret.expressions import OPERATORS
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.interpret.scopes import DELETED, FrameScope, Scope, load_global

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_Parameter = inspect.Parameter


class Interpreter(Control):
    frame: FrameScope

    def __init__(
        self, recording: Recording, globals_: Any, locals_: Any, local: Collection[str]
    ) -> None:
        self.recording = recording
        recording.call, recording.interpret = self._call, self._diverted
        recording.load_for_package = functools.partial(package_calls.load, recording)
        self.frame = FrameScope(self.recording, globals_, locals_, local)
        self.markers = []

    def run(self, node: ast.AST) -> Any:
        """Run a statement or an expression of the starting frame."""
        try:
            return self.evaluate(node, self.frame)
        except Jump:
            raise GraphBreak("control leaves the block") from None

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recording = self.recording
        if type(function) is MethodType and type(function.__func__) is Outside:
            return self._call(function.__func__, [function.__self__, *args], kwargs)
        if recording.packages.takes(function):
            return package_calls.call(recording, function, args, kwargs)
        if custom_gradients.is_decorated(function):
            inner = custom_gradients.undecorated(recording, function)
            return custom_gradients.decorate(recording, inner)(*args, **kwargs)
        if origin.is_users(function):
            function = recording.adopt(function)
        if type(function) is Outside and origin.is_users(function.actual):
            return self._enter(function, args, kwargs)
        if type(function) is Outside and type(function.actual) is FunctionType:
            return self._call_library_function(function, args, kwargs)
        if function is whole_loops.finish:
            return whole_loops.trace(recording, *args)
        if type(function) is Outside and type(function.actual) is functools.partial:
            parts = (attributes.get(recording, function, n) for n in ("func", "args", "keywords"))
            inner, first, named = parts
            return self._call(inner, [*first, *args], {key: named[key] for key in named} | kwargs)
        if type(function) is Outside or _has_own_call(function):
            return self._call(attributes.get(recording, function, "__call__"), args, kwargs)
        if type(function) is MethodType and origin.is_users(function.__func__):
            return self._call(function.__func__, [function.__self__, *args], kwargs)
        if isinstance(function, type) and hasattr(function, "_fields") and _is_plain(function):
            return function(*args, **kwargs)
        return calls.call(recording, function, args, kwargs)

    def _call_library_function(self, function: Outside, args: Any, kwargs: dict[str, Any]) -> Any:
        recording, actual = self.recording, function.actual
        if origin.is_trusted(actual.__globals__):
            recording.guards.require_identical(function.source, actual)
            return calls.call(recording, actual, args, kwargs)
        return self._enter(function, args, kwargs)  # Of a package that is not known to run ops.

    def _enter(self, function: Outside, args: Any, kwargs: dict[str, Any]) -> Any:
        node, outer = self._open(function)
        actual, source = function.actual, function.source
        defaults = self.recording.load(actual.__defaults__, f"{source}.__defaults__") or ()
        named = self.recording.load(actual.__kwdefaults__, f"{source}.__kwdefaults__") or {}
        return self._function(node, outer, list(defaults), named)(*args, **kwargs)

    def _diverted(self, function: FunctionType, arguments: dict[str, Any]) -> Any:
        """Library code has called a function of the user's, and Python has bound the arguments."""
        recording = self.recording
        outside = recording.adopt(function)
        node, outer = self._open(outside)
        for name in ("__defaults__", "__kwdefaults__"):
            recording.for_library(
                recording.load(getattr(function, name), f"{outside.source}.{name}")
            )
        result = self._body(node, outer, arguments)
        if recording.packages.is_running:
            return package_calls.given(recording, result)
        return recording.for_library(result)

    def _open(self, function: Outside) -> tuple[Any, Callable[[str], Any]]:
        """Guard a function of the user's. Returns its syntax, and how it finds outer names."""
        recording, guards = self.recording, self.recording.guards
        actual, source = function.actual, function.source
        code = recording.diversions.code_of(actual)
        if code.co_flags & _SUSPENDS:
            raise GraphBreak(f"{code.co_name} is a generator")
        node = sources.definition(code, code.co_filename)
        guards.require(f"{source}.__code__ is {guards.constant(code)}")
        is_at_home = actual.__globals__ is self.frame.globals
        namespace = "G" if is_at_home else guards.constant(actual.__globals__)
        guards.require(f"{source}.__globals__ is {namespace}")

        def outer(name: str) -> Any:
            if name in code.co_freevars:
                if name in self.frame.bound and self.frame.namespace(name) == "L":
                    raise GraphBreak(f"the trace may have rebound the cell `{name}`")
                index = code.co_freevars.index(name)
                contents = actual.__closure__[index].cell_contents
                return recording.load(contents, f"{source}.__closure__[{index}].cell_contents")
            if is_at_home:
                return self.frame.get_global(name)
            return load_global(recording, actual.__globals__, namespace, name)

        return node, outer

    def _function(self, node: Any, outer: Callable[[str], Any], defaults: Any, named: Any) -> Any:
        signature = _signature(node.args, defaults, named)

        def function(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return self._body(node, outer, bound.arguments)

        vars(function)["__signature__"] = signature  # Packages ask for the parameters.
        return self.recording.own(function)

    def _body(self, node: Any, outer: Callable[[str], Any], arguments: dict[str, Any]) -> Any:
        shared = syntax.declared(node, (ast.Global, ast.Nonlocal))
        scope = Scope({"<first>", *syntax.bound_names(node) - shared}, outer)
        scope.bound.update(arguments)
        self.recording.flow.note_graph()
        scope.bound["<first>"] = next(iter(arguments.values()), None)  # For `super()`.
        if node.args.kwarg:
            self.recording.own(arguments[node.args.kwarg.arg])
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body, scope)
        return decided(self.function_body(node.body, scope))

    def _Lambda(self, node: ast.Lambda | ast.FunctionDef, scope: Scope) -> Any:
        defaults = self._items(node.args.defaults, scope)
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        named = {name.arg: self.evaluate(value, scope) for name, value in pairs if value}
        return self._function(node, scope.get, defaults, named)

    def _FunctionDef(self, node: ast.FunctionDef, scope: Scope) -> None:
        annotations = [part.annotation for part in ast.walk(node.args) if type(part) is ast.arg]
        notes = [part for note in (*annotations, node.returns) if note for part in ast.walk(note)]
        decorators = self._items(node.decorator_list, scope)
        is_plain = all(decorator is tf.custom_gradient for decorator in decorators)
        if not is_plain or any(isinstance(part, ast.Call) for part in notes):
            raise GraphBreak(f"defining {node.name} calls Python")
        function = self._Lambda(node, scope)
        for _ in decorators:
            function = custom_gradients.decorate(self.recording, function)
        scope.set(node.name, function)

    def _Expr(self, node: ast.Expr, scope: Scope) -> None:
        self.visit(node.value, scope)

    def _Pass(self, _node: ast.Pass, _scope: Scope) -> None:
        pass

    def _Assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self.evaluate(node.value, scope)
        for target in node.targets:
            self.assign(target, value, scope)

    def _AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        is_name, is_outermost = isinstance(node.target, ast.Name), scope is self.frame
        if not is_name or (is_outermost and self.frame.namespace(vars(node.target)["id"]) == "G"):
            raise GraphBreak("an annotation is recorded")
        if node.value:
            self.assign(node.target, self.evaluate(node.value, scope), scope)

    def _AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        if any(type(part) is ast.Call for part in ast.walk(node.target)):
            raise GraphBreak("a target that is evaluated twice holds a call")
        current, value = self._items([node.target, node.value], scope)
        function = OPERATORS[type(node.op)]
        actual = current.actual if type(current) in (Data, Outside) else current
        if type(current) is list and function is operator.add:
            self.recording.require_owned(current)
            current.extend(self.iterate(value))
        elif hasattr(actual, f"__i{function.__name__.rstrip('_')}__"):
            raise GraphBreak(f"a {type(actual).__name__} is changed in place")
        else:
            self.assign(node.target, self.operate(function, current, value), scope)

    def _Delete(self, node: ast.Delete, scope: Scope) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                raise GraphBreak("an attribute or an item is deleted")
            scope.get(target.id)
            scope.set(target.id, DELETED)

    def _With(self, node: ast.With, scope: Scope, index: int = 0) -> None:
        if index == len(node.items):
            self.block(node.body, scope)
            return
        item = node.items[index]
        manager = self.evaluate(item.context_expr, scope)
        is_pause = type(manager).__module__ == "contextlib"  # From `tape.stop_recording()`.
        is_known = is_pause or self.recording.packages.takes(manager)
        if not is_known and not isinstance(manager, (tf.GradientTape, tf.name_scope)):
            raise GraphBreak(f"a {type(manager).__name__} is entered")
        if item.optional_vars and isinstance(manager, tf.name_scope):
            raise GraphBreak("the name of a scope is used")
        with manager as entered:
            if item.optional_vars:
                self.assign(item.optional_vars, entered, scope)
            self._With(node, scope, index + 1)


def _has_own_call(value: Any) -> bool:
    """A library object, such as a tf.Module, whose `__call__` the user has written."""
    method = is_library_object(value) and inspect.getattr_static(value, "__call__", None)
    return origin.is_users(method) or type(method) is private.Function


def _is_plain(row: type) -> bool:
    return row.__bases__ == (tuple,)


def _signature(arguments: ast.arguments, defaults: list[Any], named: Any) -> inspect.Signature:
    positional = [
        *((part.arg, _Parameter.POSITIONAL_ONLY) for part in arguments.posonlyargs),
        *((part.arg, _Parameter.POSITIONAL_OR_KEYWORD) for part in arguments.args),
    ]
    defaults = [_Parameter.empty] * (len(positional) - len(defaults)) + defaults
    parameters = [
        _Parameter(name, kind, default=default)
        for (name, kind), default in zip(positional, defaults, strict=True)
    ]
    if arguments.vararg:
        parameters.append(_Parameter(arguments.vararg.arg, _Parameter.VAR_POSITIONAL))
    for part in arguments.kwonlyargs:
        default = named[part.arg] if part.arg in named else _Parameter.empty  # noqa: SIM401
        parameters.append(_Parameter(part.arg, _Parameter.KEYWORD_ONLY, default=default))
    if arguments.kwarg:
        parameters.append(_Parameter(arguments.kwarg.arg, _Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)
