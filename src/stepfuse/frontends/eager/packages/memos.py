"""Dicts in which a package remembers results for as long as their tensors live.

A bijector keeps one, so that `inverse(forward(x))` is `x` itself. Within a trace that works as it
does eagerly. Across its edge it does not, since the real tensors are other objects.
"""

import gc
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

_DEPTH = 4


@dataclass
class _Tensors:
    """Those that an object refers to, by identity."""

    weak: set[int] = field(default_factory=set)
    strong: set[int] = field(default_factory=set)
    has_weak_reference: bool = False


def _tensors_of(value: Any) -> _Tensors:
    found, level = _Tensors(), [value]
    for _ in range(_DEPTH):
        inner = []
        for item in level:
            if issubclass(type(item), weakref.ref):
                referent = weakref.ref.__call__(item)
                found.has_weak_reference |= referent is None or hasattr(type(referent), "dtype")
                found.weak.add(id(referent))
            elif issubclass(type(item), tf.Tensor):
                found.strong.add(id(item))
            elif not issubclass(type(item), (type, tf.Module)) and not hasattr(item, "__code__"):
                inner.append(item)
        level = gc.get_referents(*inner)
    return found


def is_memo(mapping: Any) -> bool:
    """Whether the dict's latest key is made of weak references to tensors or arrays."""
    if not issubclass(type(mapping), dict) or not dict.__len__(mapping):
        return False
    key = next(dict.__reversed__(mapping))
    return type(key) is not str and _tensors_of(key).has_weak_reference


class Memos:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, dict[int, Any]]] = {}  # Each, and the keys that it had.

        self._entries: list[tuple[Any, Any, Any]] = []  # The memo, key and value of each old one,
        self._notes: list[tuple[dict[Any, Any], dict[Any, Any]]] = []  # and the dicts in those.

    def __contains__(self, mapping: Any) -> bool:
        return id(mapping) in self._known

    def add(self, mapping: Any, keys: Iterable[Any]) -> None:
        """`keys` are those that it had before the trace."""
        if id(mapping) in self._known:
            return
        self._known[id(mapping)] = mapping, (old := {id(key): key for key in keys})
        for key, value in list(dict.items(mapping)) if old else ():
            self._entries.append((mapping, key, value))
            parts = (value, *gc.get_referents(value))
            self._notes += [(part, part.copy()) for part in parts if type(part) is dict]

    def restore_old_entries(self) -> bool:
        """Whether the trace had added to what is remembered of a real tensor."""
        replaced = [it for it in self._entries if dict.get(it[0], it[1], it[2]) is not it[2]]
        changed = [(notes, old) for notes, old in self._notes if notes.keys() != old.keys()]
        for mapping, key, value in replaced:
            dict.__setitem__(mapping, key, value)
        for notes, old in changed:
            notes.clear()
            notes.update(old)
        return bool(replaced or changed)

    def _added(self) -> list[tuple[Any, Any, Any]]:
        return [
            (mapping, key, value)
            for mapping, old in self._known.values()
            for key, value in list(dict.items(mapping))
            if id(key) not in old
        ]

    def looked_up(self) -> set[int]:
        """The tensors that the trace has used as keys, by identity."""
        return set().union(*(_tensors_of(key).weak for _, key, _ in self._added()))

    def outlive(self, inputs: Iterable[Any], outputs: Iterable[Any]) -> bool:
        """Whether eager code would go on to find one tensor under another, after the trace."""
        entries = [(_tensors_of(key), _tensors_of(value)) for _, key, value in self._added()]
        live, count = {*map(id, inputs), *map(id, outputs)}, 0
        while count < len(live):
            count = len(live)
            live.update(*(value.strong for key, value in entries if key.weak <= live))
        pairs = (key.weak | value.weak for key, value in entries)
        return any(len(pair) > 1 and pair <= live for pair in pairs)

    def clear(self) -> None:
        """Takes the trace's entries out. They die together, so none is told of another's death."""
        dropped: list[Any] = self._added()
        for mapping, key, _ in dropped:
            dict.pop(mapping, key, None)
        dropped.append(dropped)
