"""Notices when a script replaces a function or a method of TensorFlow, Keras or a package.

A trace runs through hundreds of them, too many to look up on each call. So the core watches the
dicts of their modules and classes, and we compare only one that has been written to.
"""

import gc
import threading
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import tensorflow as tf

from stepfuse.backend import core
from stepfuse.compat import private
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import is_library_class, is_library_module

_ALWAYS_USED = (private.EagerTensor, private.ResourceVariable, tf.GradientTape)


class _Watched:
    def __init__(self, namespace: dict[str, Any], is_class: bool) -> None:
        self._namespace, self._is_class = namespace, is_class
        self._code = _code_in(namespace)

    def is_patched(self) -> bool:
        """Since this was last asked. A module may gain names, but a new method can hide one."""
        before, self._code = self._code, _code_in(self._namespace)
        has_grown = self._is_class and len(self._code) > len(before)
        return has_grown or any(self._code.get(name) is not old for name, old in before.items())


_watched: list[_Watched] = []  # In the order in which the C library numbers them.
_known: set[int] = set()
_lock = threading.Lock()
_generation = 0


def generation() -> int:
    """A number that goes up whenever library code that some trace has run is replaced."""
    global _generation
    while _watched and (index := core.function("changed_dict")()) >= 0:
        _generation += _watched[index].is_patched()
    return _generation


def watch(modules: Iterable[dict[str, Any]], classes: Iterable[type], names: set[str]) -> None:
    """Watch these modules and classes, and those that they hold under any of `names`."""
    pending: list[Any] = [*modules, *classes, *_ALWAYS_USED]
    seen = set()
    while pending:
        owner = pending.pop()
        if id(owner) in seen:
            continue
        seen.add(id(owner))
        if is_class := isinstance(owner, type):
            pending += owner.__bases__
            if not is_library_class(owner):
                continue
        [namespace] = gc.get_referents(vars(owner)) if is_class else [owner]
        _add(namespace, is_class)
        pending += filter(None, (_owner(namespace[name]) for name in names.intersection(namespace)))


def watch_foreign(modules: Iterable[dict[str, Any]], classes: Iterable[type]) -> None:
    """Watch just these, which may be any package's."""
    for namespace in modules:
        _add(namespace, False)
    for kind in classes:
        _add(gc.get_referents(vars(kind))[0], True)


def _owner(value: Any) -> Any:
    if issubclass(type(value), ModuleType):
        return vars(value) if is_library_module(vars(value).get("__name__")) else None
    return value if issubclass(type(value), type) and is_library_class(value) else None


def _add(namespace: dict[str, Any], is_class: bool) -> None:
    with _lock:
        if id(namespace) not in _known:
            _watched.append(_Watched(namespace, is_class))
            if not core.function("watch_dict")(namespace):
                _watched.pop()
                raise GraphBreak("library code cannot be watched for changes")
            _known.add(id(namespace))


def _code_in(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in list(namespace.items()) if is_code(value)}


def is_code(value: Any) -> bool:
    return callable(value) or hasattr(type(value), "__get__") or issubclass(type(value), ModuleType)
