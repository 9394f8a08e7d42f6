"""NumPy's random draws inside a tape's block or a layer's call, which they would otherwise split.

The guards make them, in order, and take them back unless the run then goes through. A trace draws
from a copy of the generator.
"""

import copy
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from stepfuse.eager.recording import Recording
from stepfuse.eager.refusal import Untraceable
from stepfuse.eager.values import Outside, call_on_actuals

_NAMES = {
    "beta", "binomial", "choice", "exponential", "gamma", "integers", "normal", "permutation",
    "poisson", "rand", "randint", "randn", "random", "random_sample", "standard_normal", "uniform",
}  # fmt: skip
_THIRD_IS_OUT = ("random", "standard_normal")


def method(recording: Recording, owner: Any, name: str) -> Callable[..., Any] | None:
    """What stands for this attribute, if it draws."""
    if name not in _NAMES:
        return None
    if type(owner) is Outside and type(owner.actual) in _GENERATORS:
        generator, source = owner.actual, owner.source
    elif type(owner) is ModuleType and owner is np.random:
        function = vars(owner).get(name)
        generator = getattr(function, "__self__", None)
        if type(generator) not in _GENERATORS or function != getattr(generator, name):
            return None
        guards = recording.guards
        guards.require(f"{guards.constant(owner)}.{name} is {guards.constant(function)}")
        source = guards.constant(generator)
    else:
        return None
    return recording.own(
        lambda *args, **kwargs: _trace(recording, generator, source, name, args, kwargs)
    )


def _trace(
    recording: Recording, generator: Any, source: str, name: str, args: Any, kwargs: Any
) -> Any:
    recording.require_enclosed()
    if "out" in kwargs or (name in _THIRD_IS_OUT and len(args) > 2):
        raise Untraceable("NumPy may write to an array")
    spelled = recording.arguments(args, kwargs)
    if id(generator) not in recording.generators:
        recording.generators[id(generator)] = _copy(generator)
    sample = call_on_actuals(getattr(recording.generators[id(generator)], name), args, kwargs)
    guards = recording.guards
    saved = f"{guards.constant(_saved)}({source}, {guards.undoing()})"
    return recording.load(sample, f"{saved}.{name}({spelled})")


def _copy(generator: Any) -> Any:
    """A new generator first asks the system for a seed, which the trace's watch would refuse."""
    watch = sys.gettrace()
    sys.settrace(None)
    try:
        return copy.deepcopy(generator)
    finally:
        sys.settrace(watch)


def _saved(generator: Any, undo: dict[int, Callable[[], None]], _ordinal: int) -> Any:
    if id(generator) not in undo:
        undo[id(generator)] = _GENERATORS[type(generator)](generator)
    return generator


_GENERATORS: dict[type, Callable[[Any], Callable[[], None]]] = {  # How to put each kind back.
    np.random.RandomState: lambda old: functools.partial(
        old.set_state, old.get_state(legacy=False)
    ),
    np.random.Generator: lambda new: functools.partial(
        setattr, new.bit_generator, "state", new.bit_generator.state
    ),
}
