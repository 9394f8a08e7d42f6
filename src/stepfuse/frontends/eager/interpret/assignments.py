"""Which changes to outside objects a trace may put off: those that run no code of the user's."""

import operator
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.control import carried
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.library_state import class_names
from stepfuse.frontends.eager.guards.values import Data, Outside, is_library_class
from stepfuse.frontends.eager.interpret.recording import Recording


def set_attribute(recording: Recording, owner: Any, name: str, value: Any) -> None:
    recording.require_enclosed()
    guards = recording.guards
    if type(owner) is Outside:
        actual, source = owner.actual, owner.source
    elif {"Layer", "Module"} & class_names(owner) and not recording.packages.takes(owner):
        # These wrap a list or a dict, so reading it back would give another object.
        if not (value is None or isinstance(value, tf.Tensor) or carried.number_type(value)):
            raise GraphBreak("a layer is given an attribute that it may track")
        actual, source = owner, guards.weak(owner)
    else:
        raise GraphBreak("an attribute is assigned")
    if name.startswith("__") or name not in getattr(actual, "__dict__", ()):
        raise GraphBreak("a new or a private attribute is assigned")
    guards.require_type(source, actual)
    guards.require(f"{name!r} in {source}.__dict__")
    for base in type(actual).__mro__:
        _require_plain(recording, base, name)
    recording.writes.add(setattr, actual, source, name, value)


def _require_plain(recording: Recording, base: type, name: str) -> None:
    is_known = base in (object, SimpleNamespace) or is_library_class(base)
    for member in [name] if is_known else [name, "__setattr__"]:
        if member in vars(base):
            raise GraphBreak(f"{base.__name__} may intercept an assignment")
        if not is_known:
            recording.guards.require(f"{member!r} not in {recording.guards.members(base)}")


def set_item(recording: Recording, owner: Outside, key: Any, value: Any) -> None:
    recording.require_enclosed()
    is_key = type(key) in (int, str) or (type(key) is Data and type(key.actual) is int)
    if type(owner.actual) is not dict or not is_key:
        raise GraphBreak("a container from outside is changed")
    recording.writes.add(operator.setitem, owner.actual, owner.source, key, value)


def append(recording: Recording, owner: Outside, value: Any) -> None:
    recording.require_enclosed()
    recording.writes.add(list.append, owner.actual, owner.source, value)


def require_unseen(recording: Recording) -> None:
    """Library code reads the real objects, which do not have these changes yet."""
    library = recording.library
    for owner, name in recording.writes.attributes():
        is_read = recording.packages.state.holds(owner) and name in recording.packages.state.names
        if is_read or (library.holds(owner) and library.may_read(owner, name)):
            raise GraphBreak(f"library code may read `{name}`, which is assigned")
    if any(map(recording.holds, recording.writes.containers())):
        raise GraphBreak("a container that a library holds is changed")
