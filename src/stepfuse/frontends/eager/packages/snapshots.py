"""Copies of Python state, to see what package code has changed and to put it back."""

import contextvars
from collections.abc import Container, Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.packages import memos, objects
from stepfuse.frontends.eager.packages.objects import ABSENT

_MADE_ON_DEMAND = ("__annotations__", "__slotnames__")  # By Python, as they are first read.
_DEPTH_OF_ARGUMENTS = 3


class Snapshot:
    """The attributes and the items of one object."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.attributes, self.items = objects.attributes_of(value), _items_of(value)

    def replace(self, name: str, value: Any) -> None:
        """A change of our own."""
        if value is not self.attributes[name]:
            objects.set_attribute(self.value, name, value)
            self.attributes[name] = value

    def changed_attributes(self, names: Container[str]) -> list[str]:
        """What no code of the trace has named, only another thread can have changed."""
        before, after = self.attributes, objects.attributes_of(self.value)
        return [
            name
            for name in {**before, **after}
            if not objects.is_same(before.get(name, ABSENT), after.get(name, ABSENT))
            and name in names
            and name not in _MADE_ON_DEMAND
        ]

    def has_other_items(self) -> bool:
        if type(self.value) is np.ndarray:
            return self.value.tobytes() != self.items[0].tobytes()
        return not objects.are_same(self.items, _items_of(self.value))

    def has_become_a_memo(self) -> bool:
        return not self.items and memos.is_memo(self.value)

    def restore(self, names: Container[str]) -> str | None:
        """Describes a change, if there was one."""
        change, kind = None, type(self.value)
        for name in self.changed_attributes(names):
            objects.set_attribute(self.value, name, self.attributes.get(name, ABSENT))
            change = f"{kind.__name__}.{name}"
        if not self.has_other_items():
            return change
        if kind is dict and self._has_only_gained_symbolic_keys():
            objects.set_items(self.value, self.items)
            return change
        if kind is np.ndarray:
            self.value[...] = self.items[0]
        elif kind is CellType:
            self.value.cell_contents = self.items[0] if self.items else None
        else:
            objects.set_items(self.value, self.items)
        return f"a {kind.__name__}"

    def _has_only_gained_symbolic_keys(self) -> bool:
        """A table by the types of arguments gains entries that eager code would not look for."""
        count, keys, values = len(self.items) // 2, [*self.value], [*self.value.values()]
        is_kept = objects.are_same(self.items, [*keys[:count], *values[:count]])
        added = (key if type(key) is tuple else (key,) for key in keys[count:])
        return is_kept and all(any(it is private.SymbolicTensor for it in key) for key in added)


def _items_of(value: Any) -> list[Any]:
    if type(value) is np.ndarray:
        return [value.copy()]
    if type(value) is contextvars.ContextVar:
        return [value.get(None)]
    return cell_items(value) if type(value) is CellType else objects.items_of(value)


def cell_items(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def around(values: Iterable[Any]) -> list[Snapshot]:
    """Of the mutable containers and package objects among these values, and near them."""
    found: dict[int, Snapshot] = {}
    level = list(values)
    for _ in range(_DEPTH_OF_ARGUMENTS):
        fresh = [Snapshot(it) for it in level if id(it) not in found and _is_state(it)]
        found.update((id(snapshot.value), snapshot) for snapshot in fresh)
        closures = (it.__closure__ or () for it in level if type(it) is FunctionType)
        level = [part for it in fresh for part in (*it.items, *it.attributes.values())]
        level += [item for cells in closures for cell in cells for item in cell_items(cell)]
    return list(found.values())


def _is_state(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, (type, ModuleType)) or memos.is_memo(value):
        return False
    return bool(objects.container_base(kind)) or origin.is_package_class(kind)
