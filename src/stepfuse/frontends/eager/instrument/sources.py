"""Finds the syntax tree of a function, proven to be the one that it was compiled from."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.graph_break import GraphBreak

_compiled: dict[str, list[tuple[CodeType, ast.Module]]] = {}


def register(code: CodeType, tree: ast.Module) -> None:
    _compiled.setdefault(code.co_filename, []).append((code, tree))


def is_known(path: str) -> bool:
    return path in _compiled


def parse(source: str | bytes, path: str) -> ast.Module:
    """Python has shown any warnings about this source already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source, path)


@functools.lru_cache(maxsize=1024)
def definition(code: CodeType, path: str) -> ast.FunctionDef | ast.Lambda:
    """The node that made this code. Equal code can come from two files, hence `path`."""
    found: list[Any] = [
        node for node in syntax.walk(module_of(code, path)) if is_made_by(code, node)
    ]
    if len(found) > 1:
        found = [node for node in found if _spans(node, code)]
    if len(found) != 1:
        raise GraphBreak(f"the source of {code.co_name} cannot be read", Reason.NO_SOURCE)
    return found[0]


def module_of(code: CodeType, path: str) -> ast.Module:
    """An empty one if the source is missing, or has been edited."""
    return _tree_holding(code, path) or _read(code, path) or ast.Module([], [])


def is_made_by(code: CodeType, node: Any) -> bool:
    return (
        isinstance(node, (ast.FunctionDef, ast.Lambda))
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    )


def _spans(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Tells lambdas on one line apart, where Python records columns."""
    body = node.body
    positions: Any = getattr(code, "co_positions", tuple)()
    if not isinstance(body, ast.expr):
        return False
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in positions


def _tree_holding(code: CodeType, path: str) -> ast.Module | None:
    return next((tree for root, tree in _compiled.get(path, ()) if code in nested(root)), None)


def _read(code: CodeType, path: str) -> ast.Module | None:
    """The file may have been edited since its import, so compile it again and compare."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(path)), path)
            register(compile(tree, path, "exec", dont_inherit=True), tree)
    except (SyntaxError, ValueError):
        return None
    return _tree_holding(code, path)


def nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested(constant)
