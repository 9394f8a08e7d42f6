"""Gives a function instrumented code, for its later calls, once it has run enough eager ops."""

import __future__

import ast
import contextlib
import copy
import inspect
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from stepfuse import collector
from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.instrument import loading, marking, sources
from stepfuse.jit import policy
from stepfuse.user_code import is_user_file

_COMPILE_FLAGS = __future__.annotations.compiler_flag


@dataclass
class _Account:
    threshold: float
    ops: int = 0
    searches: int = 0


_accounts: dict[tuple[str, int, str], _Account] = {}
_promoting = threading.Lock()


def count_ops(frame: FrameType, ops: int, patience: int = 0) -> None:
    """The frame's code, which is not instrumented, has led to this many more eager ops.

    It takes `patience` more than usual.
    """
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED or code.co_name.startswith("<"):
        return
    key = code.co_filename, code.co_firstlineno, code.co_name
    if (account := _accounts.get(key)) is None:
        account = _accounts[key] = _Account(_first_threshold(code.co_filename) + patience)
    account.ops += ops
    if policy.is_profitable(account.ops, account.threshold) and _promoting.acquire(blocking=False):
        try:
            _promote(code, frame.f_globals, account)
        except (GraphBreak, Exception):  # It has no source, or that does not compile alone.
            account.threshold, account.searches = float("inf"), 1
        finally:
            _promoting.release()


def mark_loops(namespace: dict[str, Any]) -> None:
    """For a module that was loaded without us. A loop may be entered only once."""
    for function in _named_functions(namespace.values()):
        code = function.__code__
        if is_user_file(code.co_filename) and loading.loops_near_tensorflow(code):
            with contextlib.suppress(GraphBreak, Exception):
                function.__code__ = _marked(code)


def _first_threshold(path: str) -> int:
    size = 0
    with contextlib.suppress(OSError):
        size = 0 if sources.is_known(path) else Path(path).stat().st_size
    return policy.OPS_TO_INSTRUMENT + size // policy.BYTES_PARSED_PER_OP


def _promote(code: CodeType, namespace: dict[str, Any], account: _Account) -> None:
    """A call that is still running goes on being counted, and new closures may be made from the
    old code. So the threshold goes up fourfold each time."""
    is_first = not account.searches
    if account.ops < account.threshold and not is_first:
        return
    functions = [it for it in _named_functions(namespace.values()) if it.__code__ is code]
    if not functions and policy.is_profitable(account.ops, policy.OPS_TO_SEARCH_THE_HEAP):
        if not is_first and "<locals>" not in getattr(code, "co_qualname", "<locals>"):
            account.threshold = float("inf")
            return
        functions = [it for it in collector.referrers_of(code) if type(it) is FunctionType]
    account.searches += 1
    account.threshold = max(account.ops * 4, policy.OPS_TO_SEARCH_THE_HEAP)
    marked = _marked(code) if functions else code
    for function in functions:
        if function.__code__ is code:
            function.__code__ = marked


def _named_functions(values: Iterable[Any], depth: int = 2) -> Iterator[FunctionType]:
    """Those among the values, in their classes, and behind their decorators."""
    for value in list(values):
        kind = type(value)
        if kind is FunctionType:
            yield value
            yield from _named_functions([vars(value).get("__wrapped__")] * bool(depth), depth - 1)
        elif kind in (staticmethod, classmethod):
            yield from _named_functions([value.__func__], depth)
        elif issubclass(kind, type) and depth:
            yield from _named_functions(vars(value).values(), depth - 1)


def _marked(code: CodeType) -> CodeType:
    path = code.co_filename
    node, module = sources.definition(code, path), sources.module_of(code, path)
    if "marked_code" not in vars(node):
        marking.mark(node, lambda _: True)
        flags = code.co_flags & _COMPILE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        root = marking.compiled(
            _around(node, module),
            lambda tree: compile(tree, path, "exec", flags, dont_inherit=True),
        )
        sources.register(root, module)
        vars(node)["marked_code"] = next(
            it for it in sources.nested(root) if sources.is_made_by(it, node)
        )
    return vars(node)["marked_code"]


def _around(function: Any, outer: Any) -> Any:
    """A module or class without the statements that have no bearing on the function's code."""
    pruned = copy.copy(outer)
    pruned.body = [
        _around(function, part) if type(part) is ast.ClassDef else part
        for part in outer.body
        if part.lineno <= function.lineno <= part.end_lineno and function in syntax.walk(part)
    ]
    return pruned
