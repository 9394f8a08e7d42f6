"""Traces the remaining iterations of an eager `tf.while_loop` as one loop of the graph."""

from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.control import branches, carried, loops
from stepfuse.frontends.eager.control.arrays import EagerArray
from stepfuse.frontends.eager.control.branches import Flag
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.extents import Extent
from stepfuse.frontends.eager.guards.values import Data, Outside
from stepfuse.frontends.eager.interpret import package_calls
from stepfuse.frontends.eager.interpret.recording import Recording


def finish(*_: Any) -> Any:
    """Only names `trace` in the expression of a site."""
    raise NotImplementedError


def trace(
    recording: Recording, cond: Any, body: Any, values: Any, is_bare: Any, limit: Data
) -> Any:
    """The condition holds. Gives the body's last result, how often it ran, and the condition.

    `is_bare`: whatever the body returns is the one loop variable.
    """
    recording.packages.start()
    recording.expects_floats_to_vary = True
    with recording.loading_loop():
        structure = package_calls.given(recording, values)
    cond, body = (_callable(recording, function) for function in (cond, body))
    return _WholeLoop(recording, cond, body, structure, bool(is_bare)).roll(limit)


def _callable(recording: Recording, function: Any) -> Any:
    """Every function is replicated, TensorFlow's too: `map_fn` makes a new body for each call."""
    if type(function) is Outside:
        return package_calls.given(recording, function)
    return function


class _WholeLoop:
    def __init__(
        self, recording: Recording, cond: Any, body: Any, values: Any, is_bare: bool
    ) -> None:
        self._recording, self._cond, self._body = recording, cond, body
        self._values, self._is_bare = values, is_bare
        self._leaves = tf.nest.flatten(values)
        self._result: Any = None
        self._state: dict[str, Any] = {}

    def roll(self, limit: Data) -> tuple[Any, Any, Any]:
        most = self._recording.as_input(limit, tf.int64)
        state = self._state
        state["leaves"] = [None if _moves(leaf) else leaf for leaf in self._leaves]
        loop = loops.Loop(self._recording, state, lambda: self._iteration(most))
        state.update(leaves=[*map(_carried, self._leaves)], count=0, goes_on=True)
        loop.roll(True)
        leaves = [it.stack() if type(it) is EagerArray else it for it in self._entered()]
        return tf.nest.pack_sequence_as(self._result, leaves), state["count"], state["goes_on"]

    def _entered(self) -> list[Any]:
        """The loop variables, as the state has them now."""
        pairs = zip(self._leaves, carried.decided(self._state["leaves"]), strict=True)
        return [old.moved(new) if type(old) is EagerArray else new for old, new in pairs]

    def _iteration(self, most: Any) -> Flag:
        recording, state = self._recording, self._state
        result = self._result = self._body(*tf.nest.pack_sequence_as(self._values, self._entered()))
        is_bare = self._is_bare or not isinstance(result, (list, tuple))
        values = (result,) if is_bare else tuple(result)
        tf.nest.assert_same_structure(list(self._values), list(values))
        leaves = tf.nest.flatten(values)
        for old, new in zip(self._leaves, leaves, strict=True):
            if (type(old) is EagerArray) != isinstance(new, tf.TensorArray):
                raise GraphBreak("a loop variable becomes a TensorArray, or stops being one")
        goes_on = carried.as_extent(branches.flag_of(recording, self._cond(*values)))
        leaves = [
            _like(old, _carried(new)) for old, new in zip(state["leaves"], leaves, strict=True)
        ]
        state.update(leaves=leaves, count=state["count"] + 1, goes_on=goes_on)
        return Extent(goes_on.tensor & (state["count"].tensor < most))


def _moves(leaf: Any) -> bool:
    return carried.kind(_carried(leaf)) is not None


def _carried(leaf: Any) -> Any:
    return leaf.flow if isinstance(leaf, tf.TensorArray) else leaf


def _like(old: Any, new: Any) -> Any:
    """The loop fails where a shape that tracing could not tell turns out to change."""
    if not tf.is_symbolic_tensor(old) or type(new) in (Extent, int, float, bool):
        return new
    new = new if tf.is_symbolic_tensor(new) else tf.identity(tf.convert_to_tensor(new))
    return new if new.shape == old.shape else tf.ensure_shape(new, old.shape)
