"""Python's statements of control. A test on a tensor becomes a branch or a loop of the graph."""

import ast
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.control import branches, carried, flow, loops
from stepfuse.frontends.eager.control.branches import Flag
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.extents import Extent
from stepfuse.frontends.eager.interpret.expressions import Expressions
from stepfuse.frontends.eager.interpret.scopes import Scope

_MOST_STATEMENTS = 20_000
_MOST_UNROLLED_OPS = 1500
_POSITION = "<position>"


class Jump(BaseException):
    """`return` with its value, or the end of an iteration with whether that is a `break`."""

    def __init__(self, is_return: bool, value: Any) -> None:
        self.is_return, self.value = is_return, value


class Control(Expressions):
    frame: Scope
    _statements = 0

    def function_body(self, statements: Sequence[ast.stmt], scope: Scope) -> Any:
        return self._until_jump([*statements, ast.Return(None)], scope).value

    def block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        self._statements += len(statements)
        if self._statements > _MOST_STATEMENTS:
            raise GraphBreak("too much Python runs")
        for position, statement in enumerate(statements, 1):
            if type(statement) is ast.If and syntax.jumps(statement):
                self._If(statement, scope, statements[position:])
                return
            self.evaluate(statement, scope)

    def _until_jump(self, statements: Sequence[ast.stmt], scope: Scope) -> Jump:
        try:
            self.block(statements, scope)
        except Jump as jump:
            return jump
        raise GraphBreak("only one arm of a branch leaves its block")

    def _If(self, node: ast.If, scope: Scope, rest: Sequence[ast.stmt] | None = None) -> None:
        """If an arm can jump, then the `rest` of the block is part of both."""
        flag = self.passes_marker(node) or self.condition(node.test, scope)
        then, otherwise = ([*arm, *(rest or ())] for arm in (node.body, node.orelse))
        if type(flag) is bool:
            self.block(then if flag else otherwise, scope)
        elif rest is None:
            self._choose(flag, lambda arm: self.block(arm, scope), then, otherwise, scope)
        else:
            raise self._either_jump(flag, then, otherwise, scope)

    def _choose(
        self, flag: Flag, run: Callable[[Any], Any], then: Any, otherwise: Any, scope: Scope
    ) -> Any:
        return branches.choose(
            self.recording, flag, lambda: run(then), lambda: run(otherwise), scope
        )

    def _either_jump(self, flag: Flag, then: Any, otherwise: Any, scope: Scope) -> Jump:
        kinds, before = set(), scope.bound.copy()

        def run(arm: Sequence[ast.stmt]) -> Any:
            jump = self._until_jump(arm, scope)
            kinds.add(jump.is_return)
            if jump.is_return:  # Only a closure could still read what the arm has bound.
                changed = [name for name, now in scope.bound.items() if before.get(name) is not now]
                scope.bound.update(dict.fromkeys(changed, carried.Undecided()))
            return jump.value

        value = self._choose(flag, run, then, otherwise, scope)
        if len(kinds) > 1:
            raise GraphBreak("only one arm of a branch returns from a loop")
        return Jump(kinds.pop(), value)

    def _Assert(self, node: ast.Assert, scope: Scope) -> None:
        flag = not __debug__ or self.condition(node.test, scope)
        if flag is False:
            raise GraphBreak("an assertion fails")
        branches.require(flag)

    def _For(self, node: ast.For, scope: Scope) -> None:
        items = self.evaluate(node.iter, scope)
        for item, position in zip(self.iterate(items), self._iterations(scope), strict=False):
            loop = self._rest_of_range(node, items, scope) if syntax.jumps(node) else None
            self.assign(node.target, item, scope)
            if (breaks := self._iteration(node, scope)) is True:
                return
            if breaks is not False:
                if loop is None or node.orelse:
                    raise GraphBreak("a tensor ends a loop over a sequence")
                if position + 1 < len(items):
                    scope.bound[_POSITION] = carried.as_extent(position + 1)
                    loop.roll(branches.negated(breaks))
                    del scope.bound[_POSITION]
                return
        self.block(node.orelse, scope)

    def _rest_of_range(self, node: ast.For, items: Any, scope: Scope) -> loops.Loop | None:
        def iteration() -> Flag:
            position = scope.bound[_POSITION]
            self.assign(node.target, items.start + position * items.step, scope)
            breaks = carried.as_extent(self._iteration(node, scope))
            scope.bound[_POSITION] = position = position + 1
            return Extent(tf.logical_not(breaks.tensor) & (position.tensor < len(items)))

        return loops.Loop(self.recording, scope.bound, iteration) if type(items) is range else None

    def _While(self, node: ast.While, scope: Scope) -> None:
        test = functools.partial(self.condition, node.test, scope)

        def iteration() -> Flag:
            breaks = self._iteration(node, scope)
            if node.orelse and breaks is not False:
                raise GraphBreak("a loop has both `break` and `else`")
            return branches.choose(self.recording, breaks, lambda: False, test)

        goes_on = test()
        branches.require(goes_on)
        for _ in self._iterations(scope):
            if goes_on is False:
                break
            loop = loops.Loop(self.recording, scope.bound, iteration)
            if type(goes_on := iteration()) is not bool:
                loop.roll(goes_on)
                break
        self.block(node.orelse, scope)

    def _iterations(self, scope: Scope) -> Iterator[int]:
        """Counts those that are unrolled. A long loop is better left to traces in its body."""
        graph = flow.current_graph()
        limit = graph.version + _MOST_UNROLLED_OPS * (1 if scope is self.frame else 4)
        for count in itertools.count():
            if graph.version > limit:
                raise GraphBreak("a long loop")
            yield count

    def _iteration(self, node: ast.For | ast.While, scope: Scope) -> Flag:
        """Whether it ends in `break`."""
        jump = self._until_jump([*node.body, ast.Continue()], scope)
        if jump.is_return:
            raise jump
        return jump.value

    def _Return(self, node: ast.Return, scope: Scope) -> None:
        raise Jump(True, node.value and self.evaluate(node.value, scope))

    def _Break(self, node: ast.stmt, _scope: Scope) -> None:
        raise Jump(False, type(node) is ast.Break)

    _Continue = _Break
