"""Gives a `tf.function` that keeps retracing one program for all its numbers and shapes.

Where TensorFlow would trace it yet again, its body is traced as eager code is: under guards, with
numbers as inputs, and only if that proves it pure. TensorFlow reads Python's state once for each
kind of arguments, so a later call with the same arguments reuses what the first one read.
"""

import ast
import inspect
import sys
import weakref
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import signals
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.arguments import NotPlain
from stepfuse.frontends.eager.execute.sites import Site, caller_of
from stepfuse.frontends.eager.execute.trace import StaysEager, Trace
from stepfuse.frontends.eager.guards import ambient
from stepfuse.frontends.eager.interpret.tracer import Need
from stepfuse.jit import policy
from stepfuse.settings import settings

_CALL = ast.parse("function(*args, **kwargs)", mode="eval").body
_NAMES = ("function", "args", "kwargs")
_GLOBALS: dict[str, Any] = {}
_BY_VALUE = (type(None), bool, int, float, str, bytes)


@dataclass
class _Arguments:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    key: Any  # Equal where TensorFlow would use one trace.
    tensors: list[Any]
    numbers: list[Any]


class _Replay:
    """One call of a trace, to be made again with other tensors."""

    def __init__(
        self, run: tuple[Trace, list[Any], list[Any]], given: list[Any], result: Any
    ) -> None:
        self._trace, inputs, outputs = run
        self._inputs = [_pick(tensor, given) for tensor in inputs]
        leaves = tf.nest.flatten(result, expand_composites=True)
        self._leaves = [_pick(leaf, [*given, *outputs]) for leaf in leaves]
        self._structure = tf.nest.map_structure(_without_values, result)

    def __call__(self, given: list[Any]) -> Any:
        outputs = self._trace.execute(_filled(self._inputs, given))
        leaves = _filled(self._leaves, [*given, *outputs])
        return tf.nest.pack_sequence_as(self._structure, leaves, expand_composites=True)


def _pick(value: Any, sources: list[Any]) -> tuple[int | None, Any]:
    """Its place among the sources, or else the value itself."""
    place = next((at for at, source in enumerate(sources) if source is value), None)
    return place, value if place is None else None


def _filled(picks: list[tuple[int | None, Any]], sources: list[Any]) -> list[Any]:
    return [value if place is None else sources[place] for place, value in picks]


def _without_values(leaf: Any) -> Any:
    is_composite = isinstance(leaf, (tf.RaggedTensor, tf.SparseTensor, tf.IndexedSlices))
    return tf.type_spec_from_value(leaf) if is_composite else None


class _History:
    """Of one function."""

    def __init__(self) -> None:
        self.trace_count = 0  # Of those that we saw being made.
        self.traced: set[Any] = set()  # The keys that TensorFlow has traces for,
        self.replays: dict[Any, _Replay] = {}  # and those that we have stood in for.
        self.latest: tuple[list[Any], list[Any]] = [], []  # The last shapes and numbers.
        self.site: Site | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _History, ()


def sparing_traces(stock: Method) -> Method:
    traces_of = private.function_cache

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        count = len(traces_of(function))
        if count >= policy.TRACES_TO_TAKE_OVER and (done := _stand_in(function, args, kwargs)):
            return done[0]
        result = stock(function, *args, **kwargs)
        is_traced = len(traces_of(function)) > count and settings.looks_on
        if is_traced and (arguments := _arguments(function, args, kwargs)):
            history = vars(function).setdefault("_stepfuse_history", _History())
            history.traced.add(arguments.key)
            history.trace_count += len(traces_of(function)) - count
            history.latest = _shapes(arguments), arguments.numbers
        return result

    return call


def _stand_in(function: Any, args: Any, kwargs: Any) -> tuple[Any] | None:
    history = vars(function).get("_stepfuse_history")
    if history is None or history.trace_count != len(private.function_cache(function)):
        return None  # There are traces whose arguments we do not know.
    if not history.replays and history.site and history.site.is_over:
        return None
    is_plain = settings.looks_on and ambient.current() == (False, None)
    arguments = _arguments(function, args, kwargs) if is_plain else None
    if arguments is None or arguments.key in history.traced:
        return None
    try:
        replay = history.replays.get(arguments.key)
        result = (replay(arguments.tensors),) if replay else _attempt(function, history, arguments)
        return result and (tf.nest.map_structure(_as_returned, result[0]),)
    except StaysEager:
        return None
    finally:
        signals.resume(sys._getframe())


def _attempt(function: Any, history: _History, arguments: _Arguments) -> tuple[Any] | None:
    site = _site(history, arguments)
    if len({*map(id, arguments.tensors)}) < len(arguments.tensors):
        return None  # A replay could not tell which of them the trace has taken.
    call = {"function": _body(function), "args": arguments.args, "kwargs": arguments.kwargs}
    # The first attempt may only make the trace.
    done = site.attempt(_GLOBALS, call) or site.attempt(_GLOBALS, call, may_trace=False)
    if done is None:
        return None
    history.replays[arguments.key] = _Replay(site.take_last_run(), arguments.tensors, done[2])
    return (done[2],)


def _site(history: _History, arguments: _Arguments) -> Site:
    """It is told what has changed since the last call."""
    if (site := history.site) is None:
        site = history.site = Site(
            [_CALL], _NAMES, lambda *_: Need.NONE, caller_of(sys._getframe())
        )
        site.stands_for_graph = site.pays_at_once = True
    earlier, history.latest = history.latest, (_shapes(arguments), arguments.numbers)
    shapes, numbers = (
        zip(*pair, strict=False) for pair in zip(history.latest, earlier, strict=True)
    )
    site.changing_shapes = {new: old for new, old in shapes if new != old}
    site.changing_numbers = {new for new, old in numbers if new != old}
    return site


def _shapes(arguments: _Arguments) -> list[Any]:
    return [private.shape_tuple(tensor) for tensor in arguments.tensors]


def _body(function: Any) -> Any:
    """For a method, TensorFlow has bound it to a stand-in for the instance."""
    body = function.python_function
    inner: Any = getattr(body, "__original_wrapped__", None)
    if type(getattr(inner, "__self__", None)) is private.MethodTarget:
        return MethodType(inner.__func__, inner.__self__.target)
    return body


def _as_returned(leaf: Any) -> Any:
    is_kept = leaf is None or isinstance(leaf, (tf.RaggedTensor, tf.SparseTensor, tf.IndexedSlices))
    return leaf if is_kept else tf.convert_to_tensor(leaf)


def _arguments(function: Any, args: Any, kwargs: Any) -> _Arguments | None:
    """None if we cannot tell which calls TensorFlow would trace, or cannot stand in for it."""
    is_special = function.input_signature is not None or private.reduce_retracing(function)
    if is_special or private.jit_compile(function) or private.run_functions_eagerly(function):
        return None
    found = _Arguments((), {}, None, [], [])
    try:
        bound = inspect.signature(_body(function)).bind(*args, **kwargs)
        bound.apply_defaults()
        (found.args, found.kwargs), found.key = _read((bound.args, bound.kwargs), found)
    except (NotPlain, TypeError, ValueError):
        return None
    return found


def _read(value: Any, found: _Arguments) -> tuple[Any, Any]:
    """The value as the function's body gets it, and its part of the key."""
    kind: Any = type(value)
    if kind in _BY_VALUE and value == value:
        found.numbers += [value] * (kind in (int, float))
        return value, value
    if kind is np.ndarray or kind is private.EagerTensor or issubclass(kind, np.generic):
        found.tensors.append(tensor := tf.convert_to_tensor(value))
        return tensor, (tensor.dtype, private.shape_tuple(tensor))
    if kind in (list, tuple):
        parts = [_read(item, found) for item in value]
        return kind(item for item, _ in parts), (kind, *(key for _, key in parts))
    if kind is dict:
        items = {name: _read(value[name], found) for name in sorted(value)}
        keys = ((name, key) for name, (_, key) in items.items())
        return {name: items[name][0] for name in value}, (kind, *keys)
    is_by_identity = kind.__eq__ is object.__eq__ and not tf.nest.is_nested(value)
    if is_by_identity and type(private.trace_type.from_value(value)) is private.Weakref:
        return value, weakref.ref(value)
    raise NotPlain
