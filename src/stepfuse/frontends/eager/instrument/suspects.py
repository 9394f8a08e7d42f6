"""Guesses from a module's syntax which of its loops may run eager ops.

A function is instrumented once it has been seen to run some, which is too late for a loop that is
entered only once. A wrong guess costs speed alone: the loop's gate stays closed, or it has none.
"""

import ast
import sys
from collections import defaultdict
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager import syntax

_PLAIN_PACKAGES = {*sys.stdlib_module_names, "numpy"}
_BINDINGS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr, ast.For, ast.withitem)

# A name, and the function whose local it is. Globals and attributes have None.
_Key = tuple[str, Any]


def tensorflow_names(nodes: list[Any]) -> set[str]:
    """The names that imports among these nodes take from TensorFlow or Keras."""
    return {name for package, name in _imports(nodes) if package.startswith(private.LIBRARIES)}


def _imports(nodes: list[Any]) -> list[tuple[str, str]]:
    return [
        (source.partition(".")[0], alias.asname or alias.name.partition(".")[0])
        for node in nodes
        if type(node) in (ast.Import, ast.ImportFrom)
        for alias in node.names
        for source in [alias.name if type(node) is ast.Import else node.module or ""]
    ]


def loops(tree: ast.Module) -> set[tuple[int, int]]:
    """The position of each loop whose body uses something that may have come from a library."""
    nodes = syntax.walk(tree)
    flows = _Flows(nodes)
    flows.follow(tree, {})
    pending = [(name, None) for package, name in _imports(nodes) if package not in _PLAIN_PACKAGES]
    reached = set(pending)
    while pending:
        pending += (further := flows.targets[pending.pop()] - reached)
        reached |= further
    is_open = ("*", None) in reached
    return {at for at, used in flows.loops.items() if is_open or not used.isdisjoint(reached)}


class _Flows:
    """Which names' values may end up under which others, in any order of statements."""

    def __init__(self, nodes: list[Any]) -> None:
        self.targets: defaultdict[Any, set[Any]] = defaultdict(set)
        self.loops: dict[tuple[int, int], set[_Key]] = {}
        self._defined = defaultdict(list)
        for node in nodes:
            if isinstance(node, syntax.DEFINITIONS):
                self._defined[node.name].append(node)

    def follow(self, scope: Any, owners: dict[str, Any]) -> None:
        """`owners` gives the function that each visible local name belongs to."""
        node: Any
        for node in syntax.walk_scope(scope):
            if isinstance(node, syntax.DEFINITIONS):
                self._define(node, owners)
            elif isinstance(node, _BINDINGS):
                self._bind(node, owners)
            elif type(node) is ast.Call:
                self._call(node, owners)
            if isinstance(node, syntax.LOOPS):
                parts = [*node.body, getattr(node, "test", ast.Pass())]
                self.loops[node.lineno, node.col_offset] = _used(parts, owners)

    def _define(self, node: Any, owners: dict[str, Any]) -> None:
        is_function = type(node) is not ast.ClassDef
        own = syntax.bound_names(node) - syntax.declared(node, (ast.Global, ast.Nonlocal))
        inner = owners | dict.fromkeys(own if is_function else (), node)
        self._link(_used([node], inner), {(node.name, owners.get(node.name))})
        self.follow(node, inner)

    def _bind(self, node: Any, owners: dict[str, Any]) -> None:
        source = getattr(node, "value", None) or getattr(node, "iter", None)
        target = getattr(node, "target", None) or getattr(node, "optional_vars", None)
        targets = getattr(node, "targets", None) or [target or ast.Pass()]
        given = _used([source or getattr(node, "context_expr", ast.Pass())], owners)
        self._link(given, {key for part in targets for key in _written(part, owners)})

    def _call(self, node: ast.Call, owners: dict[str, Any]) -> None:
        """Arguments reach the parameters of what is called, or the list that is appended to."""
        given, name = _used([*node.args, *node.keywords], owners), syntax.last_name(node.func)
        if name in ("append", "extend") and type(node.func) is ast.Attribute:
            self._link(given, _written(node.func.value, owners))
        for callee in self._defined.get(name, ()):
            makers = [part for part in callee.body if getattr(part, "name", "") == "__init__"]
            functions: list[Any] = makers if type(callee) is ast.ClassDef else [callee]
            for function in functions:
                parameters: Any = syntax.walk(function.args)
                self._link(given, {(it.arg, function) for it in parameters if type(it) is ast.arg})

    def _link(self, sources: set[_Key], targets: set[_Key]) -> None:
        for source in sources:
            self.targets[source] |= targets


def _used(nodes: list[Any], owners: dict[str, Any]) -> set[_Key]:
    parts = (part for node in nodes for part in syntax.walk(node))
    return {_key(part, owners) for part in parts if type(part) in (ast.Name, ast.Attribute)}


def _written(target: Any, owners: dict[str, Any]) -> set[_Key]:
    if type(target) in (ast.Subscript, ast.Starred):
        return _written(target.value, owners)
    if type(target) in (ast.Name, ast.Attribute):
        return {_key(target, owners)}
    return {key for part in getattr(target, "elts", ()) for key in _written(part, owners)}


def _key(node: Any, owners: dict[str, Any]) -> _Key:
    return (node.id, owners.get(node.id)) if type(node) is ast.Name else (node.attr, None)
