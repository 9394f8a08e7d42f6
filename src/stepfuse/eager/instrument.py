"""Puts markers on the statements of loops and functions. Names, lines and source do not change."""

import ast
import bisect
import re
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

from stepfuse.eager import sources, syntax
from stepfuse.eager.markers import Block, LiveMarker, Marker
from stepfuse.settings import settings

_Node = TypeVar("_Node", bound=ast.AST)
_MENTIONS_TENSORFLOW = re.compile(rb"tensorflow|keras|\btf\b")
_COMPILERS = re.compile("jit|vectorize|cfunc|numba|stencil")
_SKIPPABLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Delete)
_COMPOUND = (ast.With, ast.If, ast.For, ast.While)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_TRIP_ENDS = (ast.Break, ast.Continue)
_EXITS = (ast.Return, ast.Yield, ast.YieldFrom, ast.Await)
_SEES_LOCALS = {"locals", "vars", "dir", "eval", "exec"}
_TAKES_A_VALUE = {"float", "int", "bool", "append", "argmax", "numpy"}


def concerns_us(source: bytes) -> bool:
    return _MENTIONS_TENSORFLOW.search(source) is not None


def compile_source(source: bytes, path: str) -> CodeType:
    """As `compile`, with markers if the source mentions TensorFlow or Keras."""

    def build(parsed: Any) -> CodeType:
        return compile(parsed, path, "exec", dont_inherit=True)

    if not settings.enabled or not concerns_us(source):
        return build(source)
    try:
        # Not `ast.parse`, whose frame would show in the traceback of a syntax error.
        tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        return compile_tree(tree, build)
    except RecursionError:
        return build(source)


def compile_tree(tree: ast.Module, build: Callable[[ast.Module], CodeType]) -> CodeType:
    """Add markers to the tree, in place, and compile it with `build`."""
    marking = _Marking(syntax.walk(tree))
    marking.descend(tree, Block())
    code = _with_markers(build(tree), marking.markers)
    sources.register(code, tree)
    return code


def _with_markers(code: CodeType, markers: dict[bytes, Marker]) -> CodeType:
    constants = [
        _with_markers(constant, markers)
        if isinstance(constant, CodeType)
        else markers.get(constant, constant)
        if isinstance(constant, bytes)
        else constant
        for constant in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))


class _Marking:
    def __init__(self, nodes: list[Any]) -> None:
        self._exempt = _compiled_by_others(nodes)
        # The lines of a few rare things, so that no node is searched for them again.
        calls = [(node, _called_name(node)) for node in nodes if type(node) is ast.Call]
        self._looks = sorted(
            call.lineno
            for call, name in calls
            if name in _SEES_LOCALS and type(call.func) is ast.Name
        )
        self._takes = sorted(call.lineno for call, name in calls if name in _TAKES_A_VALUE)
        exits = [node.lineno for node in nodes if type(node) in _EXITS]
        self._exits = sorted(exits + [call.lineno for call, name in calls if name == "print"])
        self._ends = sorted(node.lineno for node in nodes if type(node) in _TRIP_ENDS)
        self._stops = sorted(node.lineno for node in nodes if type(node) in (ast.Break, ast.Return))
        self.markers: dict[bytes, Marker] = {}  # By the constant that stands in for each.

    def descend(self, node: ast.AST, place: Block) -> None:
        """Mark the blocks below a node. `place` is an empty block that stands where it does."""
        if isinstance(node, ast.FunctionDef) and node.name in self._exempt:
            return
        if isinstance(node, ast.ClassDef) or (
            isinstance(node, syntax.FUNCTIONS) and _has(node, self._looks)
        ):
            self._only_functions(node)
            return
        if isinstance(node, syntax.FUNCTIONS):
            place = Block(node)
        if isinstance(node, _LOOPS):
            is_whole = type(node) is ast.For and not _has(node, self._stops)
            place = Block(place.function, True, (node,) * is_whole + place.whole_loops)
        for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            self.descend(part, place)
        for name in ("body", "orelse", "finalbody"):
            statements = getattr(node, name, ())
            for statement in statements:
                self.descend(statement, place)
            if statements and (place.function or place.in_loop):
                setattr(node, name, self._mark(statements, place))

    def _only_functions(self, node: ast.AST) -> None:
        for part in syntax.walk_scope(node):
            if isinstance(part, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                self.descend(part, Block())

    def _mark(self, statements: list[Any], place: Block) -> list[Any]:
        block, marked = place.fresh(), []
        for statement in statements:
            self._mark_operands(statement, place)
            if _hands_on_a_value(statement):
                if syntax.computes(statement.value):
                    statement.value = self._expression(statement.value, block)
            elif self._is_skippable(statement):
                marked.append(self._statement(statement, block))
                continue
            marked.append(statement)
            block = place.fresh()
        return marked

    def _is_skippable(self, statement: ast.stmt) -> bool:
        if isinstance(statement, _COMPOUND):
            # A run that covered a rare `break` or `print` would be thrown away when it came.
            is_loop = isinstance(statement, _LOOPS) and not statement.orelse
            return not _has(statement, self._exits) and (is_loop or not _has(statement, self._ends))
        is_docstring = isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant
        return isinstance(statement, _SKIPPABLE) and not is_docstring

    def _mark_operands(self, statement: Any, place: Block) -> None:
        """Mark the tensors that Python takes a value from, as in `model(x).numpy()`."""

        def alone(operand: ast.expr) -> ast.expr:
            if isinstance(operand, ast.Starred) or not syntax.computes(operand):
                return operand
            return self._expression(operand, place.fresh())

        if isinstance(statement, (ast.If, ast.While)):
            statement.test = alone(statement.test)
        elif isinstance(statement, (*_SKIPPABLE, ast.Return)):
            parts = syntax.walk_scope(statement) if _has(statement, self._takes) else []
            for call in [part for part in parts if isinstance(part, ast.Call)]:
                if isinstance(call.func, ast.Attribute) and call.func.attr == "numpy":
                    call.func.value = alone(call.func.value)
                elif call.args and _called_name(call) in _TAKES_A_VALUE:
                    call.args[0] = alone(call.args[0])
            if isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Name):
                statement.value = alone(statement.value)

    def _statement(self, node: ast.stmt, block: Block) -> ast.stmt:
        _, question = self._add(node, block)
        guarded = ast.If(_at(ast.UnaryOp(ast.Not(), question), node), [node], [])
        return _marked(guarded, block)

    def _expression(self, node: ast.expr, block: Block) -> ast.expr:
        constant, question = self._add(node, block)
        take = _at(ast.Call(_at(ast.Attribute(constant, "take", ast.Load()), node), [], []), node)
        return _marked(ast.IfExp(question, take, node), block)

    def _add(self, node: ast.AST, block: Block) -> tuple[ast.expr, ast.expr]:
        marker = LiveMarker()
        marker.block, marker.position = block, len(block.nodes)
        block.nodes.append(node)
        block.markers.append(marker)
        stand_in = b"\0stepfuse marker %d" % len(self.markers)
        self.markers[stand_in] = marker
        constant, empty = _at(ast.Constant(stand_in), node), _at(ast.Constant(b""), node)
        return constant, _at(ast.Compare(constant, [ast.Gt()], [empty]), node)


def _at(node: _Node, place: ast.AST) -> _Node:
    line, column = vars(place)["lineno"], vars(place)["col_offset"]
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def _marked(wrapper: _Node, block: Block) -> _Node:
    """Finish the node that wraps the block's latest."""
    vars(wrapper)["marker"] = block.markers[-1]
    return ast.copy_location(wrapper, block.nodes[-1])


def _called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _compiled_by_others(nodes: list[ast.AST]) -> set[str]:
    """The functions given to a compiler that reads bytecode, such as Numba."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            if any(_COMPILERS.search(ast.unparse(part)) for part in node.decorator_list):
                names.add(node.name)
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Name):
            callee = node.func if isinstance(node.func, ast.Call) else node
            if _COMPILERS.search(_called_name(callee)):
                names.add(node.args[0].id)
    return names


def _has(node: Any, lines: list[int]) -> bool:
    """Whether one of these sorted lines is within the node."""
    return bisect.bisect_left(lines, node.lineno) < bisect.bisect_right(lines, node.end_lineno)


def _hands_on_a_value(statement: ast.stmt) -> bool:
    """Whether the statement computes a value first, and then does what only Python can."""
    if isinstance(statement, ast.Assign):
        parts = (part for target in statement.targets for part in ast.walk(target))
        return any(isinstance(part, (ast.Attribute, ast.Subscript)) for part in parts)
    return isinstance(statement, ast.Return) and statement.value is not None
