"""Lines of the user's own source, and the statements around them."""

import ast
import functools
import linecache
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from stepfuse.user_code import is_user_file

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEEPEST_STACK = 32
_STARTERS = ("stepfuse.cli.script", "stepfuse.cli.notebook", "stepfuse.cli.magic")


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{name_of(self.file)}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


Stack = tuple[Line, ...]  # Innermost first.


cell_names: dict[str, str] = {}  # By the file name that a kernel has made up for a cell.


def name_of(file: str) -> str:
    return cell_names.get(file) or Path(file).name


def is_user_source(name: str) -> bool:
    """Code that `exec` made has no line to show, so its caller stands for it."""
    return (not name.startswith("<") or name.startswith("<ipython-input")) and is_user_file(name)


def current_stack() -> Stack:
    return user_stack(frames_from(sys._getframe()))


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """The frame and its callers, as far as the one that started the script."""
    frames = []
    while frame and frame.f_globals.get("__name__") not in _STARTERS:
        frames.append(frame)
        frame = frame.f_back
    return frames


def user_stack(frames: Iterable[FrameType]) -> Stack:
    lines = (
        Line(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)
        for frame in frames
        if is_user_source(frame.f_code.co_filename)
    )
    return tuple(dict.fromkeys(lines))[:_DEEPEST_STACK]  # Recursion makes no new stacks.


def outermost_loop(stack: Stack) -> Line | None:
    """The first line of the outermost Python loop that the stack is in."""
    for line in reversed(stack):
        for node in _nodes_around(line):
            if isinstance(node, _LOOPS):
                return Line(line.file, node.lineno)
    return None


def line_passing(keyword: str, stack: Stack) -> Line | None:
    """The innermost line at which one of the stack's calls is given this keyword argument."""
    for line in stack:
        for node in _nodes_around(line):
            for argument in node.keywords if isinstance(node, ast.Call) else ():
                if argument.arg == keyword:
                    return Line(line.file, argument.lineno)
    return None


@functools.cache
def _nodes_around(line: Line) -> list[ast.stmt | ast.expr]:
    """The statements and expressions that span the line, outermost first."""
    return [
        node
        for node in _nodes_of(line.file)
        if node.lineno <= line.number <= (node.end_lineno or node.lineno)
    ]


@functools.cache
def _nodes_of(file: str) -> list[ast.stmt | ast.expr]:
    # A notebook's magics are no Python.
    source = re.sub(r"(?m)^([ \t]*)[%!][%\w].*", r"\1pass", "".join(linecache.getlines(file)))
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # It was edited while it ran.
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.expr)]
