"""Puts gates and markers on statements. Names, lines and source do not change."""

import ast
import itertools
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.instrument import markers
from stepfuse.frontends.eager.instrument.markers import Block, Gate, LiveMarker, Marker, Switch

_Node = TypeVar("_Node", bound=ast.AST)
_SKIPPABLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Delete)
_COMPOUND = (ast.With, ast.If, ast.For, ast.While)
_ITERATION_ENDS = (ast.Break, ast.Continue)
_EXITS = (ast.Return, ast.Yield, ast.YieldFrom, ast.Await)
_NEVER_COPIED = (*syntax.DEFINITIONS, ast.Global, ast.Nonlocal)
_SEES_LOCALS = {"locals", "vars", "dir", "eval", "exec"}
_TAKES_A_VALUE = {"float", "int", "bool", "append", "argmax", "numpy"}
_PREFIX = b"\0stepfuse switch "

# Each is compiled as a constant of its own, which is then replaced.
_switches: dict[bytes, Switch] = {}
_numbers = itertools.count()


def mark(scope: Any, may_run_ops: Callable[[ast.AST], bool]) -> None:
    """Instrument a function or a module's own loops, in place. Nested functions stay as they are.

    A loop that `may_run_ops` has a gate on each iteration, as it may be entered only once. Any
    other lies behind the gate of the statements around it, and at module level it is left alone.
    """
    if "is_marked" in vars(scope):
        return
    scope.is_marked = True
    if isinstance(scope, ast.Module):
        _Marking(None, may_run_ops).top_level(scope)
    elif not any(type(call.func) is ast.Name for call in _calls(scope, _SEES_LOCALS)):
        scope.body = _Marking(scope, may_run_ops).gated(scope.body, Block(scope), None)


def compiled(tree: ast.Module, build: Callable[[ast.Module], CodeType]) -> CodeType:
    """Compile an instrumented tree with `build`, which has already shown any warnings for it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _with_switches(build(tree))


def _with_switches(code: CodeType) -> CodeType:
    constants = [
        _with_switches(constant)
        if isinstance(constant, CodeType)
        else _switches.get(constant, constant)
        if isinstance(constant, bytes)
        else constant
        for constant in code.co_consts
    ]
    markers.register(code := code.replace(co_consts=tuple(constants)))
    return code


class _Marking:
    """`where` is an empty block that stands where the statements do. `gate` is the nearest around
    them. Where that is None, nothing stands between them and plain Python."""

    def __init__(self, function: Any, may_run_ops: Callable[[ast.AST], bool]) -> None:
        self._function, self._may_run_ops = function, may_run_ops
        self._globals = syntax.declared(function, ast.Global) if function else set()

    def top_level(self, node: ast.AST) -> None:
        for owner, name in syntax.blocks(node):
            for statement in getattr(owner, name):
                if not isinstance(statement, syntax.LOOPS):
                    self.top_level(statement)
                elif self._may_run_ops(statement):
                    self._descend(statement, Block(), None)

    def gated(self, statements: list[Any], where: Block, gate: Gate | None) -> list[Any]:
        """Each stretch that can be copied gets a gate, with its marked copy behind that."""
        result, block = [], where.fresh()
        for is_copied, group in itertools.groupby(statements, self._is_copied):
            stretch = list(group)
            if is_copied and any(map(syntax.computes, stretch)):
                own = _new(Gate, stretch[0], stretch[-1], gate)
                marked, block = self._mark(syntax.copied(stretch), block, own)
                result.append(_wrapper(ast.If(_ask(own, stretch[0]), marked, stretch), own, marked))
            else:
                marked, block = self._mark(stretch, block, gate)
                result += marked
        if self._function and statements is self._function.body:
            block.last_reads = set()
        return result

    def _is_copied(self, statement: ast.stmt) -> bool:
        return not _is_docstring(statement) and not any(
            isinstance(part, _NEVER_COPIED)
            or (isinstance(part, syntax.LOOPS) and self._may_run_ops(part))
            for part in _in_scope(statement)
        )

    def _mark(self, statements: list[Any], block: Block, gate: Gate | None) -> tuple[Any, Block]:
        """Returns the marked statements, and the block that the next would join."""
        marked = []
        for statement in statements:
            is_skippable, where = _is_skippable(statement), block.fresh()
            is_last = bool(self._function) and _is_final_return(statement, self._function)
            reads = syntax.names_read(statement) if is_last else None
            self._descend(statement, where, gate)
            self._mark_operands(statement, where, gate)
            if _hands_on_a_value(statement):
                if syntax.computes(statement.value):
                    statement.value = self._expression(statement.value, block, gate)
                    reads = reads and set()
            elif is_skippable:
                marked.append(self._statement(statement, block, gate))
                continue
            marked.append(statement)
            block.last_reads, block = reads, where
        return marked, block

    def _descend(self, node: ast.AST, where: Block, gate: Gate | None) -> None:
        if isinstance(node, syntax.LOOPS):
            stops = any(type(part) in (ast.Break, ast.Return) for part in syntax.walk_scope(node))
            is_whole = type(node) is ast.For and not stops
            where = Block(where.function, True, (node,) * is_whole + where.whole_loops)
        is_shielded = gate is not None and not isinstance(node, syntax.LOOPS)
        for owner, name in syntax.blocks(node):
            statements = getattr(owner, name)
            if is_shielded:
                setattr(owner, name, self._mark(statements, where.fresh(), gate)[0])
            else:
                setattr(owner, name, self.gated(statements, where, gate))

    def _mark_operands(self, statement: Any, where: Block, gate: Gate | None) -> None:
        """Mark the tensors that Python takes a value from, as in `model(x).numpy()`."""

        def alone(operand: ast.expr) -> ast.expr:
            if isinstance(operand, ast.Starred) or not syntax.computes(operand):
                return operand
            return self._expression(operand, where.fresh(), gate)

        if isinstance(statement, (ast.If, ast.While)):
            statement.test = alone(statement.test)
        elif isinstance(statement, (*_SKIPPABLE, ast.Return)):
            for call in _calls(statement, _TAKES_A_VALUE):
                if isinstance(call.func, ast.Attribute) and call.func.attr == "numpy":
                    call.func.value = alone(call.func.value)
                elif call.args:
                    call.args[0] = alone(call.args[0])
            if isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Name):
                statement.value = alone(statement.value)

    def _statement(self, node: ast.stmt, block: Block, gate: Gate | None) -> ast.stmt:
        marker = _add(node, block, gate)
        names = syntax.bound_names(node) - self._globals if self._function else ()
        bindings = [_binding(marker, name, node) for name in sorted(names)]
        done = _at(ast.Expr(_method(marker, "take", node)), node)
        test = _at(ast.UnaryOp(ast.Not(), _ask(marker, node)), node)
        return _wrapper(ast.If(test, [node], [*bindings, done]), marker, [node])

    def _expression(self, node: ast.expr, block: Block, gate: Gate | None) -> ast.expr:
        marker = _add(node, block, gate)
        choice = ast.IfExp(_ask(marker, node), _method(marker, "take", node), node)
        return _wrapper(choice, marker, [node])


def _new(kind: type[Any], first: Any, last: Any, gate: Gate | None) -> Any:
    switch = kind()
    switch.lines, switch.gate = range(first.lineno, last.end_lineno + 1), gate
    _switches[name := b"%b%d" % (_PREFIX, next(_numbers))] = switch
    switch.name = name
    return switch


def _add(node: ast.AST, block: Block, gate: Gate | None) -> Marker:
    marker = _new(Marker if gate is None else LiveMarker, node, node, gate)
    marker.block, marker.position = block, len(block.nodes)
    block.nodes.append(node)
    block.markers.append(marker)
    return marker


def _ask(switch: Any, where: ast.AST) -> ast.expr:
    constant, empty = _at(ast.Constant(switch.name), where), _at(ast.Constant(b""), where)
    return _at(ast.Compare(constant, [ast.Gt()], [empty]), where)


def _method(marker: Any, name: str, where: ast.AST, *arguments: str) -> ast.expr:
    method = _at(ast.Attribute(_at(ast.Constant(marker.name), where), name, ast.Load()), where)
    return _at(ast.Call(method, [_at(ast.Constant(it), where) for it in arguments], []), where)


def _binding(marker: Marker, name: str, where: ast.AST) -> ast.stmt:
    """The function's own bytecode binds its names. From Python 3.14, a frame keeps every value that
    is overwritten through `f_locals`."""
    target = _at(ast.Name(name, ast.Store()), where)
    assignment = _at(ast.Assign([target], _method(marker, "bound", where, name)), where)
    return _at(ast.If(_method(marker, "binds", where, name), [assignment], []), where)


def _at(node: _Node, where: ast.AST) -> _Node:
    line, column = vars(where)["lineno"], vars(where)["col_offset"]
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def _wrapper(wrapper: _Node, switch: Switch, wrapped: list[Any]) -> _Node:
    ending = {"end_lineno": wrapped[-1].end_lineno, "end_col_offset": wrapped[-1].end_col_offset}
    vars(_at(wrapper, wrapped[0])).update(ending, switch=switch)
    return wrapper


def _in_scope(statement: ast.stmt) -> list[ast.AST]:
    is_scope = isinstance(statement, syntax.DEFINITIONS)
    return [statement] if is_scope else [statement, *syntax.walk_scope(statement)]


def _calls(node: ast.AST, names: set[str]) -> list[ast.Call]:
    calls = (part for part in syntax.walk_scope(node) if type(part) is ast.Call)
    return [call for call in calls if syntax.last_name(call.func) in names]


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant


def _is_final_return(statement: ast.stmt, function: Any) -> bool:
    last = function.body[-1]
    is_there = (statement.lineno, statement.col_offset) == (last.lineno, last.col_offset)
    return is_there and type(statement) is ast.Return


def _is_skippable(statement: ast.stmt) -> bool:
    if not isinstance(statement, _COMPOUND):
        return isinstance(statement, _SKIPPABLE) and not _is_docstring(statement)
    # A trace that covered a rare `break` or `print` would be thrown away when it came.
    kinds = set(map(type, syntax.walk_scope(statement)))
    is_loop = isinstance(statement, syntax.LOOPS) and not statement.orelse
    exits = not kinds.isdisjoint(_EXITS) or _calls(statement, {"print"})
    return not exits and (is_loop or kinds.isdisjoint(_ITERATION_ENDS))


def _hands_on_a_value(statement: ast.stmt) -> bool:
    """Whether the statement computes a value first, and then does what only Python can."""
    if isinstance(statement, ast.Assign):
        parts = (part for target in statement.targets for part in ast.walk(target))
        return any(isinstance(part, (ast.Attribute, ast.Subscript)) for part in parts)
    return isinstance(statement, ast.Return) and statement.value is not None
