"""Spells out the objects that package code has made in a trace, so that each call gets its own."""

import functools
import weakref
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.guards.values import is_keras_object
from stepfuse.frontends.eager.guards.writer import Guards
from stepfuse.frontends.eager.packages import objects, purity, snapshots

Spell = Callable[[Any], str]
Parts = Callable[[str], str]  # Given the object's name, a statement that fills it in.

_UNCHANGING = (type, ModuleType, np.dtype, np.generic, tf.TypeSpec, complex, type(...))


def rebuilt(value: Any, guards: Guards, spell: Spell) -> tuple[str, Parts | None] | None:
    """An expression for it, and what fills it in, since objects may refer to one another."""
    kind, constant = type(value), guards.constant
    if issubclass(kind, _UNCHANGING):
        return constant(value), None
    if kind is np.ndarray and not value.dtype.hasobject:
        return f"{constant(value)}.copy()", None
    if kind is FunctionType:
        return _function(value, guards, spell)
    if kind is CellType:
        contents = snapshots.cell_items(value)
        fill = lambda name: f"{name}.cell_contents = {spell(contents[0])}"  # noqa: E731
        return f"{constant(CellType)}()", fill if contents else None
    if (arguments := _arguments(value)) is not None:
        return f"{constant(kind)}(*{spell(arguments[0])}, **{spell(arguments[1])})", None
    if not _is_rebuildable(value):
        return None
    items, attributes = tuple(objects.items_of(value)), objects.attributes_of(value)
    is_frozen = issubclass(kind, (tuple, frozenset))
    first, later = (items, ()) if is_frozen else ((), items)
    blank = f"{constant(objects.blank)}({constant(kind)}, {spell(first)})"
    return (
        blank,
        lambda name: f"{constant(objects.fill)}({name}, {spell(later)}, {spell(attributes)})",
    )


def _arguments(value: Any) -> tuple[Any, dict[str, Any]] | None:
    """For a type that is written in C."""
    kind = type(value)
    if kind is slice:
        return (value.start, value.stop, value.step), {}
    if kind is MethodType:
        return (value.__func__, value.__self__), {}
    if kind is functools.partial:
        return (value.func, *value.args), value.keywords
    if kind is weakref.ref and value.__callback__ is None and value() is not None:
        return (value(),), {}
    if issubclass(kind, objects.TRACKED):
        return (value.__wrapped__ if hasattr(value, "__wrapped__") else list(value),), {}
    return None


def _is_rebuildable(value: Any) -> bool:
    kind = type(value)
    if is_keras_object(value) or hasattr(kind, "__del__") or hasattr(kind, "__next__"):
        return False
    if issubclass(kind, weakref.ref) or not purity.is_plain_class(kind):
        return False
    is_bookkeeping = kind is tf.name_scope or kind.__module__.startswith(private.TRACKING)
    is_container = objects.container_base(kind) is not None
    return (
        is_bookkeeping
        or is_container
        or origin.is_package_class(kind)
        or issubclass(kind, tf.linalg.LinearOperator)
    )


def _function(
    function: FunctionType, guards: Guards, spell: Spell
) -> tuple[str, Parts | None] | None:
    if not function.__closure__ and not origin.is_made_by_a_call(function):
        return guards.constant(function), None
    if origin.package_of(function.__globals__.get("__name__")) == "stepfuse":
        return None  # It is the interpreter's.
    code, namespace = map(guards.constant, (function.__code__, function.__globals__))
    names = "__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__"
    maker, cells = guards.constant(FunctionType), spell(function.__closure__)
    made = f"{maker}({code}, {namespace}, closure={cells})"
    return made, lambda name: "; ".join(
        f"{name}.{it} = {spell(getattr(function, it))}" for it in names
    )
