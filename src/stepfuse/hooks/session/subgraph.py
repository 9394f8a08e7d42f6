"""The part of a session's graph that one run needs."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.graph.model import READING_A_SHAPE, in_order

VARIABLES = {"VarHandleOp", "VariableV2"}
SWITCHES, MERGES = {"Switch", "RefSwitch"}, {"Merge", "RefMerge"}
_KEEPING_A_FLAG = {"Identity", "PlaceholderWithDefault", "Squeeze", *SWITCHES}


class Subgraph:
    """`flags` has the value of some fed booleans, by the id of their tensors.

    They settle the `Switch` and `Merge` of version 1 conditionals. `ops` leaves out the arms that
    are not taken, and respects inputs.
    """

    def __init__(
        self, fetches: Sequence[Any], feeds: Sequence[Any], flags: dict[int, bool]
    ) -> None:
        self.fetches, self.feeds, self._flags = list(fetches), list(feeds), flags
        self._fed = set(map(id, feeds))
        self.ops: list[Any] = []
        self.passed: dict[Any, tuple[Any, Any]] = {}  # Ops that hand one input to one output.
        self._dead: set[int] = set()  # The ids of ops and tensors.
        self._ancestors = in_order(self._needed(), self._predecessors)
        for op in self._ancestors:
            self._add(op)

    def part(self, fetches: Sequence[Any], more_feeds: Sequence[Any] = ()) -> "Subgraph":
        return Subgraph(fetches, [*self.feeds, *more_feeds], self._flags)

    @property
    def variables(self) -> list[Any]:
        return [op for op in self.ops if op.type in VARIABLES]

    @property
    def fetched_tensors(self) -> list[Any]:
        return [each for each in self.fetches if isinstance(each, tf.Tensor)]

    def is_fed(self, tensor: Any) -> bool:
        return id(tensor) in self._fed

    def behind(self, sources: Iterable[Any]) -> set[Any]:
        """These ops, and those that a session could not run without them."""
        found = set(sources)
        for op in self._ancestors:
            if not found.isdisjoint(self._predecessors(op)):
                found.add(op)
        return found

    def useful(self) -> set[Any]:
        """The ops that it needs for more than a shape, or an arm that is not taken."""
        found = {getattr(each, "op", each) for each in self.fetches if not self.is_fed(each)}
        for op in reversed(self.ops):
            if op in found and op.type not in READING_A_SHAPE:
                taken = [self.passed[op][0].op] if op.type in MERGES and op in self.passed else []
                found.update(taken or self._predecessors(op))
        return found

    def _needed(self) -> list[Any]:
        pending = [getattr(each, "op", each) for each in self.fetches if not self.is_fed(each)]
        found = set()
        while pending:
            if (op := pending.pop()) not in found:
                found.add(op)
                pending += self._predecessors(op)
        return sorted(found, key=lambda op: op._id)

    def _predecessors(self, op: Any) -> list[Any]:
        return [tensor.op for tensor in op.inputs if not self.is_fed(tensor)] + [
            control
            for control in op.control_inputs
            if not (control.type == "Placeholder" and self.is_fed(control.outputs[0]))
        ]

    def _add(self, op: Any) -> None:
        live = [each for each in op.inputs if self.is_fed(each) or id(each) not in self._dead]
        is_starved = len(live) < len(op.inputs)
        is_starved |= not self._dead.isdisjoint(map(id, op.control_inputs))
        if not live if op.type in MERGES else is_starved:
            self._dead.update(map(id, [op, *op.outputs]))
            return
        self.ops.append(op)
        if op.type in SWITCHES and (flag := self._flag(op.inputs[1])) is not None:
            self.passed[op] = op.inputs[0], op.outputs[flag]
            self._dead.add(id(op.outputs[not flag]))
        elif op.type in (*MERGES, "RefIdentity") and len(live) == 1:
            self.passed[op] = live[0], op.outputs[0]

    def _flag(self, tensor: Any) -> bool | None:
        while not self.is_fed(tensor) and tensor.op.type in _KEEPING_A_FLAG:
            tensor = tensor.op.inputs[0]
        if self.is_fed(tensor) or tensor.op.type != "Const":
            return self._flags.get(id(tensor))
        value = tf.make_ndarray(tensor.op.get_attr("value"))
        return bool(value.item()) if value.size == 1 else None


def by_reference(tensors: list[Any], values: list[Any]) -> dict[Any, Any]:
    """Feeds, as a session takes them."""
    return {tensor.ref(): value for tensor, value in zip(tensors, values, strict=True)}
