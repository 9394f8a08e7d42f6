"""Guards each kind of value that package code can reach, and makes what stands in for it."""

import contextvars
import enum
import functools
import inspect
import re
import threading
import uuid
import weakref
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.graph_break import GraphBreak, TraceAgain
from stepfuse.frontends.eager.guards import library_code
from stepfuse.frontends.eager.guards.values import (
    LONGEST_SEQUENCE,
    is_keras_object,
    is_library_class,
    is_library_object,
    is_numeric,
)
from stepfuse.frontends.eager.packages import memos, objects, purity, snapshots
from stepfuse.frontends.eager.packages.functions import Functions
from stepfuse.frontends.eager.packages.state import State

_ATOMS = (type(None), type(...), type(NotImplemented), bool, str, bytes)
_COMPARED = (complex, range, np.dtype, tf.DType, tf.TensorShape, tf.TypeSpec)
_UNCHANGING = (
    inspect.Signature,
    inspect.Parameter,
    uuid.UUID,
    enum.Enum,
    re.Pattern,
    CodeType,
    MappingProxyType,
    np.finfo,
    np.iinfo,
)
_DATA = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor, tf.IndexedSlices, tf.TensorArray)
_PARTS = {
    MethodType: ("__func__", "__self__"),
    slice: ("start", "stop", "step"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_LIKE_A_PACKAGES = (tf.name_scope, tf.linalg.LinearOperator)
_OF_WRAPT = ("__wrapped__", "_self_wrapper", "_self_instance", "_self_enabled")
_CACHED = type(functools.cache(int))
_UNREAD = ("__doc__", "__module__", "__annotations__", "__builtins__", "__loader__", "__spec__")
_MANY_ITEMS = 8


class Reach:
    """`recording` guards and loads for us."""

    def __init__(self, recording: Any) -> None:
        self.state = State()
        self.namespaces: dict[int, dict[str, Any]] = {}  # Whose functions are watched, not guarded.
        self.classes: set[type] = set()
        self.functions = Functions(self, recording)
        self.cached: set[int] = set()  # The code of functions that remember their results.
        self.sizes: list[tuple[Any, str]] = []  # Guards for empty dicts, unless they are memos.
        self._recording, self._guards = recording, recording.guards

    def pinned(self, value: Any, source: str) -> Any:
        return self._reach(value, source, False)

    def replicated(self, value: Any, source: str) -> Any:
        return self._reach(value, source, True)

    def member(self, value: Any, source: str, is_watched: bool) -> Any:
        """Of a module or a class. `is_watched`: we will hear if its functions are replaced."""
        if is_watched and library_code.is_code(value):
            source = self._guards.lasting(value)
        return self.pinned(value, source)

    def _reach(self, value: Any, expression: str, copies: bool) -> Any:
        if type(value) in _ATOMS or _is_constant(value):
            self._guards.require_constant(expression, value)
            return value
        source = self._guards.let(expression)
        is_wrapped = type(value).__module__ == private.SHOULD_USE  # A TensorArray.
        if is_numeric(value) or is_wrapped or issubclass(type(value), (*_DATA, tf.Variable)):
            return self._data(value, source, copies)
        if issubclass(type(value), _COMPARED):
            self._guards.require_constant(source, value)
            return value
        if id(value) in self.state.found:
            return self._again(value, source, copies)
        try:
            return self._first(value, source, copies and source not in self._recording.pinned)
        except GraphBreak:
            self.state.found.pop(id(value), None)
            raise

    def _data(self, value: Any, source: str, copies: bool) -> Any:
        if copies:
            return self._recording.load_for_package(value, source)
        self._guards.require_identical(source, value)
        if type(value) is np.ndarray:
            self.state.keep(self.state.note(value, value, source))
        elif isinstance(value, tf.TensorArray):
            raise GraphBreak("a package keeps a TensorArray")
        return value

    def _again(self, value: Any, source: str, copies: bool) -> Any:
        found = self.state.found[id(value)]
        if found.source is None:
            raise GraphBreak("a container that the trace has made is found outside it")
        if copies or found.stand_in is value or type(value) in _PARTS:
            self._guards.require_same(source, found.source)
            return found.stand_in
        self._recording.pinned.add(found.source)  # A replica would not be the same object.
        raise TraceAgain

    def _first(self, value: Any, source: str, copies: bool) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self.functions.reach(value, source, copies)
        if kind in _PARTS or kind is functools.partial:
            return self._by_parts(value, source, copies)
        if issubclass(kind, objects.TRACKED):
            return self._tracked(value, source, copies)
        if memos.is_memo(value):
            self.state.memos.add(value, dict.keys(value))
            return self.pin(value, source)
        if objects.container_base(kind) or (copies and _can_replicate(value)):
            return self._object(value, source, copies)
        self.pin(value, source)
        self._search(value, source)
        return value

    def pin(self, value: Any, source: str) -> Any:
        self._guards.require_identical(source, value)
        return self.state.note(value, value, source)

    def _search(self, value: Any, source: str) -> None:
        """Goes on from a pinned object, unless it is one whose effects could not be undone."""
        kind = type(value)
        if issubclass(kind, type):
            self.require_harmless(purity.is_harmless_class(value), value)
            self.add_class(value)
        elif issubclass(kind, ModuleType):
            self._module(value)
        elif issubclass(kind, _UNCHANGING) or kind.__module__ in ("typing", "types"):
            self.require_harmless(not hasattr(kind, "__next__"), kind)
            if issubclass(kind, (enum.Enum, SimpleNamespace)):
                self.attributes(value, source, False)
        elif issubclass(kind, weakref.ref):
            self.pinned(weakref.ref.__call__(value), f"{source}()")
        elif issubclass(kind, threading.local):
            self._thread_local(value, source)
        elif kind is contextvars.ContextVar:
            self.pinned(self.state.keep(value).items[0], f"{source}.get(None)")
        elif purity.is_proxy_class(kind):
            for name in _OF_WRAPT:
                self.pinned(getattr(value, name, None), f"getattr({source}, {name!r}, None)")
        elif kind is _CACHED:
            self.cached.add(id(getattr(value.__wrapped__, "__code__", None)))
        elif is_keras_object(value) or (is_library_object(value) and not _is_foreign(kind)):
            self._library_object(value, source)
        elif callable(value) and kind.__module__ in ("builtins", "numpy"):
            self._written_in_c(value, source)
        else:
            self.require_harmless(_is_plain(kind), kind)
            self.attributes(value, source, False)

    def require_harmless(self, is_harmless: bool, value: Any) -> None:
        if not is_harmless:
            name = getattr(value, "__qualname__", type(value).__name__)
            raise GraphBreak(f"a package uses {name}, whose effects a trace cannot follow")

    def _written_in_c(self, function: Any, source: str) -> None:
        owner = getattr(function, "__self__", None)
        if type(function) is BuiltinFunctionType and not isinstance(
            owner, (ModuleType, type(None))
        ):
            self.pinned(owner, f"{source}.__self__")
        else:
            self.require_harmless(purity.is_harmless(function), function)

    def _library_object(self, value: Any, source: str) -> None:
        self._recording.library.add(value)
        if type(value) is private.Decorated:
            self.attributes(value, source, False)
        self.require_harmless(not isinstance(value, tf.GradientTape), type(value))
        self.add_class(type(value))

    def _module(self, module: ModuleType) -> None:
        """One that is passed around, so that we cannot tell which of its names are meant for it."""
        namespace = vars(module)
        self.namespaces[id(namespace)] = namespace
        source = self._guards.constant(namespace)
        visit = lambda name, value: self._member_of(source, name, value, True)  # noqa: E731
        self.state.hold(self.state.keep(module), visit)

    def add_class(self, kind: type) -> None:
        for base in (*kind.__mro__, *type(kind).__mro__[:-2]):
            if base in self.classes:
                continue
            self.classes.add(base)
            if is_library_class(base):
                self.state.hold(snapshots.Snapshot(base), self._library_method)
            elif not origin.is_trusted(namespace := origin.namespace_of(base)):
                self._foreign_class(base, origin.is_package(namespace))

    def _library_method(self, _name: str, member: Any) -> Any:
        if type(member) is FunctionType:
            self.require_harmless(purity.is_harmless_method(member), member)
        return member

    def _foreign_class(self, kind: type, is_watched: bool) -> None:
        members = f"{self._guards.constant(kind)}.__dict__"
        if not is_watched:
            self._guards.require(f"len({members}) == {len(vars(kind))}")
        visit = lambda name, value: self._member_of(members, name, value, is_watched)  # noqa: E731
        self.state.hold(self.state.keep(kind), visit)

    def _member_of(self, members: str, name: str, value: Any, is_watched: bool) -> Any:
        if name in _UNREAD or name == "_abc_impl" or _is_slot(value):
            return value
        return self.member(value, f"{members}[{name!r}]", is_watched)

    def attributes(self, value: Any, source: str, copies: bool, stand_in: Any = None) -> None:
        """Reaches each one once it is named."""
        guards, kind = self._guards, type(value)
        self.add_class(kind)
        snapshot = self.state.keep(value if stand_in is None else stand_in)
        raw, own = guards.constant(objects.raw_attribute), objects.instance_dict(value)
        if own is not None:
            attributes = guards.let(f"{raw}({source}, '__dict__')")
            guards.require(f"len({attributes}) == {len(own)}")

        def visit(name: str, item: Any) -> Any:
            if name in _UNREAD:
                return item
            if name.startswith(private.TRACKING_PREFIX) and type(item) in (list, dict, set):
                return self.state.keep(item).value  # Only a checkpoint reads these.
            path = (
                f"{attributes}[{name!r}]" if name in (own or ()) else f"{raw}({source}, {name!r})"
            )
            return self._reach(item, path, copies)

        self.state.hold(snapshot, visit)

    def _object(self, value: Any, source: str, copies: bool) -> Any:
        """A container, or an object that can be replicated."""
        kind, base = type(value), objects.container_base(type(value))
        self.require_harmless(_is_plain(kind), kind)
        self._guards.require_type(source, value)
        copies = copies and _has_plain_keys(value) and not hasattr(kind, "__del__")
        if copies and base in (tuple, frozenset):
            stand_in = objects.blank(kind, self._items(value, source, copies))
            objects.fill(self.state.note(value, stand_in, source), (), objects.attributes_of(value))
        elif copies:
            stand_in = self.state.note(value, objects.blank(kind), source)
            items = self._items(value, source, copies) if base else ()
            objects.fill(stand_in, items, objects.attributes_of(value))
        else:
            stand_in = self.state.note(value, value, source)
            self._items(value, source, copies)
        if kind is base:
            self.state.keep(stand_in)
        else:
            self.attributes(value, source, copies, stand_in)
        return stand_in

    def _items(self, container: Any, source: str, copies: bool) -> list[Any]:
        guards, items = self._guards, objects.items_of(container)
        if len(items) > 2 * LONGEST_SEQUENCE:
            raise GraphBreak("a package may read a long sequence")
        is_plain = type(container) in (list, tuple)
        listed = (
            source if is_plain else guards.let(f"{guards.constant(objects.items_of)}({source})")
        )
        if not items and issubclass(type(container), dict):
            self.sizes.append((container, f"not {listed}"))
        elif len(items) > _MANY_ITEMS and all(map(_is_lasting, items)):
            guards.require(
                f"{guards.constant(objects.are_same)}({listed}, {guards.constant(items)})"
            )
            return [self.pinned(item, guards.lasting(item)) for item in items]
        else:
            guards.require(f"len({listed}) == {len(items)}")
        return [self._reach(item, f"{listed}[{at}]", copies) for at, item in enumerate(items)]

    def _tracked(self, wrapper: Any, source: str, copies: bool) -> Any:
        """A list, tuple or dict in a tf.Module, which wraps it. A replica needs no wrapper."""
        self._guards.require_type(source, wrapper)
        name = private.SPELLED["storage"] if isinstance(wrapper, list) else "__wrapped__"
        inner = self._reach(getattr(wrapper, name), f"{source}.{name}", copies)
        return self.state.note(wrapper, inner if copies else wrapper, source)

    def _by_parts(self, value: Any, source: str, copies: bool) -> Any:
        kind = type(value)
        if kind in _PARTS and self._guards.is_lasting(source):  # So are its parts, then.
            for name in _PARTS[kind]:
                if (part := getattr(value, name)) is not None:
                    self.member(part, f"{source}.{name}", True)
            return value
        self._guards.require_type(source, value)
        names = _PARTS.get(kind, ("func", "args", "keywords"))
        parts = [self._reach(getattr(value, name), f"{source}.{name}", copies) for name in names]
        if not copies:
            return value
        if kind is functools.partial:
            return self.state.note(value, kind(parts[0], *parts[1], **parts[2]), source)
        return self.state.note(value, kind(*parts), source)

    def _thread_local(self, local: Any, source: str) -> None:
        """The trace has a thread of its own, which is given the values of the one that waits."""
        values = self._recording.in_calling_thread(lambda: dict(vars(local)))
        own = self.replicated(values, f"vars({source})")
        vars(local).clear()
        vars(local).update(own)
        self.state.keep(vars(local))
        self.add_class(type(local))


def _is_constant(value: Any) -> bool:
    return type(value) is tuple and all(type(item) is str or item is None for item in value)


def _is_lasting(value: Any) -> bool:
    """Whether guards may keep it alive, as they would not a model."""
    if type(value) is tuple:
        return all(map(_is_lasting, value))
    is_global = type(value) is FunctionType and not value.__closure__
    return is_global or type(value) in _ATOMS or issubclass(type(value), (type, *_COMPARED))


def _is_slot(member: Any) -> bool:
    """One that is written in C can only do what its instance can, which is checked apart."""
    return type(member).__name__.endswith(("_descriptor", "_tuplegetter"))


def _is_foreign(kind: type) -> bool:
    """Of the libraries' classes, whether it is one that we search as we do a package's."""
    is_module = issubclass(kind, tf.Module) and origin.is_package_class(kind)
    return is_module or issubclass(kind, _LIKE_A_PACKAGES)


def _is_plain(kind: type) -> bool:
    return purity.is_plain_class(kind) and not hasattr(kind, "__next__")


def _has_plain_keys(value: Any) -> bool:
    """Whether replicas of its keys would be found as the keys are."""
    if not issubclass(type(value), (dict, set, frozenset)):
        return True
    keys = objects.container_base(type(value)).__iter__(value)
    return all(type(key) in (*_ATOMS, int) or _is_constant(key) for key in keys)


def _can_replicate(value: Any) -> bool:
    """A `tf.function` keeps its traces apart for each instance, so its owner is pinned."""
    kind = type(value)
    if issubclass(kind, (type, ModuleType, threading.local, weakref.ref, *_UNCHANGING)):
        return False
    if is_keras_object(value) or (is_library_object(value) and not _is_foreign(kind)):
        return False
    members = (member for base in kind.__mro__ for member in vars(base).values())
    is_traced = any(type(member) is private.Function for member in members)
    is_own = _is_foreign(kind) or not origin.is_trusted(origin.namespace_of(kind))
    return is_own and not is_traced and not hasattr(kind, "__del__") and _is_plain(kind)
