"""The part of a session's graph that one run needs."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.graph.model import READING_A_SHAPE, in_order, reachable
from stepfuse.graph.version1 import (
    BACK_EDGES,
    ENTERS,
    MERGES,
    SWITCHES,
    VARIABLES,
    WIRING,
    resource_form_of,
)

_KEEPING_A_FLAG = {"Identity", "PlaceholderWithDefault", "Squeeze", *SWITCHES, *ENTERS}


def resource_form(op: tf.Operation) -> str | None:
    takes_reference = op.op_def.input_arg and op.op_def.input_arg[0].is_ref
    is_change = takes_reference and op.type not in WIRING and op.type != "RefIdentity"
    return resource_form_of(op.type) if is_change else None


def is_write(op: tf.Operation) -> bool:
    return bool(resource_form(op) or (op.op_def.is_stateful and not op.outputs))


def is_loop_merge(op: tf.Operation) -> bool:
    return op.type in MERGES and op.inputs[-1].op.type in BACK_EDGES


class Subgraph:
    """`flags` has the value of some fed booleans, by the id of their tensors.

    They settle the `Switch` and `Merge` of version 1 conditionals. `ops` leaves out the arms that
    are not taken, and respects inputs, but for the back edges of loops.
    """

    def __init__(
        self, fetches: Sequence[Any], feeds: Sequence[Any], flags: dict[int, bool]
    ) -> None:
        self.fetches, self.feeds, self._flags = list(fetches), list(feeds), flags
        self._fed = set(map(id, feeds))
        self.ops: list[Any] = []
        self.passed: dict[Any, tuple[Any, Any]] = {}  # Ops that hand one input to one output.
        self._dead: set[int] = set()  # The ids of ops and tensors.
        needed = reachable(self._fetched_ops(), self._predecessors)
        self.ancestors = in_order(sorted(needed, key=lambda op: private.id(op)), self.earlier)
        for op in self.ancestors:
            self._add(op)

    def part(self, fetches: Sequence[Any], more_feeds: Sequence[Any] = ()) -> "Subgraph":
        return Subgraph(fetches, [*self.feeds, *more_feeds], self._flags)

    @property
    def variables(self) -> list[Any]:
        return [op for op in self.ops if op.type in VARIABLES]

    @property
    def fetched_tensors(self) -> list[Any]:
        return [each for each in self.fetches if isinstance(each, tf.Tensor)]

    def is_fed(self, tensor: tf.Tensor) -> bool:
        return id(tensor) in self._fed

    def is_dead(self, item: Any) -> bool:
        return id(item) in self._dead

    def constant(self, tensor: tf.Tensor) -> Any:
        if self.is_fed(tensor) or tensor.op.type != "Const":
            return None
        value = tf.make_ndarray(tensor.op.get_attr("value"))
        return value.item() if value.size == 1 else None

    def earlier(self, op: tf.Operation) -> list[Any]:
        return [other for other in self._predecessors(op) if other.type not in BACK_EDGES]

    def needs(self, op: tf.Operation) -> list[Any]:
        """The tensors and control inputs whose being dead bears on whether the op is."""
        if op.type in MERGES:
            return [tensor for tensor in op.inputs if tensor.op.type not in BACK_EDGES]
        return [*op.inputs, *self._controls(op)]

    def behind(self, sources: Iterable[Any]) -> set[Any]:
        """These ops, and those that a session could not run without them."""
        successors = defaultdict(list)
        for op in self.ancestors:
            for other in self._predecessors(op):
                successors[other].append(op)
        return reachable(sources, successors.__getitem__)

    def useful(self) -> set[Any]:
        """The ops that it needs for more than a shape, or an arm that may never be taken."""
        return reachable(self._fetched_ops(), self._used_by)

    def variables_shared_by(self, tensor: tf.Tensor) -> list[Any]:
        """The reference variables whose memory the session may pass on as this tensor."""

        def passed_by(op: tf.Operation) -> list[Any]:
            passes = op.type in WIRING or op.type in ("Identity", "RefIdentity") or is_write(op)
            inputs = op.inputs if op.type in MERGES else op.inputs[:1] if passes else ()
            return [each.op for each in inputs if not (self.is_fed(each) or self.is_dead(each))]

        first = [] if self.is_fed(tensor) else [tensor.op]
        return [op for op in reachable(first, passed_by) if op.type == "VariableV2"]

    def _fetched_ops(self) -> list[Any]:
        return [getattr(each, "op", each) for each in self.fetches if not self.is_fed(each)]

    def _used_by(self, op: tf.Operation) -> list[Any]:
        if self.is_dead(op) or op.type in READING_A_SHAPE:
            return []
        if op.type in MERGES and op in self.passed:
            return [self.passed[op][0].op]
        if op.type in SWITCHES and op not in self.passed and not self.is_fed(op.inputs[1]):
            return [] if op.inputs[1].op in self._foldable else self._predecessors(op)
        return self._predecessors(op)

    @functools.cached_property
    def _foldable(self) -> set[Any]:
        """The ops that Grappler might work out from constants and shapes."""
        found: set[Any] = set()
        for op in self.ops:
            is_known = all(each.op in found and not self.is_fed(each) for each in op.inputs)
            is_pure = not op.op_def.is_stateful and op.type not in ENTERS
            if op.type in READING_A_SHAPE or (is_known and is_pure):
                found.add(op)
        return found

    def _predecessors(self, op: tf.Operation) -> list[Any]:
        inputs = [tensor.op for tensor in op.inputs if not self.is_fed(tensor)]
        return inputs + self._controls(op)

    def _controls(self, op: tf.Operation) -> list[Any]:
        return [
            control
            for control in op.control_inputs
            if not (control.type == "Placeholder" and self.is_fed(control.outputs[0]))
        ]

    def _add(self, op: tf.Operation) -> None:
        needs = self.needs(op)
        live = [each for each in needs if self.is_fed(each) or not self.is_dead(each)]
        is_starved = not live if op.type in MERGES else len(live) < len(needs)
        if is_starved and op.type != "ControlTrigger":
            self._dead.update(map(id, [op, *op.outputs]))
            return
        self.ops.append(op)
        if op.type in SWITCHES and (flag := self._flag(op.inputs[1])) is not None:
            self.passed[op] = op.inputs[0], op.outputs[flag]
            self._dead.add(id(op.outputs[not flag]))
        elif op.type == "RefIdentity" or (
            op.type in MERGES and len(live) == 1 and not is_loop_merge(op)
        ):
            self.passed[op] = live[0], op.outputs[0]

    @functools.cached_property
    def _pushed(self) -> dict[int, list[Any]]:
        """What is pushed onto each stack, by the id of the stack's handle."""
        found = defaultdict(list)
        for op in self.ancestors:
            if op.type == "StackPushV2":
                found[id(self._kept(op.inputs[0]))].append(op.inputs[1])
        return found

    def _kept(self, tensor: tf.Tensor) -> Any:
        while not self.is_fed(tensor) and tensor.op.type in _KEEPING_A_FLAG:
            tensor = tensor.op.inputs[0]
        return tensor

    def _flag(self, tensor: tf.Tensor) -> bool | None:
        tensor = self._kept(tensor)
        if tensor.op.type == "StackPopV2":  # The gradient of a conditional in a loop.
            pushed = self._pushed.get(id(self._kept(tensor.op.inputs[0])), [])
            return self._flag(pushed[0]) if len(pushed) == 1 else None
        value = self.constant(tensor)
        return self._flags.get(id(tensor)) if value is None else bool(value)


def by_reference(tensors: list[tf.Tensor], values: list[Any]) -> dict[Any, Any]:
    """Feeds, as a session takes them."""
    return {tensor.ref(): value for tensor, value in zip(tensors, values, strict=True)}
