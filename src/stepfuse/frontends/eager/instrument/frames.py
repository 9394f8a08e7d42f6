"""Reads the local variables of a running function."""

import ast
import inspect
import sys
from types import CodeType, FrameType
from typing import Any

from stepfuse.frontends.eager import syntax


def local_names(code: CodeType, function: ast.AST) -> frozenset[str]:
    """From Python 3.12 the code also lists comprehensions' variables, which may hide globals."""
    listed = frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    return listed - syntax.declared(function, ast.Global)


def release(frame: FrameType, view: Any) -> None:
    """Before Python 3.13 a function's `f_locals` is a copy, which would keep old values alive."""
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        view.clear()
