"""Turns the remaining iterations of a Python loop into one loop of the graph.

One iteration has been traced already. It shows what changes, and has settled the types: a total
that began as the number 0 is a tensor by now. A loop with no iteration is left to eager code.
"""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.control import arrays, carried, flow
from stepfuse.frontends.eager.control.branches import Flag
from stepfuse.frontends.eager.control.carried import Undecided
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.interpret import graph as graphs
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.packages.objects import are_same

MOST_ITERATIONS = 100_000  # Ctrl-C cannot stop a native loop, so a longer one runs eagerly.


class Loop:
    """Make this just before an `iteration`, which changes `state` and says if another follows."""

    def __init__(
        self, recording: Recording, state: dict[str, Any], iteration: Callable[[], Flag]
    ) -> None:
        self._recording, self._state, self._iteration = recording, state, iteration
        self._before = state.copy()
        self._states = [(array, array.state) for array in arrays.made_by(recording)]
        self._arrays: list[arrays.EagerArray] = []  # Those that an iteration changes.
        self._leaves: dict[str, list[Any]] = {}  # Of each name that is carried,
        self._moving: dict[str, list[int]] = {}  # and the indices of those that change.

    def roll(self, goes_on: Flag) -> None:
        """Builds the graph's loop. Call this once one iteration has been traced."""
        self._recording.flow.begin()
        self._arrays = [array for array, old in self._states if not are_same(array.state, old)]
        for name, value in self._state.items():
            if name not in self._before or not carried.is_same(value, self._before[name]):
                self._plan(name, value)
        entry, losses = self._state.copy(), carried.losses(self._recording)

        def body(count: Any, _: Any, *tensors: Any) -> list[Any]:
            self._recording.flow.note_graph()
            self._recording.identities.begin_iteration(count)
            self._enter(entry, iter(tensors))
            outputs = self._leave(entry, self._iteration())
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
        is_alike = len(old) == len(leaves)
        kept = (is_alike and carried.is_same(leaf, old[at]) for at, leaf in enumerate(leaves))
        moving = [at for at, is_kept in enumerate(kept) if leaves[at] is not None and not is_kept]
        if all(carried.kind(leaves[index]) is not None for index in moving):
            self._leaves[name], self._moving[name] = leaves, moving
        else:
            self._state[name] = Undecided()

    def _enter(self, entry: dict[str, Any], tensors: Iterator[Any]) -> None:
        self._state.update(entry)
        for name, indices in self._moving.items():
            leaves = self._leaves[name].copy()
            for index in indices:
                leaves[index] = carried.like(self._recording, leaves[index], tensors)
            self._state[name] = tf.nest.pack_sequence_as(entry[name], leaves)
        for array in self._arrays:
            array.set_state(*(next(tensors) for _ in array.state))
            self._recording.homes[id(array)] = flow.current_graph()

    def _leave(self, entry: dict[str, Any], goes_on: Flag) -> list[Any]:
        moved = [leaf for name in self._moving for leaf in self._moved(name, entry[name])]
        for name, value in self._state.items():
            is_free = name in self._moving or type(entry.get(name)) is Undecided
            if not is_free and not (name in entry and carried.is_same(value, entry[name])):
                raise GraphBreak(f"`{name}` changes only in later iterations of a loop")
        states = [tensor for array in self._arrays for tensor in array.state]
        return carried.tensors_of(self._recording, [goes_on, *moved]) + states

    def _moved(self, name: str, first: Any) -> list[Any]:
        tf.nest.assert_same_structure(first, self._state[name])
        leaves, indices = tf.nest.flatten(self._state[name]), self._moving[name]
        for index, (leaf, old) in enumerate(zip(leaves, self._leaves[name], strict=True)):
            is_alike = index in indices and carried.kind(leaf) == carried.kind(old)
            if not is_alike and not carried.is_same(leaf, old):
                raise GraphBreak(f"`{name}` changes its type or shape in a loop")
        return [leaves[index] for index in indices]


def _goes_on(count: Any, flag: Any, *_: Any) -> Any:
    return flag & (count < MOST_ITERATIONS)
