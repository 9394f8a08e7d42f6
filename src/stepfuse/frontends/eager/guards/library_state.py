"""The Python state inside layers, optimizers and the like, which library code reads unobserved.

We copy it before library code runs, put it back afterwards, and guard each attribute whose name
appears in the code that ran.
"""

import functools
import threading
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import (
    LONGEST_SEQUENCE,
    is_library_class,
    is_library_object,
)
from stepfuse.frontends.eager.guards.writer import Guards, OnDeath
from stepfuse.frontends.eager.packages.objects import are_same, attributes_of, is_same

# Classes that never change, or whose state has no bearing on a step.
_OPAQUE = frozenset({
    "CompositeTensor", "Graph", "Operation", "DType", "TensorShape", "TypeSpec", "Enum",
    "Function", "ConcreteFunction", "GradientTape", "TensorArray", "name_scope_v2", "StrategyBase",
    "Node", "KerasTensor", "Tracker", "Callback", "CallFunctionSpec",
})  # fmt: skip
_CONTAINERS = (list, dict, set, tuple)
_ABSENT = object()


def class_names(value: Any) -> set[str]:
    """The library classes that this is an instance of."""
    return {kind.__name__ for kind in type(value).__mro__ if is_library_class(kind)}


def is_opaque(value: Any) -> bool:
    if not is_library_object(value) or not hasattr(value, "__dict__"):
        return True
    return isinstance(value, (tf.Tensor, tf.Variable)) or any(
        kind.__name__ in _OPAQUE
        and (kind.__module__.startswith("tensorflow") or kind.__name__ not in _SHARED_NAMES)
        for kind in type(value).__mro__
        if is_library_class(kind) or kind.__module__ == "enum"
    )


_SHARED_NAMES = ("Operation", "Function")  # In Keras, these are bases of layers and models.


def _contents(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value)
    return list(value) if isinstance(value, _CONTAINERS) else dict(vars(value))


class LibraryState:
    def __init__(self, divert: Callable[[FunctionType], None]) -> None:
        self.names: set[str] = set()  # Of attributes that library code may have read.
        self._divert = divert
        self._roots: dict[int, Any] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._reached: dict[int, set[str | None]] = {}
        self.classes: set[type] = set()  # Of the objects that library code has been handed.
        self.instances: list[Any] = []  # Those objects, apart from containers.
        self._scratch: set[tuple[int, str]] = set()
        self._guarded: set[int] = set()
        self._set_aside: dict[int, tuple[Any, list[Any]]] = {}  # Each layer, and its old losses.
        self._thread_locals: list[Any] = []

    @classmethod
    def alike(
        cls, names: set[str], parts: list[Any], handed: list[Any], scratch: list[tuple[Any, str]]
    ) -> "LibraryState":
        """Of other objects, as if the same code had run on them. See `places`."""
        state = cls(lambda _function: None)
        state.names = names
        for place in handed:
            state.add(parts[place])
        state.restore_losses()
        state._scratch = {(id(parts[place]), name) for place, name in scratch}
        return state

    def places(self, place_of: Callable[[Any], Any]) -> tuple[list[Any], list[tuple[Any, str]]]:
        """Of the objects that were handed over, and of those with attributes that need no guard."""
        scratch = [(place_of(self._copies[key][0]), name) for key, name in self._scratch]
        return [*map(place_of, self._roots.values())], [it for it in scratch if it[0] is not None]

    def identities(self) -> list[int]:
        return list(self._copies)

    def holds(self, value: Any) -> bool:
        return id(value) in self._copies

    def items_of(self, value: Any) -> list[Any]:
        """What a container held as it was handed over."""
        contents = self._copies[id(value)][1] if isinstance(value, _CONTAINERS) else []
        return list(contents.values() if isinstance(contents, dict) else contents)

    def has_set_aside(self, value: Any) -> bool:
        return id(value) in self._set_aside

    def may_read(self, owner: Any, name: str) -> bool:
        return _may_read(self.names, owner, name)

    def add(self, value: Any) -> None:
        """Library code is about to be handed this object."""
        if not is_opaque(value):
            self._roots[id(value)] = value
            self._visit(value)

    def _visit(self, value: Any, attribute: str | None = None) -> None:
        """`attribute` is the one through which a container was reached."""
        if isinstance(value, _CONTAINERS):
            self._reached.setdefault(id(value), set()).add(attribute)
        if id(value) in self._copies or id(value) in self._set_aside:
            return
        if isinstance(value, FunctionType):
            self._divert(value)
        elif isinstance(value, (MethodType, functools.partial)):
            for part in _parts(value):
                self._visit(part)
        elif isinstance(value, _CONTAINERS) or not is_opaque(value):
            self._visit_class(type(value))
            self._copies[id(value)] = value, (contents := _contents(value))
            if _has_loss_list(value):
                self._set_aside_losses(value)
            if not isinstance(value, _CONTAINERS):
                self.instances.append(value)
                for name, item in contents.items():
                    self._visit(item, name)
            elif len(contents) <= LONGEST_SEQUENCE:
                for item in contents.values() if isinstance(contents, dict) else contents:
                    self._visit(item, attribute)
        elif isinstance(value, threading.local):
            self._thread_locals.append(value)
        elif callable(value) and not isinstance(value, type):
            self._visit_class(type(value))

    def _set_aside_losses(self, layer: Any) -> None:
        """What `add_loss` left last time is no input to a trace, which has to clear it unread."""
        self._set_aside[id(private.losses(layer))] = layer, list(private.losses(layer))
        if private.losses(layer):
            private.losses(layer)[:] = [_ABSENT]
            self._scratch.add((id(layer), private.SPELLED["losses"]))

    def added_losses(self) -> list[tuple[Any, list[Any]]]:
        """The layers whose losses a trace has to set, and to what."""
        layers = ((one, old, list(private.losses(one))) for one, old in self._set_aside.values())
        return [(layer, new) for layer, old, new in layers if old or new]

    def restore_losses(self) -> None:
        for layer, old in self._set_aside.values():
            private.losses(layer)[:] = old

    def _visit_class(self, kind: type) -> None:
        if kind not in self.classes:
            self.classes.add(kind)
            for base in _user_classes(kind):
                for member in vars(base).values():
                    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
                    if isinstance(function, FunctionType):
                        self._divert(function)

    def restore(self) -> list[str]:
        """Undo what library code has changed, and describe the changes that matter."""
        changes = ["Keras 2's losses" for own in self._thread_locals if any(vars(own).values())]
        for layer, _ in self._set_aside.values():
            if any(loss is _ABSENT for loss in private.losses(layer)):
                changes.append("losses that an earlier call added")
        for value, before in self._copies.values():
            # What library code has not named, only another thread can have changed.
            if not any(n is None or n in self.names for n in self._reached.get(id(value), [None])):
                continue
            after = _contents(value)
            if isinstance(before, list):
                if not are_same(before, after):
                    changes.append(f"a {type(value).__name__}")
                    value.clear()
                    (value.update if isinstance(value, set) else value.extend)(before)
                continue
            mapping = value if isinstance(value, dict) else vars(value)
            for key in [*before, *(key for key in after if key not in before)]:
                is_named = isinstance(value, dict) or key in self.names
                if not is_named or is_same(before.get(key, _ABSENT), after.get(key, _ABSENT)):
                    continue
                if _is_scratch(value, key, after.get(key)):
                    self._scratch.add((id(value), key))
                else:
                    changes.append(f"{type(value).__name__}.{key}")
                if key in before:
                    mapping[key] = before[key]
                else:
                    del mapping[key]
        return changes

    def checker(self, guards: Guards, on_death: OnDeath) -> Callable[[], Any]:
        """Tells whether all is as it was. `guards` are new ones."""
        for root in self._roots.values():
            self._guard_object(root, guards)
        return functools.partial(guards.function(["return True"], on_death), None, None, None)

    def _guard_object(self, value: Any, guards: Guards) -> None:
        if id(value) in self._guarded or not self.holds(value):
            return
        self._guarded.add(id(value))
        source = guards.weak(value)
        attributes, contents = guards.let(f"{source}.__dict__"), self._copies[id(value)][1]
        guards.require(f"len({attributes}) == {len(contents)}")
        for name, item in contents.items():
            if (id(value), name) in self._scratch:
                continue
            if id(item) in self._set_aside:
                guards.require(f"not {attributes}[{name!r}]")
            elif self.may_read(value, name):
                self._guard(item, f"{attributes}[{name!r}]", guards)
        if bases := list(_user_classes(type(value))):
            guards.require_type(source, value)
        for base in bases:
            members = guards.members(base)
            guards.require(f"len({members}) == {len(vars(base))}")
            for name in sorted(self.names.intersection(vars(base))):
                self._guard(vars(base)[name], f"{members}[{name!r}]", guards)

    def _guard(self, value: Any, source: str, guards: Guards) -> None:
        if isinstance(value, _CONTAINERS):
            self._guard_container(value, source, guards)
        elif isinstance(value, threading.local):
            guards.require(f"not any(vars({source}).values())")
        elif isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType):
            raise GraphBreak(f"a library object holds the method {value.__name__}")
        else:
            guards.require_identical(source, value)
            for part in (value, *_parts(value)):
                self._guard_object(part, guards)

    def _guard_container(self, value: Any, source: str, guards: Guards) -> None:
        if len(value) > LONGEST_SEQUENCE:
            raise GraphBreak("library code may read a long sequence")
        if id(value) in self._guarded or _is_constant(value):
            guards.require(f"{source} is {guards.constant(value)}")
        elif not value:
            guards.require(f"not len({source})")
        elif isinstance(value, set):
            guards.require(f"{source} == {guards.constant(frozenset(value))}")
        else:
            source = guards.let(source)
            guards.require(f"len({source}) == {len(value)}")
            self._guarded.add(id(value))  # Containers can hold themselves.
            for key in value if isinstance(value, dict) else range(len(value)):
                self._guard(value[key], f"{source}[{guards.weak(key)}]", guards)
            self._guarded.remove(id(value))


def read_attributes(names: set[str], value: Any) -> dict[str, Any]:
    """Those on which a trace of code with these names can depend."""
    if type(value) is private.ResourceVariable:
        return {"name": value.name}
    cleared = (private.SPELLED["losses"], private.SPELLED["loss_ids"])
    return _read_members(names, type(value)) | {
        name: item
        for name, item in sorted(attributes_of(value).items())
        if _may_read(names, value, name)
        and not _is_scratch(value, name, item)
        and name != private.KERAS_2_COUNTS
        and not (name in cleared and _has_loss_list(value))
    }


def _read_members(names: set[str], kind: type) -> dict[str, Any]:
    """Of the classes that a script may change."""
    members = {}
    for depth, base in enumerate(_user_classes(kind)):
        for name in sorted(names.intersection(vars(base))):
            member = vars(base)[name]
            if type(member) is property:
                member = member.fget, member.fset
            elif type(member) in (staticmethod, classmethod):
                member = type(member), member.__func__
            if type(member) is not GetSetDescriptorType:
                members[f"{depth}.{name}"] = member
    return members


def _may_read(names: set[str], owner: Any, name: str) -> bool:
    """A plain tf.Module finds its variables by looking through every attribute."""
    return name in names or (private.MODULE_SEARCH in names and "Layer" not in class_names(owner))


def _is_scratch(owner: Any, name: Any, written: Any) -> bool:
    """Whether the library writes this attribute before each use."""
    if isinstance(owner, tf.compat.v1.train.Optimizer):
        return tf.is_tensor(written)
    return name == private.METRIC_SCRATCH and "Metric" in class_names(owner)


def _has_loss_list(value: Any) -> bool:
    return "Layer" in class_names(value) and private.SPELLED["loss_ids"] in vars(value)  # Keras 3.


def _is_constant(value: Any) -> bool:
    return type(value) is tuple and all(type(item) in (int, str, type(None)) for item in value)


def _parts(function: Any) -> tuple[Any, ...]:
    if isinstance(function, MethodType):
        return function.__func__, function.__self__
    if isinstance(function, functools.partial):
        return function.func, *function.args, *function.keywords.values()
    return ()


def _user_classes(kind: type) -> Iterable[type]:
    return (
        base
        for base in kind.__mro__
        if not is_library_class(base) and base.__module__ not in ("builtins", "abc", "collections")
    )
