"""Describes all of a Keras 3 model that a trace of its step can depend on.

Two models with equal descriptions trace to the same graph, but for its variables and its names.
"""

import enum
import functools
import inspect
import threading
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.packages import objects, snapshots

_ATOMS = frozenset({type(None), bool, int, str, bytes})
_AS_THEY_ARE = (enum.Enum, tf.DType, np.dtype, ModuleType, BuiltinFunctionType)
_NO_PART_OF_A_STEP = (keras.Initializer, keras.callbacks.Callback, inspect.Signature)
_NAMED = (keras.Operation, keras.KerasTensor, keras.Optimizer, keras.random.SeedGenerator)
_LARGEST_ARRAY = 1 << 16
_SETTINGS = (keras.config.floatx, keras.config.epsilon, keras.config.image_data_format)


class Structure:
    def __init__(self, model: Any) -> None:
        self.is_trusted = True  # It holds none of the user's code, and no package's.
        self.is_exact = True  # Nothing in it is beyond description.
        self.handles: list[Any] = []  # Of its variables, in an order that equal ones share.
        self._tokens: list[Any] = [setting() for setting in _SETTINGS]
        self._numbers: dict[int, tuple[int, Any]] = {}  # Of the objects that have been met.
        self._classes: set[type] = set()
        # Only the names of metrics and of a model's ends show in what a step takes or gives.
        self._has_plain_ends = len(model.inputs) == len(model.outputs) == 1
        self._output_name = private.keras_history(model.outputs[0]).operation.name
        pending = [model]
        while pending and self.is_trusted:
            pending += reversed(self._parts(pending.pop()))

    @functools.cached_property
    def key(self) -> tuple[Any, ...]:
        return tuple(self._tokens)

    def _parts(self, value: Any) -> list[Any]:
        """Adds what describes this value itself, and returns what it is made of."""
        kind, tokens = type(value), self._tokens
        if kind is str and self._has_plain_ends and value == self._output_name:
            tokens.append("the output")
            return []
        if kind in _ATOMS or kind is float:
            tokens += kind, value.hex() if kind is float else value
            return []
        if kind is tuple:
            tokens += kind, len(value)
            return [*value]
        if id(value) in self._numbers:
            tokens += "again", self._numbers[id(value)][0]
            return []
        self._numbers[id(value)] = len(self._numbers), value
        if issubclass(kind, _NO_PART_OF_A_STEP):
            return []
        if isinstance(value, (tf.Variable, tf.Tensor, np.ndarray, np.generic)):
            return self._data(value)
        return self._code(value) if callable(value) and _is_code(kind) else self._object(value)

    def _data(self, value: Any) -> list[Any]:
        if isinstance(value, tf.Variable):
            self.handles.append(value.handle)
            self._tokens += (
                "variable",
                value.dtype,
                repr(value.shape),
                value.trainable,
                value.device,
            )
            return [value.constraint]
        is_real = not isinstance(value, tf.Tensor) or type(value) is private.EagerTensor
        if is_real and value.dtype not in (tf.resource, tf.variant):
            array = np.asarray(value)
            if array.size <= _LARGEST_ARRAY and array.dtype.kind in "biufV":
                self._tokens += type(value), array.dtype, array.shape, array.tobytes()
                return []
        self.is_exact = False
        return []

    def _code(self, value: Any) -> list[Any]:
        kind = type(value)
        self._tokens.append(value.__code__ if kind is FunctionType else kind)
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if kind is functools.partial:
            return [value.func, value.args, value.keywords]
        if kind is FunctionType:
            self.is_trusted &= origin.is_trusted(value.__globals__)
            cells = (
                item for cell in value.__closure__ or () for item in snapshots.cell_items(cell)
            )
            return [*cells, value.__defaults__]
        self._tokens.append(value)
        self._add_class(value)
        return []

    def _object(self, value: Any) -> list[Any]:
        kind = type(value)
        self._tokens.append(kind)
        self._add_class(kind)
        if issubclass(kind, (*_AS_THEY_ARE, tf.TensorShape)):
            self._tokens.append(repr(value))
            return []
        if issubclass(kind, objects.TRACKED):
            return [private.storage(value) if isinstance(value, list) else value.__wrapped__]
        is_container = objects.container_base(kind) is not None
        if not (is_container or origin.package_of(kind.__module__) == "keras"):
            is_default = value is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
            self.is_exact &= is_default or (kind is threading.local and not vars(value))
            return []
        items = sorted(value, key=repr) if issubclass(kind, set) else objects.items_of(value)
        attributes = {} if is_container else self._attributes(value)
        self._tokens += len(items), *attributes
        return [*items, *attributes.values()]

    def _attributes(self, value: Any) -> dict[str, Any]:
        shows_name = isinstance(value, (keras.Metric, keras.Loss)) or not self._has_plain_ends
        is_named = isinstance(value, _NAMED)
        is_unread = isinstance(value, keras.Variable) or (is_named and not shows_name)
        unread = private.KERAS_NAMES if is_unread else ()
        return {
            name: _by_position(item, private.trainable_variables_indices(value))
            for name, item in sorted(vars(value).items())
            if name not in unread and not private.KERAS_BOOKKEEPING.fullmatch(name)
        }

    def _add_class(self, kind: type) -> None:
        if kind not in self._classes:
            self._classes.add(kind)
            self.is_trusted &= all(map(_is_trusted_class, kind.__mro__))


def _by_position(value: Any, positions: dict[Any, int] | None) -> Any:
    """An optimizer keeps tables by a key that each variable has to itself."""
    if not (positions and isinstance(value, dict) and all(key in positions for key in value)):
        return value
    return tuple((positions[key], item) for key, item in value.items())


def _is_code(kind: type) -> bool:
    return kind in (FunctionType, MethodType, functools.partial) or issubclass(kind, type)


def _is_trusted_class(kind: type) -> bool:
    """A script may have replaced one of its methods."""
    methods = (it for it in vars(kind).values() if type(it) is FunctionType)
    namespaces = {id(it.__globals__): it.__globals__ for it in methods}
    return all(map(origin.is_trusted, [origin.namespace_of(kind), *namespaces.values()]))
