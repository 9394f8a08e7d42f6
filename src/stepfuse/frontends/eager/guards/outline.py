"""Describes models, optimizers and the like, so that two that are built alike compare equal."""

import enum
import functools
import inspect
import re
import threading
import weakref
from collections.abc import Callable, Container
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.guards.library_state import class_names, is_opaque
from stepfuse.frontends.eager.guards.values import is_keras_object
from stepfuse.frontends.eager.packages import objects, snapshots

_ATOMS = frozenset({type(None), bool, int, str, bytes})
_AS_THEY_PRINT = (enum.Enum, tf.DType, np.dtype, tf.TensorShape)
_NO_PART_OF_A_STEP = frozenset({"Callback", "Tracker"})
_LARGEST_ARRAY = 1 << 16
_NUMBER_IN_A_NAME = re.compile(r"_\d+")

# Of an object, the attributes that count.
Attributes = Callable[[Any], dict[str, Any]]


class Outline:
    """`parts` are the objects that have been met. Equal outlines list theirs in the same order."""

    def __init__(self, attributes: Attributes) -> None:
        self.parts: list[Any] = []
        self.is_exact = True  # Nothing is described by its identity alone, but for code.
        self._attributes = attributes
        self._tokens: list[Any] = []
        self._places: dict[int, int] = {}  # In `parts`, by identity.
        self._names: set[str] = set()  # Keras numbers its objects' names as it makes them.
        self._keys: set[Any] = set()
        self._aliases: dict[Any, int] = {}  # Other ways to spell a part, as its place.

    def add(self, value: Any) -> None:
        pending = [value]
        while pending:
            pending += reversed(self._describe(pending.pop()))

    def place_of(self, value: Any) -> int | None:
        return self._places.get(id(value))

    def key(self, exposed: Container[str]) -> tuple[Any, ...]:
        """Names may be numbered otherwise, unless they are `exposed` or are keys of a dict."""
        order: dict[str, int] = {}

        def general(token: Any) -> Any:
            if type(token) not in (int, str):
                return token
            is_address = type(token) is str and token.isdecimal()
            if (place := self._places.get(int(token) if is_address else token)) is not None:
                return "address of", place
            if token in self._aliases:
                return "alias of", self._aliases[token]
            if token in self._names and token not in exposed and token not in self._keys:
                return _NUMBER_IN_A_NAME.sub("", token), order.setdefault(token, len(order))
            return token

        return tuple(map(general, self._tokens))

    def _describe(self, value: Any) -> list[Any]:
        """Adds what describes this value itself, and returns what it is made of."""
        kind, tokens = type(value), self._tokens
        if kind in _ATOMS or kind is float:
            tokens += kind, value.hex() if kind is float else value
            return []
        if kind is tuple:
            tokens += kind, len(value)
            return [*value]
        if id(value) in self._places:
            tokens += "again", self._places[id(value)]
            return []
        self._places[id(value)] = len(self.parts)
        self.parts.append(value)
        tokens.append(_identity(kind))
        if kind is private.ResourceVariable:
            return self._variable(value)
        if issubclass(kind, (tf.Tensor, np.ndarray, np.generic)):
            return self._data(value)
        if kind in (FunctionType, MethodType, functools.partial):
            return self._function(value)
        if issubclass(kind, (type, ModuleType, BuiltinFunctionType)):
            tokens.append(_identity(value))
            return []
        return self._object(value)

    def _variable(self, variable: Any) -> list[Any]:
        self._aliases[private.unique_id(variable)] = len(self.parts) - 1
        self._names |= {variable.name, variable.name.partition(":")[0]}
        self._tokens += variable.dtype, repr(variable.shape), variable.trainable, variable.device
        return [variable.constraint, *self._attributes(variable).values()]

    def _data(self, value: Any) -> list[Any]:
        is_real = not isinstance(value, tf.Tensor) or type(value) is private.EagerTensor
        if is_real and value.dtype not in (tf.resource, tf.variant):
            array = np.asarray(value)
            if array.size <= _LARGEST_ARRAY and array.dtype.kind in "biufV":
                self._tokens += array.dtype, array.shape, array.tobytes()
                return []
        return self._unknown(value)

    def _function(self, value: Any) -> list[Any]:
        if type(value) is MethodType:
            return [value.__func__, value.__self__]
        if type(value) is functools.partial:
            return [value.func, value.args, value.keywords]
        if origin.package_of(value.__globals__.get("__name__")) == "stepfuse":
            self._tokens.append(_identity(value))
            return []
        if (inner := inspect.unwrap(value, stop=_is_no_api_wrapper)) is not value:
            return [inner]
        self._tokens += value.__code__, (id(value.__globals__),)
        cells = (item for cell in value.__closure__ or () for item in snapshots.cell_items(cell))
        return [*cells, value.__defaults__, value.__kwdefaults__]

    def _object(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, _AS_THEY_PRINT):
            self._tokens.append(repr(value))
            return []
        if kind is tf.TensorSpec:
            self._names.add(value.name)
            return [(value.name, value.dtype, repr(value.shape))]
        if kind is inspect.Signature:
            return [tuple((it.name, int(it.kind), it.default) for it in value.parameters.values())]
        if issubclass(kind, objects.TRACKED):
            return [private.storage(value) if isinstance(value, list) else value.__wrapped__]
        if objects.container_base(kind) is not None:
            return self._container(value)
        if _NO_PART_OF_A_STEP & class_names(value):
            return []
        if not is_keras_object(value) and is_opaque(value):
            is_default = value is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
            is_empty = kind is threading.local and not any(vars(value).values())
            return [] if is_default or is_empty else self._unknown(value)
        names = map(objects.attributes_of(value).get, private.KERAS_NAMES)
        self._names.update(name for name in names if type(name) is str)
        attributes = self._attributes(value)
        self._tokens.append(tuple(attributes))
        return [*attributes.values()]

    def _container(self, value: Any) -> list[Any]:
        items = sorted(value, key=repr) if isinstance(value, set) else objects.items_of(value)
        if isinstance(value, dict):
            self._keys.update(key for key in items[: len(items) // 2] if type(key) is str)
        self._tokens.append(len(items))
        return items

    def _unknown(self, value: Any) -> list[Any]:
        self.is_exact = False
        self._tokens.append(_identity(value))
        return []


def _is_no_api_wrapper(function: Any) -> bool:
    """TensorFlow's own hold dispatchers, and AutoGraph adds one at a function's first trace."""
    module = getattr(function, "__globals__", {}).get("__name__")
    return module not in (*private.API_WRAPPERS, private.AUTOGRAPH_API)


def _identity(value: Any) -> Any:
    """Equal only for one object, which it does not keep alive."""
    return (id(value), weakref.ref(value)) if type(value).__weakrefoffset__ else object()
