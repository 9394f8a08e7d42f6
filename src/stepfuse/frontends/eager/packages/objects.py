"""Takes Python objects apart and puts them together, running none of their own code."""

import collections
import contextlib
import sys
from collections.abc import Callable, Sequence
from types import MemberDescriptorType, ModuleType
from typing import Any

from stepfuse.compat import private

ABSENT = object()
# The lists, dicts and tuples of a tf.Module.
TRACKED = (private.ListWrapper, private.DictWrapper, private.TupleWrapper)
_MAPPINGS = (collections.OrderedDict, dict)
_CONTAINERS: tuple[Any, ...] = (*_MAPPINGS, list, tuple, set, frozenset, collections.deque)
raw_attribute = object.__getattribute__


class Builtin:
    """Hides one of Python's functions from a module, to tell us of its calls."""

    def __init__(self, function: Callable[..., Any], tell: Callable[..., None]) -> None:
        self._function, self._tell = function, tell

    def __call__(self, *args: Any) -> Any:
        self._tell(*args)
        if args:
            return self._function(*args)
        names = sys._getframe(1).f_locals
        return names if self._function is vars else sorted(names)


def container_base(kind: type) -> Any:
    """The built-in container that the class derives from, if any."""
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def items_of(value: Any) -> list[Any]:
    """For a dict, its keys and then its values."""
    base = container_base(type(value))
    if base in _MAPPINGS:
        keys = list(base.__iter__(value))
        return [*keys, *(dict.__getitem__(value, key) for key in keys)]
    return list(base.__iter__(value)) if base else []


def set_items(value: Any, items: Sequence[Any]) -> None:
    base = container_base(type(value))
    if base in (None, tuple, frozenset):
        return
    base.clear(value)
    if base in _MAPPINGS:
        count = len(items) // 2
        for key, item in zip(items[:count], items[count:], strict=True):
            base.__setitem__(value, key, item)
    else:
        (set.update if base is set else base.extend)(value, items)


def instance_dict(value: Any) -> dict[str, Any] | None:
    try:
        return raw_attribute(value, "__dict__")
    except AttributeError:
        return None


def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base) or base is collections.defaultdict
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    }


def attributes_of(value: Any) -> dict[str, Any]:
    if issubclass(type(value), type):
        return dict(vars(value))
    if issubclass(type(value), ModuleType):
        members = list(raw_attribute(value, "__dict__").items())
        return {name: member for name, member in members if type(member) is not Builtin}
    attributes = dict(instance_dict(value) or ())
    for name, slot in slots_of(type(value)).items():
        with contextlib.suppress(AttributeError):
            attributes[name] = slot.__get__(value)
    return attributes


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """`ABSENT` deletes it."""
    if issubclass(type(owner), type):
        (type.__delattr__(owner, name) if value is ABSENT else type.__setattr__(owner, name, value))
    elif slot := slots_of(type(owner)).get(name):
        (slot.__delete__(owner) if value is ABSENT else slot.__set__(owner, value))
    elif value is ABSENT:
        del raw_attribute(owner, "__dict__")[name]
    else:
        raw_attribute(owner, "__dict__")[name] = value


def blank(kind: Any, items: Sequence[Any] = ()) -> Any:
    """An instance with nothing in it. Only a tuple or a frozenset takes its items now."""
    base = container_base(kind)
    if base in (tuple, frozenset):
        return base.__new__(kind, items)
    return next(it for it in kind.__mro__ if not _has_python_new(it)).__new__(kind)


def _has_python_new(kind: type) -> bool:
    return isinstance(vars(kind).get("__new__", staticmethod(int)), staticmethod)


def fill(value: Any, items: Sequence[Any], attributes: dict[str, Any]) -> None:
    set_items(value, items)
    if slots_of(type(value)):
        for name, attribute in attributes.items():
            set_attribute(value, name, attribute)
    elif attributes:
        raw_attribute(value, "__dict__").update(attributes)


def are_same(some: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(some) == len(others) and all(map(is_same, some, others))


def is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    return type(one) is type(other) and type(one) in (int, float, str) and one == other
