"""A choice that a tensor makes. Both arms are traced, and what they leave different is joined."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.control import carried, flow
from stepfuse.frontends.eager.control.arrays import EagerArray
from stepfuse.frontends.eager.control.carried import Undecided
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.extents import Extent
from stepfuse.frontends.eager.guards.values import rebuilt
from stepfuse.frontends.eager.interpret import graph as graphs
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.interpret.scopes import Scope

Flag = bool | Extent
Later = Callable[[], Any]

_MUTABLE = (list, dict, EagerArray)


def flag_of(recording: Recording, value: Any) -> Flag:
    """As `bool(value)`."""
    if type(value) is Extent:
        value = value.tensor
    elif isinstance(value, tf.Variable):
        value = tf.convert_to_tensor(value)
    if not isinstance(value, tf.Tensor) or value.shape.num_elements() != 1:
        return truth(recording, value)
    if (known := tf.get_static_value(value)) is not None:
        return bool(known)
    scalar = tf.reshape(value, []) if value.shape.rank else value
    return Extent(scalar if scalar.dtype.is_bool else tf.not_equal(scalar, 0))


def truth(recording: Recording, value: Any) -> bool:
    if tf.is_tensor(value) or "Variable" in type(value).__name__:
        raise GraphBreak("Python needs the value of a tensor")
    if not isinstance(value, tf.GradientTape):
        recording.hand_over(value)
    return bool(value)


def negated(flag: Flag) -> Flag:
    return Extent(tf.logical_not(flag.tensor)) if type(flag) is Extent else not flag


def require(flag: Flag) -> None:
    """Where a tensor decides it, the trace fails unless it holds."""
    if type(flag) is Extent:
        flow.require(flag.tensor)


def choose(
    recording: Recording, flag: Flag, then: Later, otherwise: Later, scope: Scope | None = None
) -> Any:
    """The value of one arm or the other. The arms may bind names in `scope`."""
    if type(flag) is not Extent:
        return then() if flag else otherwise()
    recording.flow.begin()
    mutables = [value for value in recording.made.values() if type(value) in _MUTABLE]
    scope = scope or Scope((), _no_name)
    first, second = (_Traced(recording, run, mutables, scope) for run in (then, otherwise))
    joining = _Joining(recording, first, second)
    value = joining.or_undecided(first.value, second.value)
    names = {
        name: joining.or_undecided(first.bound(name), second.bound(name))
        for name in first.names | second.names
    }
    changes = [
        (mutable, joining.parts(mutable, mutable))
        for mutable in mutables
        if first.changes(mutable) or second.changes(mutable)
    ]
    joining.finish(flag.tensor)
    for mutable, contents in changes:
        _fill(mutable, contents())
    scope.bound.update({name: later() for name, later in names.items()})
    return value()


def _no_name(name: str) -> Any:
    raise KeyError(name)


def _contents(mutable: Any) -> Any:
    return mutable.state if type(mutable) is EagerArray else mutable.copy()


def _fill(mutable: Any, contents: Any) -> None:
    if type(mutable) is EagerArray:
        mutable.set_state(*contents)
    elif type(mutable) is list:
        mutable[:] = contents
    else:
        mutable.clear()
        mutable.update(contents)


def _are_same(one: Any, other: Any) -> bool:
    if type(one) is dict:
        one, other = [*one, *one.values()], [*other, *other.values()]
    return len(one) == len(other) and all(map(carried.is_same, one, other))


class _Traced:
    """One arm, and the state that it would leave. The state before it is put back."""

    def __init__(self, recording: Recording, run: Later, mutables: list[Any], scope: Scope) -> None:
        self._recording, self._scope, losses = recording, scope, carried.losses(recording)
        names, contents = scope.bound.copy(), [*map(_contents, mutables)]
        outer = flow.current_graph()
        name = f"arm_{private.framework_ops.uid()}"
        self.graph = flow.Arm(name, collections=private.collections(outer))
        with self.graph.as_default(), private.ControlDependencies() as dependencies:
            recording.flow.note_graph()
            self.value = run()
            carried.require_losses(recording, losses)
        self.graph.control_outputs.extend(dependencies.ops_which_must_run)
        self.names = scope.bound.copy()
        self._contents = {id(mutable): _contents(mutable) for mutable in mutables}
        for mutable, old in zip([scope.bound, *mutables], [names, *contents], strict=True):
            _fill(mutable, old)

    def bound(self, name: str) -> Any:
        return self.names[name] if name in self.names else self._scope.earlier(name, Undecided())

    def contents(self, container: Any) -> Any:
        return self._contents.get(id(container), container)

    def changes(self, mutable: Any) -> bool:
        return not _are_same(self.contents(mutable), _contents(mutable))

    def close(self, leaves: Sequence[Any]) -> None:
        graph = self.graph
        with graph.as_default(), private.ControlDependencies() as dependencies:
            outputs = [
                tf.identity(tensor) for tensor in carried.tensors_of(self._recording, leaves)
            ]
            graphs.keep_checks(graph, outputs)
        graph.control_outputs.extend(dependencies.ops_which_must_run)
        graph.inputs, graph.outputs = graph.internal_captures, outputs
        graph.structured_outputs, graph.variables = list(outputs), private.watched_variables(graph)


class _Joining:
    """Pairs up the arms' values. Each method returns how to get the result after `finish`."""

    def __init__(self, recording: Recording, first: _Traced, second: _Traced) -> None:
        self._recording, self._first, self._second = recording, first, second
        self._pairs: list[tuple[Any, Any]] = []
        self._results: list[Any] = []
        self._joined: dict[tuple[int, int], Later] = {}

    def or_undecided(self, one: Any, other: Any) -> Later:
        try:
            return self._join(one, other)
        except GraphBreak:
            return Undecided

    def parts(self, one: Any, other: Any) -> Later:
        one, other = self._first.contents(one), self._second.contents(other)
        is_dict = type(one) is dict
        if len(one) != len(other) or (is_dict and not _are_same([*one], [*other])):
            raise GraphBreak("the arms of a branch leave different structures")
        keys = [*one] if is_dict else range(len(one))
        items = [self._join(one[key], other[key]) for key in keys]
        if is_dict:
            return lambda: {key: item() for key, item in zip(keys, items, strict=True)}
        return lambda: rebuilt(one, [item() for item in items])

    def _join(self, one: Any, other: Any) -> Later:
        if carried.is_same(one, other):
            return lambda: one
        if (key := (id(one), id(other))) not in self._joined:  # What was shared stays shared.
            self._joined[key] = functools.cache(self._join_anew(one, other))
        return self._joined[key]

    def _join_anew(self, one: Any, other: Any) -> Later:
        if (kind := carried.kind(one)) is not None and kind == carried.kind(other):
            position = len(self._pairs)
            self._pairs.append((one, other))
            return lambda: self._results[position]
        if type(one) is type(other):
            if type(one) is tuple or hasattr(type(one), "_fields"):
                return self.parts(one, other)
            if type(one) in (list, dict):
                return self._copy(one, other)
        raise GraphBreak("the arms of a branch leave different kinds of value")

    def _copy(self, one: Any, other: Any) -> Later:
        """Eagerly the result is one of the two, so an older one and its copy must not change."""
        recording = self._recording
        homes = [recording.homes.get(id(side)) for side in (one, other)]
        is_new = [type(home) is flow.Arm and home is not flow.current_graph() for home in homes]
        if None in homes or not any(is_new):
            raise GraphBreak("a branch picks one of two containers")
        contents = self.parts(one, other)
        if all(is_new):
            return lambda: recording.own(contents())
        del recording.homes[id(other if is_new[0] else one)]
        return contents

    def finish(self, condition: Any) -> None:
        ones, others = [one for one, _ in self._pairs], [other for _, other in self._pairs]
        self._first.close(ones)
        self._second.close(others)
        arms = self._first.graph, self._second.graph
        captures = [arm.external_captures for arm in arms]
        tensors = iter(private.build_cond(condition, *arms, *captures, building_gradient=False))
        self._results = [carried.like(self._recording, one, tensors) for one in ones]
        self._recording.flow.note_results(self._results)
