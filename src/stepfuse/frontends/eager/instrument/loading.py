"""Instruments the code that cannot wait to be seen running eager ops, as it is loaded.

That is chiefly a loop, which may be entered only once. A function is taken only if no compiler of
bytecode, such as Numba, can be given it: it names TensorFlow, or the script only ever calls it.
"""

import ast
import dis
import functools
import re
from collections import Counter
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.instrument import marking, sources, suspects
from stepfuse.settings import settings

# A package with more source than this is a library, whose other modules import as they are.
MOST_BYTES_OF_A_PACKAGE = 64_000
_NAMES_OF_TENSORFLOW = {"tf", *private.LIBRARIES}
_MENTIONS_TENSORFLOW = re.compile(rb"tensorflow|keras|\btf\b")
_LOOP_OPS = {dis.opmap.get(name) for name in ("FOR_ITER", "JUMP_BACKWARD", "JUMP_ABSOLUTE")}

_parsed_bytes: Counter[str] = Counter()  # By package.


def compile_script(source: bytes, path: str) -> CodeType:
    """As `compile`, for the main script."""
    code = compile(source, path, "exec", dont_inherit=True)
    if settings.looks_on and _MENTIONS_TENSORFLOW.search(source):
        return _instrumented(code, source, is_main=True)
    return code


class InstrumentingLoader(SourceFileLoader):
    """Keeps Python's own code for the module, from its .pyc, unless it may have such a loop."""

    def get_code(self, fullname: str) -> CodeType | None:
        code, package = super().get_code(fullname), fullname.partition(".")[0]
        is_main = fullname.removesuffix(".__main__") in (settings.main_module, "__main__")
        has_room = _parsed_bytes[package] < MOST_BYTES_OF_A_PACKAGE
        if code is None or not (is_main or (has_room and loops_near_tensorflow(code))):
            return code
        source = self.get_data(self.path)
        _parsed_bytes[package] += len(source)
        if _parsed_bytes[package] > MOST_BYTES_OF_A_PACKAGE and not is_main:
            return code
        return _instrumented(code, source, is_main) if _MENTIONS_TENSORFLOW.search(source) else code


def loops_near_tensorflow(module: CodeType) -> bool:
    return any(
        not (
            _NAMES_OF_TENSORFLOW.isdisjoint(code.co_names)
            or _LOOP_OPS.isdisjoint(code.co_code[::2])
        )
        for code in (module, *sources.nested(module))
    )


def _instrumented(code: CodeType, source: bytes, is_main: bool) -> CodeType:
    def build(tree: ast.Module) -> CodeType:
        return compile(tree, code.co_filename, "exec", dont_inherit=True)

    try:
        tree = sources.parse(source, code.co_filename)
        positions = suspects.loops(tree) if is_main else None  # A module's loops all count.
        _mark(tree, lambda loop: positions is None or _position(loop) in positions, is_main)
        return _compiled(tree, build)
    except (RecursionError, SyntaxError):  # It nests too deeply, or has just been edited.
        return code


def _position(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _mark(tree: ast.Module, may_run_ops: Callable[[ast.AST], bool], is_main: bool) -> None:
    nodes = syntax.walk(tree)
    theirs = suspects.tensorflow_names(nodes) | _NAMES_OF_TENSORFLOW
    passed = _passed_on(nodes) if is_main else set()
    for node in nodes:
        if type(node) is ast.FunctionDef:
            parts = [part for statement in node.body for part in syntax.walk(statement)]
            names_tensorflow = any(type(part) is ast.Name and part.id in theirs for part in parts)
            has_loop = any(isinstance(part, syntax.LOOPS) and may_run_ops(part) for part in parts)
            is_only_called = is_main and node.name not in passed
            if (names_tensorflow and (has_loop or is_main)) or (has_loop and is_only_called):
                marking.mark(node, may_run_ops)
    marking.mark(tree, may_run_ops)


def _passed_on(nodes: list[Any]) -> set[str]:
    """The names of what is decorated, or is used otherwise than by calling it, and of its parts."""
    callees = {id(node.func) for node in nodes if type(node) is ast.Call}
    names = {syntax.last_name(node) for node in nodes if id(node) not in callees}
    definitions = (node for node in nodes if isinstance(node, syntax.DEFINITIONS))
    whole = [node for node in definitions if node.decorator_list or node.name in names]
    parts = (part for node in whole for part in syntax.walk(node))
    return {part.name for part in parts if isinstance(part, syntax.DEFINITIONS)}


def _compiled(tree: ast.Module, build: Callable[[ast.Module], CodeType]) -> CodeType:
    sources.register(code := marking.compiled(tree, build), tree)
    return code


def instrument_cells(shell: Any) -> None:
    """IPython's AST transformers cannot place markers, so stand in for its compiler."""
    stock: Any = type(shell.compile)
    if hasattr(stock, "places_markers"):
        return

    class Compiler(stock):
        places_markers = True

        def __call__(self, source: Any, filename: str, symbol: str, **options: Any) -> CodeType:
            build = functools.partial(super().__call__, filename=filename, symbol=symbol, **options)
            code = build(source)
            if not (settings.looks_on and isinstance(source, ast.Module)):
                return code
            _mark(source, lambda _: True, is_main=False)  # Any name may come from another cell.
            return _compiled(source, build)

    shell.compile.__class__ = Compiler
