"""Puts a run's ops in order, and nests those of version 1 conditionals and loops."""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.session.convert.scopes import Frame, Scope, Scopes, Test, irregular
from stepfuse.frontends.session.convert.subgraph import is_loop_merge, is_write
from stepfuse.graph.model import in_order
from stepfuse.graph.version1 import BACK_EDGES, ENTERS, EXITS

# A loop's condition is copied twice, since its body may use what it computes.
_REPEATABLE = {"ReadVariableOp", "ResourceGather", "VariableShape", "TensorArraySizeV3", "Assert"}


@dataclasses.dataclass(eq=False)
class Branch:
    """One conditional makes several, if other work must come between its ops, as for a gradient."""

    scope: Scope
    predicate: Any
    arms: dict[bool, list[Any]]
    merges: list[Any]

    @property
    def outputs(self) -> list[Any]:
        return [tensor for merge in self.merges for tensor in merge.outputs]


@dataclasses.dataclass(eq=False)
class Loop:
    scope: Scope
    predicate: Any
    merges: list[Any]  # One for each loop variable.
    exits: list[Any]
    condition: list[Any]
    body: list[Any]
    ops: list[Any]  # All in its frame and the frames inside.

    @property
    def outputs(self) -> list[Any]:
        return [op.outputs[0] for op in self.exits]


def ops_in(step: Any) -> Iterator[Any]:
    """A step is an op, a Branch or a Loop."""
    if isinstance(step, Branch):
        for inner in (*step.arms[True], *step.arms[False]):
            yield from ops_in(inner)
        yield from step.merges
    else:
        yield from step.ops if isinstance(step, Loop) else [step]


class Nesting:
    """`predecessors` gives the ops that must come before an op."""

    def __init__(self, scopes: Scopes, predecessors: Callable[[Any], list[Any]]) -> None:
        self._scopes, self._predecessors = scopes, predecessors

    def steps(self) -> list[Any]:
        return self._ordered(self._gather(list(self._scopes.tests), ()), frozenset())

    def _gather(self, ops: list[Any], frame: Frame) -> list[Any]:
        """The ops of this frame, and a Loop for each frame in it."""
        groups: dict[Any, list[Any]] = defaultdict(list)
        for op in ops:
            inner = self._scopes.frames[op][: len(frame) + 1]
            groups[op if inner == frame else inner].append(op)
        return [self._loop(ops, key) if type(key) is tuple else key for key, ops in groups.items()]

    def _loop(self, ops: list[Any], frame: Frame) -> Loop:
        scopes, steps = self._scopes, self._gather(ops, frame)
        own = [step for step in steps if not isinstance(step, Loop)]
        conditions = [op for op in own if op.type == "LoopCond"]
        if len(conditions) != 1:
            raise irregular(ops[0])
        entry, goes_on = scopes.entries[frame], Test(id(conditions[0].outputs[0]), True)
        merges, exits = list(filter(is_loop_merge, own)), [op for op in own if op.type in EXITS]
        wiring = {*merges, *exits, *(op for op in own if op.type in (*ENTERS, *BACK_EDGES))}
        rest = [step for step in steps if step not in wiring]
        body = [step for step in rest if goes_on in _scope_of(step, scopes)]
        condition = [step for step in rest if goes_on not in _scope_of(step, scopes)]
        _check_loop(scopes, own, condition, entry, goes_on)
        return Loop(
            entry,
            conditions[0].inputs[0],
            merges,
            exits,
            self._ordered(condition, entry),
            self._ordered(body, entry | {goes_on}),
            ops,
        )

    def _ordered(self, steps: list[Any], scope: Scope) -> list[Any]:
        owners = {op: step for step in steps for op in ops_in(step)}
        before = {
            step: [
                owners[other]
                for op in ops_in(step)
                for other in self._predecessors(op)
                if other in owners and (owners[other] is not step or other in step.exits)
            ]
            for step in steps
        }
        return _Order(self._scopes, before).whole(scope)


def _check_loop(
    scopes: Scopes, own: list[Any], condition: list[Any], entry: Scope, goes_on: Test
) -> None:
    ends = goes_on._replace(arm=False)
    for op in own:
        scope = scopes.tests[op]
        if op.type in EXITS:
            is_regular = scope == entry | {ends} and is_loop_merge(scopes.source(op.inputs[0]).op)
        elif is_loop_merge(op):
            first, following = op.inputs[0].op, op.inputs[-1].op
            is_regular = len(op.inputs) == 2 and first.type in ENTERS and scope == entry
            is_regular &= scopes.tests.get(following) == entry | {goes_on}
        else:
            is_regular = ends not in scope or scopes.is_empty(op)
        if not is_regular:
            raise irregular(op)
    for op in (op for step in condition for op in ops_in(step)):
        if (is_write(op) or op.op_def.is_stateful) and op.type not in _REPEATABLE:
            raise irregular(op)


def _scope_of(step: Any, scopes: Scopes) -> Scope:
    if isinstance(step, Loop):
        return step.scope
    return scopes.tests[step] | {scopes.joins[step]} if step in scopes.joins else scopes.tests[step]


class _Order:
    """Takes steps as they become ready, with as few branches as it can.

    A session leaves unordered ops to chance, but a read that waits for no write wins the race. So
    such steps rank first, and a write is taken only when it ranks first of all that are ready.
    """

    def __init__(self, scopes: Scopes, before: dict[Any, list[Any]]) -> None:
        self._scopes = scopes
        self._writes = {step for step in before if any(map(is_write, ops_in(step)))}
        late: set[Any] = set()
        for step in (steps := in_order(list(before), before.__getitem__)):
            if step in self._writes or not late.isdisjoint(before[step]):
                late.add(step)
        self._steps = sorted(steps, key=late.__contains__)
        self._ranks = {step: rank for rank, step in enumerate(self._steps)}
        self._waiting = {step: len(others) for step, others in before.items()}
        self._after: dict[Any, list[Any]] = defaultdict(list)
        for step, others in before.items():
            for other in others:
                self._after[other].append(step)
        self._ready: dict[Scope, list[int]] = {}  # Heaps of ranks.
        self._release([step for step, others in before.items() if not others])

    def whole(self, scope: Scope) -> list[Any]:
        steps = self._within(scope)
        if stuck := [step for step, count in self._waiting.items() if count]:
            raise irregular(next(ops_in(stuck[0])))
        return steps

    def _within(self, scope: Scope) -> list[Any]:
        steps = []
        while (chosen := self._choose(scope)) is not None:
            if chosen == scope:
                steps.append(self._take(scope))
                self._release(self._freed_by(steps[-1]))
            else:
                steps.append(self._branch(scope, chosen - scope))
        return steps

    def _choose(self, scope: Scope) -> Scope | None:
        def only_reads(scope: Scope) -> bool:
            return self._steps[self._ready[scope][0]] not in self._writes

        if scope in self._ready and only_reads(scope):
            return scope
        ranked = sorted(self._ready, key=lambda each: self._ready[each][0])
        allowed = (each for each in ranked if each is ranked[0] or only_reads(each))
        return next((each for each in allowed if each >= scope), None)

    def _branch(self, scope: Scope, tests: Scope) -> Branch:
        predicate = self._outermost(scope, tests)
        arms = {arm: self._within(scope | {Test(id(predicate), arm)}) for arm in (True, False)}
        meeting, merges = scope | {Test(id(predicate), None)}, []
        while meeting in self._ready:
            merges.append(self._take(meeting))
        self._release([step for merge in merges for step in self._freed_by(merge)])
        return Branch(scope, predicate, arms, merges)

    def _outermost(self, scope: Scope, tests: Scope) -> Any:
        """Of the predicates that are known here, the one that was made first."""
        scopes = self._scopes
        wanted = [test for test in tests if test.arm is not None] or tests
        predicates = (scopes.predicates[test.predicate] for test in wanted)
        known = [each for each in predicates if (scopes.scope_of(each) or scope) <= scope]
        return min(known, key=lambda each: (private.id(each.op), each.value_index))

    def _take(self, scope: Scope) -> Any:
        rank = heapq.heappop(self._ready[scope])
        if not self._ready[scope]:
            del self._ready[scope]
        return self._steps[rank]

    def _freed_by(self, step: Any) -> Iterator[Any]:
        for other in self._after[step]:
            self._waiting[other] -= 1
            if not self._waiting[other]:
                yield other

    def _release(self, steps: Any) -> None:
        pending = list(steps)
        while pending:
            step = pending.pop()
            if not isinstance(step, Loop) and self._scopes.is_empty(step):
                pending += self._freed_by(step)
            else:
                heap = self._ready.setdefault(_scope_of(step, self._scopes), [])
                heapq.heappush(heap, self._ranks[step])
