"""When each op of a version 1 conditional or loop runs, and where its inputs come from.

Such graphs have no nesting. A `Switch` leaves one output dead, an op with a dead input is dead,
and a `Merge` gives the input that is not. An `Enter` and an `Exit` bound a loop's frame.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session.convert.subgraph import Subgraph, is_loop_merge
from stepfuse.graph.model import in_order
from stepfuse.graph.version1 import ENTERS, EXITS, MERGES, SWITCHES

_EMPTY = {"Const", "NoOp", "LoopCond"}


class Test(NamedTuple):
    predicate: int  # The id of a tensor.
    arm: bool | None  # None stands for the place where both arms meet.


Scope = frozenset[Test]
Frame = tuple[str, ...]


def irregular(op: tf.Operation) -> Declined:
    return Declined(Reason.SESSION, f"{op.name} is not wired as a cond or a while_loop would be")


class Scopes:
    """`tests` has what must hold for each op to run, and leaves out those that never can."""

    def __init__(self, part: Subgraph) -> None:
        self._part = part
        self.tests: dict[Any, Scope] = {}
        self.frames: dict[Any, Frame] = {}  # An Enter and an Exit are inside theirs.
        self.entries: dict[Frame, Scope] = {}
        self.predicates: dict[int, Any] = {}
        self.joins: dict[Any, Test] = {}  # Where the Merge of each conditional stands.
        self._outputs: dict[int, Scope] = {}  # Of the outputs whose scope is not their op's.
        self._sources: dict[int, Any] = {}
        self._enters: dict[bytes, list[Any]] = defaultdict(list)  # By the name of their frame.
        for op in part.ancestors:
            if op.type in ENTERS:
                self._enters[op.get_attr("frame_name")].append(op)
        for item in in_order(part.ops, self._before):
            if type(item) is bytes:
                self._open(self._enters[item])
            elif not part.is_dead(item):
                self._add(item)

    @classmethod
    def of(cls, part: Subgraph) -> "Scopes":
        return vars(part).get("scopes") or vars(part).setdefault("scopes", cls(part))

    def is_nested(self, op: tf.Operation) -> bool:
        return bool(self.tests.get(op, True) or self.frames[op])

    def is_empty(self, op: tf.Operation) -> bool:
        """Whether it only orders other ops, passes a value to them, or is a nested constant."""
        if any(id(output) in self._sources for output in op.outputs):
            return True
        return op.type == "ControlTrigger" or (op.type in _EMPTY and self.is_nested(op))

    def source(self, tensor: tf.Tensor) -> Any:
        """The tensor that empty ops have passed on as this one."""
        return self._sources.get(id(tensor), tensor)

    def original(self, tensor: tf.Tensor) -> Any:
        """As `source`, but through any other identity as well."""
        tensor = self.source(tensor)
        while not self._part.is_fed(tensor):
            if tensor.op in self._part.passed:
                tensor = self.source(self._part.passed[tensor.op][0])
            elif _is_identity(tensor.op):
                tensor = self.source(tensor.op.inputs[0])
            else:
                break
        return tensor

    def constant(self, tensor: tf.Tensor) -> Any:
        """The value of a scalar that is written in the graph, or None."""
        return self._part.constant(self.original(tensor))

    def scope_of(self, item: Any) -> Scope | None:
        """Where a tensor or a control input is alive. None if it is nowhere."""
        if self._part.is_fed(item):
            return frozenset()
        op = getattr(item, "op", item)
        scope = self._outputs.get(id(item), self.tests.get(op))
        if scope is not None and op.type in (*ENTERS, *EXITS):
            scope = self.entries[self.frames[op]]
        return None if scope is None or self._part.is_dead(item) or _is_void(scope) else scope

    def _before(self, item: Any) -> list[Any]:
        """A frame's name stands between all its Enters and whatever follows any of them."""
        if type(item) is bytes:
            return self._enters[item]
        earlier = self._part.earlier(item)
        return [op.get_attr("frame_name") if op.type in ENTERS else op for op in earlier]

    def _open(self, enters: list[Any]) -> None:
        """A loop runs where all its Enters are alive. Some of them may be alive elsewhere too."""
        alive = [op for op in enters if op in self.tests]
        scope: Scope = frozenset().union(*(self.tests[op] for op in alive))
        starts = all(op in self.tests or op.get_attr("is_constant") for op in enters)
        for op in alive:
            if starts and not _is_void(scope):
                self.entries[self.frames[op]] = scope
            else:
                del self.tests[op]

    def _frame_of(self, item: Any) -> Frame:
        if self._part.is_fed(item):
            return ()
        op = getattr(item, "op", item)
        return self.frames[op][:-1] if op.type in EXITS else self.frames[op]

    def _add(self, op: tf.Operation) -> None:
        needs = [each for each in self._part.needs(op) if not self._is_idle_trigger(each)]
        live = [(each, scope) for each in needs if (scope := self.scope_of(each)) is not None]
        if not live if op.type in (*MERGES, "ControlTrigger") else len(live) < len(needs):
            return
        scope = self._scope(op, live)
        if _is_void(scope):
            return
        frame, *others = {self._frame_of(each) for each, _ in live} or [()]
        if op.type in ENTERS:
            frame += (op.get_attr("frame_name").decode(),)
        if others or (op.type in EXITS and not frame):
            raise irregular(op)
        self.tests[op], self.frames[op] = scope, frame
        if op.type in SWITCHES and op not in self._part.passed:
            self._add_switch(op, scope)
        elif self._only_passes(op) and (self.is_nested(op) or op.inputs[0].dtype == tf.resource):
            target = self._part.passed[op][1] if op in self._part.passed else op.outputs[0]
            if not self._part.is_fed(target):
                self._sources[id(target)] = self.source(live[0][0])

    def _is_idle_trigger(self, item: Any) -> bool:
        return getattr(item, "type", None) == "ControlTrigger" and item not in self.tests

    def _scope(self, op: tf.Operation, live: list[tuple[Any, Scope]]) -> Scope:
        every: Scope = frozenset().union(*(scope for _, scope in live))
        if op.type == "ControlTrigger":  # It runs once an iteration, even if its inputs are dead.
            iterations = (it for it in every if self.predicates[it.predicate].op.type == "LoopCond")
            frame = self._frame_of(live[0][0])
            return self.entries.get(frame, frozenset()).union(iterations)
        if op.type not in MERGES or len(live) == 1:
            return every
        common = live[0][1] & live[-1][1]
        differing = {test.predicate for test in every - common}
        if len(live) != 2 or len(every - common) != 2 or len(differing) != 1:
            raise irregular(op)
        self.joins[op] = Test(differing.pop(), None)
        return common

    def _add_switch(self, op: tf.Operation, scope: Scope) -> None:
        predicate = self.original(op.inputs[1])
        self.predicates[id(predicate)] = predicate
        for arm, output in enumerate(op.outputs):
            self._outputs[id(output)] = scope | {Test(id(predicate), bool(arm))}
            self._sources[id(output)] = self.source(op.inputs[0])

    def _only_passes(self, op: tf.Operation) -> bool:
        if op.type in MERGES:
            return op not in self.joins and not is_loop_merge(op)
        is_invariant = op.type in ENTERS and op.get_attr("is_constant")
        return is_invariant or op in self._part.passed or _is_identity(op)


def _is_identity(op: tf.Operation) -> bool:
    """That of a reference is a read of its variable."""
    return op.type == "Identity" and not private.is_ref_dtype(op.inputs[0].dtype)


def _is_void(scope: Scope) -> bool:
    return len({test.predicate for test in scope}) < len(scope)
