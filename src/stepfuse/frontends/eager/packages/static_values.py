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


def decides_an_error(frame: FrameType, is_flag: bool) -> bool:
    """Whether a package may raise because of what this call of `tf.get_static_value` returns.

    `is_flag`: the tensor is boolean.
    """
    caller = frame.f_back
    while caller and caller.f_globals.get("__name__") in private.API_WRAPPERS:
        caller = caller.f_back
    while caller and origin.is_package(caller.f_globals):
        code = caller.f_code
        is_checked, is_returned = _uses(code, code.co_filename, caller.f_lineno, is_flag)
        if is_checked or not is_returned:
            return is_checked
        caller = caller.f_back
    return False


@functools.lru_cache(maxsize=1024)
def _uses(code: CodeType, path: str, line: int, is_flag: bool) -> tuple[bool, bool]:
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
            for it in _parts(value, is_flag)
        )

    for node in sorted(filter(_binds, nodes), key=lambda node: node.lineno):
        if depends(node.value):
            names.update(_bound_names(node))
    tests = (it.test for it in nodes if isinstance(it, (ast.Assert, ast.If)) and _may_raise(it))
    returned = (it.value for it in nodes if isinstance(it, ast.Return))
    return any(map(depends, tests)), any(map(depends, returned))


def _parts(value: Any, is_flag: bool) -> Iterator[ast.AST]:
    """Of an expression, but for the tests that every value of the tensor would pass alike."""
    pending = [value] if value else []
    while pending:
        node = pending.pop()
        if not _asks_for_its_kind(node, is_flag):
            yield node
            pending += ast.iter_child_nodes(node)


def _asks_for_its_kind(node: ast.AST, is_flag: bool) -> bool:
    match node:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant(value=None)]):
            return True
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Tuple(elts=items)]):
            return is_flag and {False, True} <= {getattr(it, "value", None) for it in items}
        case ast.Call(func=ast.Name(id="isinstance")):
            return True
    return False


def _binds(node: Any) -> Any:
    return isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr))


def _bound_names(node: Any) -> Iterator[str]:
    for target in getattr(node, "targets", None) or [node.target]:
        yield from (it.id for it in ast.walk(target) if isinstance(it, ast.Name))


def _may_raise(node: ast.AST) -> bool:
    return any(isinstance(it, (ast.Raise, ast.Assert)) for it in ast.walk(node))
