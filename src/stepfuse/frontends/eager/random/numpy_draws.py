"""NumPy's random draws inside a tape's block or a layer's call, which they would otherwise split.

The guards make them, in order, and take them back unless the trace then goes through. A trace draws
from a copy of the generator.
"""

import contextlib
import copy
import functools
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import Outside, call_on_actuals
from stepfuse.frontends.eager.interpret.recording import Recording

_NAMES = {
    "beta", "binomial", "choice", "exponential", "gamma", "integers", "normal", "permutation",
    "poisson", "rand", "randint", "randn", "random", "random_sample", "standard_normal", "uniform",
}  # fmt: skip
_GENERATORS = (np.random.RandomState, np.random.Generator)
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
        raise GraphBreak("NumPy may write to an array")
    spelled = recording.arguments(args, kwargs)
    if id(generator) not in recording.generators:
        recording.generators[id(generator)] = _copy(generator)
    sample = call_on_actuals(getattr(recording.generators[id(generator)], name), args, kwargs)
    guards = recording.guards
    draw = f"{guards.constant(_drawer)}({source}, {name!r}, {guards.undoing()})"
    return recording.load(sample, f"{draw}({spelled})")


def _copy(generator: Any) -> Any:
    """A new generator first asks the system for a seed, which the trace's watch would refuse."""
    watch = sys.gettrace()
    sys.settrace(None)
    try:
        return copy.deepcopy(generator)
    finally:
        sys.settrace(watch)


def _drawer(generator: Any, name: str, undo: dict[int, Any], _ordinal: int) -> Callable[..., Any]:
    if id(generator) not in undo:
        undo[id(generator)] = _Drawn(generator)
    return functools.partial(undo[id(generator)].draw, name)


class _Drawn:
    """What one call has drawn from a generator. Calling this takes it back."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._before = generator, _state(generator)
        self._draws: list[tuple[str, Any, Any]] = []

    def draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._draws.append((name, args, kwargs))
        return getattr(self._generator, name)(*args, **kwargs)

    def __call__(self) -> None:
        """If another thread has drawn meanwhile, its numbers would come again. Ours are skipped."""
        alone = _copy(self._generator)
        _set_state(alone, self._before)
        for name, args, kwargs in self._draws:
            with contextlib.suppress(Exception):  # The statements will raise it.
                getattr(alone, name)(*args, **kwargs)
        bits = _bits(self._generator)
        with bits.lock:
            is_alone = pickle.dumps(bits.state) == pickle.dumps(_bits(alone).state)
            if is_alone:
                bits.state = self._before
        if is_alone and _spare_normal(self._before) != _spare_normal(_state(alone)):
            _set_state(self._generator, self._before | bits.state)


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", None) or generator._bit_generator


def _state(generator: Any) -> Any:
    is_legacy = type(generator) is np.random.RandomState
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def _set_state(generator: Any, state: Any) -> None:
    if type(generator) is np.random.RandomState:
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _spare_normal(state: Any) -> Any:
    """A RandomState draws normal numbers in pairs, and keeps the second."""
    return state.get("has_gauss"), state.get("gauss")
