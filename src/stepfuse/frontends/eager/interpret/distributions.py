"""TensorFlow Probability's distributions in eager code, known by class and arguments."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import (
    DISTRIBUTIONS,
    Data,
    Outside,
    actual_of,
    is_distribution_class,
    is_numeric,
    opened,
)
from stepfuse.frontends.eager.interpret.recording import Recording

_METHODS = {
    "cdf", "cross_entropy", "entropy", "kl_divergence", "log_prob", "logits_parameter", "mean",
    "mode", "prob", "probs_parameter", "sample", "stddev", "variance",
}  # fmt: skip
_PROPERTIES = {"dtype", "loc", "logits", "probs", "scale"}


def is_known(value: Any) -> bool:
    """Whether it is one of the distributions, or stands for one."""
    return is_distribution_class(type(value.actual if type(value) is Outside else value))


def maker(recording: Recording, function: Any) -> Callable[..., Any] | None:
    """What to call in place of one of the classes, or of `kl_divergence`."""
    if is_distribution_class(function):
        return functools.partial(_make, recording, function)
    actual = function.actual if type(function) is Outside else None
    if getattr(actual, "__module__", None) != f"{DISTRIBUTIONS}kullback_leibler":
        return None
    recording.guards.require_identical(function.source, actual)
    is_pure = function.actual.__name__ == "kl_divergence"
    return functools.partial(_call, recording, actual) if is_pure else None


def attribute(recording: Recording, owner: Any, name: str) -> Any:
    distribution = _argument(recording, owner)
    if name in _METHODS:
        method = getattr(distribution, name)
        return recording.own(lambda *args, **kwargs: _call(recording, method, *args, **kwargs))
    if name not in _PROPERTIES:
        raise GraphBreak(f"`{name}` of a distribution")
    with recording.watch.admitting_distributions():
        return getattr(distribution, name)


def _make(recording: Recording, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    distribution = recording.own(_call(recording, kind, *args, **kwargs))
    given = [*map(_frozen, args)], {name: _frozen(value) for name, value in kwargs.items()}
    recording.recipes[id(distribution)] = kind, *given
    return distribution


def _frozen(value: Any) -> Any:
    """A list as it is now, since the trace may go on to change it."""
    items = opened(value)
    return [*map(_frozen, items)] if type(items) is list else value


def _call(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args = tuple(_argument(recording, value) for value in args)
    kwargs = {name: _argument(recording, value) for name, value in kwargs.items()}
    with recording.watch.admitting_distributions():
        return function(*args, **kwargs)


def _argument(recording: Recording, value: Any) -> Any:
    if is_known(value):
        return value if id(value) in recording.made else _made_again(recording, value)
    value = recording.for_library(value)
    for leaf in tf.nest.flatten(value):
        is_plain = leaf is None or type(leaf) in (Data, str) or is_numeric(leaf)
        if not (is_plain or isinstance(leaf, (tf.Tensor, tf.Variable, tf.DType, tf.TensorShape))):
            raise GraphBreak(f"a distribution is given a {type(leaf).__name__}")
    return value


def _made_again(recording: Recording, value: Any) -> Any:
    """One from outside the trace, from the arguments that it has kept."""
    outside = value if type(value) is Outside else recording.adopt(value)
    with recording.watch.admitting_distributions():
        kept = outside.actual.parameters
    arguments = opened(recording.load(kept, f"{outside.source}.parameters"))
    for argument in map(actual_of, arguments.values()):
        if isinstance(argument, (list, tuple)) or type(argument).__name__ == "ndarray":
            raise GraphBreak("a distribution was made from an array, which may have changed")
    return _make(recording, type(outside.actual), **arguments)
