"""Turns the remaining trips of a Python loop into one loop of the graph.

One trip has been traced already. It shows what changes, and has settled the types: a total that
began as the number 0 is a tensor by now. So callers require that trip, and a loop of none is left
to eager code.
"""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.control import arrays, carried, flow
from stepfuse.frontends.eager.control.branches import Flag
from stepfuse.frontends.eager.control.carried import Undecided
from stepfuse.frontends.eager.graph_break import Untraceable
from stepfuse.frontends.eager.interpret import graph as graphs
from stepfuse.frontends.eager.interpret.recording import Recording

MOST_TRIPS = 100_000  # Ctrl-C cannot stop a native loop, so one that may be endless runs eagerly.


class Loop:
    """Make this just before a trip. `trip` changes `state`, and says whether another follows."""

    def __init__(
        self, recording: Recording, state: dict[str, Any], trip: Callable[[], Flag]
    ) -> None:
        self._recording, self._state, self._trip = recording, state, trip
        self._before = state.copy()
        self._flows = [(array, array.flow) for array in arrays.made_by(recording)]
        self._arrays: list[arrays.EagerArray] = []  # Those that a trip writes to.
        self._leaves: dict[str, list[Any]] = {}  # Of each name that is carried,
        self._moving: dict[str, list[int]] = {}  # and the places of those that change.

    def roll(self, goes_on: Flag) -> None:
        """Call this after that trip."""
        self._recording.flow.begin()
        self._arrays = [array for array, old in self._flows if array.flow is not old]
        for name, value in self._state.items():
            if name not in self._before or not carried.is_same(value, self._before[name]):
                self._plan(name, value)
        entry, losses = self._state.copy(), carried.losses(self._recording)

        def body(count: Any, _: Any, *tensors: Any) -> list[Any]:
            self._recording.flow.note_graph()
            self._recording.identities.begin_trip(count)
            self._enter(entry, iter(tensors))
            outputs = self._leave(entry, self._trip())
            carried.require_losses(self._recording, losses)
            graphs.keep_checks(flow.current_graph(), outputs)
            return [count + 1, *outputs]

        start = [tf.constant(0), *self._leave(entry, goes_on)]
        _, is_cut_short, *tensors = tf.while_loop(_goes_on, body, start, parallel_iterations=1)
        flow.require(tf.logical_not(is_cut_short))
        self._recording.flow.note_results(tensors)
        self._enter(entry, iter(tensors))

    def _plan(self, name: str, value: Any) -> None:
        leaves, old = tf.nest.flatten(value), tf.nest.flatten(self._before.get(name, ()))
        moving = [
            place
            for place, leaf in enumerate(leaves)
            if leaf is not None
            and (len(old) != len(leaves) or not carried.is_same(leaf, old[place]))
        ]
        if all(carried.kind(leaves[place]) is not None for place in moving):
            self._leaves[name], self._moving[name] = leaves, moving
        else:
            self._state[name] = Undecided()

    def _enter(self, entry: dict[str, Any], tensors: Iterator[Any]) -> None:
        self._state.update(entry)
        for name, places in self._moving.items():
            leaves = self._leaves[name].copy()
            for place in places:
                leaves[place] = carried.like(self._recording, leaves[place], tensors)
            self._state[name] = tf.nest.pack_sequence_as(entry[name], leaves)
        for array in self._arrays:
            array.set_flow(next(tensors))
            self._recording.homes[id(array)] = flow.current_graph()

    def _leave(self, entry: dict[str, Any], goes_on: Flag) -> list[Any]:
        moved = [leaf for name in self._moving for leaf in self._moved(name, entry[name])]
        for name, value in self._state.items():
            is_free = name in self._moving or type(entry.get(name)) is Undecided
            if not is_free and not (name in entry and carried.is_same(value, entry[name])):
                raise Untraceable(f"`{name}` changes only in later trips of a loop")
        flows = [array.flow for array in self._arrays]
        return carried.tensors_of(self._recording, [goes_on, *moved]) + flows

    def _moved(self, name: str, first: Any) -> list[Any]:
        tf.nest.assert_same_structure(first, self._state[name])
        leaves, places = tf.nest.flatten(self._state[name]), self._moving[name]
        for place, (leaf, old) in enumerate(zip(leaves, self._leaves[name], strict=True)):
            is_alike = place in places and carried.kind(leaf) == carried.kind(old)
            if not is_alike and not carried.is_same(leaf, old):
                raise Untraceable(f"`{name}` changes its type or shape in a loop")
        return [leaves[place] for place in places]


def _goes_on(count: Any, flag: Any, *_: Any) -> Any:
    return flag & (count < MOST_TRIPS)
