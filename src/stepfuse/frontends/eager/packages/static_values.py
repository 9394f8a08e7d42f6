"""Finds checks that a package makes only on the values that it can see.

Eagerly `tf.get_static_value` sees every value, and in a trace it gives None for a computed one.
Packages then compute the same thing with ops, but may skip a check that would have raised.
"""

import ast
import functools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.instrument import sources


def decides_an_error(frame: FrameType) -> bool:
    """Whether a package may raise because of what this call of `tf.get_static_value` returns."""
    caller = frame.f_back
    while caller and caller.f_globals.get("__name__") in private.API_WRAPPERS:
        caller = caller.f_back
    while caller and origin.is_package(caller.f_globals):
        is_checked, is_returned = _uses(caller.f_code, caller.f_code.co_filename, caller.f_lineno)
        if is_checked or not is_returned:
            return is_checked
        caller = caller.f_back
    return False


@functools.lru_cache(maxsize=1024)
def _uses(code: CodeType, path: str, line: int) -> tuple[bool, bool]:
    """Whether the result of a call on this line is checked, and whether it is returned."""
    is_comprehension = code.co_name.startswith("<") and code.co_name != "<lambda>"
    if is_comprehension or isinstance(function := sources.definition(code, path), ast.Lambda):
        return False, True
    nodes: list[Any] = [*ast.walk(function)]
    names: set[str] = set()

    def depends(value: Any) -> bool:
        return any(
            (isinstance(it, ast.Name) and it.id in names)
            or (isinstance(it, ast.Call) and it.lineno <= line <= (it.end_lineno or line))
            for it in _parts(value)
        )

    for node in sorted(filter(_binds, nodes), key=lambda node: node.lineno):
        if depends(node.value):
            names.update(_bound_names(node))
    tests = (it.test for it in nodes if isinstance(it, (ast.Assert, ast.If)) and _may_raise(it))
    returned = (it.value for it in nodes if isinstance(it, ast.Return))
    return any(map(depends, tests)), any(map(depends, returned))


def _parts(value: Any) -> Iterator[ast.AST]:
    """Of an expression, but for tests of whether a value is known, which say nothing about it."""
    pending = [value] if value else []
    while pending:
        node = pending.pop()
        if not (isinstance(node, ast.Compare) and type(node.ops[0]) in (ast.Is, ast.IsNot)):
            yield node
            pending += ast.iter_child_nodes(node)


def _binds(node: Any) -> Any:
    return isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr))


def _bound_names(node: Any) -> Iterator[str]:
    for target in getattr(node, "targets", None) or [node.target]:
        yield from (it.id for it in ast.walk(target) if isinstance(it, ast.Name))


def _may_raise(node: ast.AST) -> bool:
    return any(isinstance(it, (ast.Raise, ast.Assert)) for it in ast.walk(node))
