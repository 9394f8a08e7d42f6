"""Which array or stack each op of a session's graph uses, told without running it."""

from collections import defaultdict
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session.convert.scopes import Frame, Scopes

CREATING = ("TensorArrayV3", "StackV2")
_WRITING = ("TensorArrayWriteV3", "TensorArrayScatterV3")


class Array(NamedTuple):
    """An array that each iteration makes anew is made, for the gradient's loop, by a pop."""

    made_by: Any
    gradients: tuple[bytes, ...] = ()  # Each call of `tf.gradients` has a gradient of its own.

    @property
    def primal(self) -> "Array":
        return Array(self.made_by, self.gradients[:-1])

    @property
    def is_popped(self) -> bool:
        return self.made_by.type == "StackPopV2" and not self.gradients


class Handles:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self.writers: dict[Array, list[Any]] = defaultdict(list)
        self.held: dict[Array, Any] = {}  # The TensorArrayV3 of each stack of arrays.
        # An array may be on several stacks. One pop in each frame stands for them all.
        self._pops: dict[tuple[Any, Frame], Any] = {}
        self._gradients: dict[Any, Array] = {}
        ops = defaultdict(list)
        for op in scopes.tests:
            ops[op.type].append(op)
        for push in ops["StackPushV2"]:
            if (maker := scopes.original(push.inputs[1]).op).type == "TensorArrayV3":
                self.held[self.used_by(push)] = maker
        for pop in ops["StackPopV2"]:
            creator = self.held.get(self.used_by(pop))
            if creator and len(scopes.frames[pop]) == len(scopes.frames[creator]):
                self._pops.setdefault((creator, scopes.frames[pop]), pop)
        self._standing = set(map(self.used_by, self._pops.values()))
        for op in (op for kind in _WRITING for op in ops[kind]):
            self.writers[self.used_by(op)].append(op)

    def is_spare(self, stack: Array) -> bool:
        """Whether it holds an array that is known without it."""
        return stack in self.held and stack not in self._standing

    def stands(self, op: tf.Operation) -> bool:
        """Whether it is the pop that stands for an array."""
        return op.type == "StackPopV2" and self.used_by(op) in self._standing

    def creator(self, array: Array) -> Any:
        op = array.made_by
        return self.held[self.used_by(op)] if op.type == "StackPopV2" else op

    def earlier(self, op: tf.Operation) -> list[Any]:
        """A stack keeps only an array's shape, so that is pushed once the array is written."""
        if op.type not in ("StackPushV2", "StackPopV2") or self.used_by(op) not in self.held:
            return []
        is_spare = self.is_spare(stack := self.used_by(op))
        if op.type == "StackPopV2":
            return [self._popped(op).made_by] if is_spare else []
        return [] if is_spare else self.writers[Array(self.held[stack])]

    def used_by(self, op: tf.Operation) -> Array:
        if op.type in CREATING:
            return Array(op)
        maker = self._scopes.original(op.inputs[0]).op
        if maker.type in (*CREATING, "TensorArrayGradV3"):
            array = self.used_by(maker)
        elif maker.type == "StackPopV2" and op.type == "TensorArrayGradV3":
            array = self._popped(maker)
        else:
            raise Declined(Reason.SESSION, f"{op.name} uses an array that a {maker.type} passes on")
        return self._gradient(op, array) if op.type == "TensorArrayGradV3" else array

    def _gradient(self, op: tf.Operation, primal: Array) -> Array:
        array = Array(primal.made_by, (*primal.gradients, op.get_attr("source")))
        if self._gradients.setdefault((self.creator(array), array.gradients), array) != array:
            raise Declined(Reason.SESSION, f"{op.name} shares its array with another loop")
        return array

    def _popped(self, pop: Any) -> Array:
        frames, creator = self._scopes.frames, self.held.get(self.used_by(pop))
        if creator and frames[creator] == (frame := frames[pop][: len(frames[creator])]):
            return Array(creator)
        if not creator or (creator, frame) not in self._pops:
            raise Declined(Reason.SESSION, f"{pop.name} gives an array that is not known")
        return Array(self._pops[creator, frame])
