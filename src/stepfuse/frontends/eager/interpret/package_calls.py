"""How values pass from the interpreter to a package's code, which runs for real."""

from types import FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.control import arrays
from stepfuse.frontends.eager.guards.values import Data, Outside, is_numeric, rebuilt
from stepfuse.frontends.eager.interpret.recording import Recording

_MOST_SIZES = 8  # Up to this many integers may be a shape or axes,
_LARGEST_SIZE = 1 << 24  # unless they are as large as a seed.
_LARGEST_PINNED_ARRAY = 256


def call(recording: Recording, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if type(function) is MethodType:
        function = MethodType(function.__func__, given(recording, function.__self__))
    positional = [given(recording, value) for value in args]
    named = {name: given(recording, value) for name, value in kwargs.items()}
    recording.packages.start()
    return recording.take(function(*positional, **named))


def given(recording: Recording, value: Any) -> Any:
    """What package code gets in place of a value of the interpreter's."""
    kind, packages = type(value), recording.packages
    if kind is Outside:
        return packages.reach.replicated(value.actual, recording.expression(value))
    if kind is MethodType:
        return MethodType(given(recording, value.__func__), given(recording, value.__self__))
    if packages.takes(value) or packages.state.original(value):
        return value
    if kind is FunctionType and id(value) in recording.made:
        return _interpreted(recording, value)
    if kind is FunctionType or isinstance(value, type):
        is_found = id(value) in packages.state.found or origin.is_users(value)
        return value if is_found else packages.reach.pinned(value, recording.guards.lasting(value))
    if kind in (list, tuple, dict) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return _container(recording, value)
    return _read_only(recording.for_library(value))


def _container(recording: Recording, value: Any) -> Any:
    """A copy, so package code must not change it."""
    if type(value) is dict:
        copy: Any = {recording.for_library(key): given(recording, it) for key, it in value.items()}
    else:
        copy = rebuilt(value, [given(recording, item) for item in value])
    if type(value) in (list, dict):
        recording.packages.state.note_copy(value, copy)
    return copy


def _interpreted(recording: Recording, function: FunctionType) -> Any:
    def interpreted(*args: Any, **kwargs: Any) -> Any:
        return given(recording, function(*args, **kwargs))

    vars(interpreted).update(vars(function))  # Its signature.
    return interpreted


def load(recording: Recording, value: Any, source: str) -> Any:
    """For a number, array, tensor or variable that package code finds in a replica."""
    if isinstance(value, tf.TensorArray):
        return arrays.loaded(recording, value, source)
    if _may_be_sizes(value) and not recording.is_loading_loop:
        recording.guards.require_type(source, value)
        numbers = recording.load(private.numpy(value), private.spell(source, "numpy") + "()")
        if not recording.varies(numbers):
            recording.pin(numbers)
            return value
    loaded = recording.load(value, source)
    if type(loaded) is not Data or recording.is_loading_loop:
        return given(recording, loaded) if type(loaded) is Outside else loaded
    is_small = np.size(value) <= _LARGEST_PINNED_ARRAY and None not in loaded.sizes
    if is_small and not recording.varies(loaded):
        return _read_only(recording.pin(loaded))
    return _read_only(recording.for_library(loaded))


def _may_be_sizes(value: Any) -> bool:
    """Eager code can see any tensor's value, and packages count on that for shapes and flags."""
    if type(value) is not private.EagerTensor or not (
        value.dtype.is_integer or value.dtype.is_bool
    ):
        return False
    is_few = value.shape.rank <= 1 and private.num_elements(value) <= _MOST_SIZES
    return is_few and bool(np.all(np.abs(private.numpy(value).astype(float)) < _LARGEST_SIZE))


def _read_only(value: Any) -> Any:
    if type(value) is np.ndarray and is_numeric(value):
        value = value.view()
        value.flags.writeable = False
    return value
