"""The state from outside a trace that package code can reach, found name by name.

Before a line of package code runs, each attribute that it names is looked up on every object found
so far. What turns up is guarded, and is searched in turn. So a trace depends on little besides what
it has read, however large the objects are.

What the trace was given as arguments is *replicated*: package code gets copies, with symbolic
tensors in place of real ones, and the guards ask only for the same structure. What it finds in
globals, classes and Keras's objects is *pinned*: it gets the very object, which the guards ask for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.library_code import is_code
from stepfuse.frontends.eager.packages import memos
from stepfuse.frontends.eager.packages.objects import ABSENT, attributes_of, is_same
from stepfuse.frontends.eager.packages.snapshots import Snapshot

Visit = Callable[[str, Any], Any]  # Given an attribute's name and value. Returns its stand-in.


@dataclass
class Found:
    actual: Any
    stand_in: Any  # What package code gets: the object itself, or its replica.
    source: str | None  # How the guards spell it. None for a container that the trace has made.


class State:
    def __init__(self) -> None:
        self.found: dict[int, Found] = {}  # By the identity of the object, and of its replica.
        self.memos = memos.Memos()
        self.names: set[str] = set()  # Those that any code of the trace may have used,
        self._own_names: set[str] = set()  # and those that package code has.
        self._waiting: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._waiting_for_own: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._hazards: dict[str, GraphBreak] = {}
        self._globals: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}
        self._snapshots: dict[int, Snapshot] = {}

    def note(self, actual: Any, stand_in: Any, source: str | None) -> Any:
        self.found[id(actual)] = self.found[id(stand_in)] = Found(actual, stand_in, source)
        return stand_in

    def note_copy(self, container: Any, copy: Any) -> None:
        self.found[id(copy)] = Found(container, copy, None)
        self.keep(copy)

    def holds(self, value: Any) -> bool:
        return id(value) in self.found or id(value) in self._snapshots

    def original(self, value: Any) -> Found | None:
        """Where a replica or a pinned object came from."""
        found = self.found.get(id(value))
        return found if found and found.stand_in is value else None

    def keep(self, value: Any) -> Snapshot:
        """Package code must leave this as it is now."""
        if id(value) not in self._snapshots:
            self._snapshots[id(value)] = Snapshot(value)
        return self._snapshots[id(value)]

    def keep_global(self, namespace: dict[str, Any], name: str) -> None:
        """Package code may bind it for a while, as long as it puts the old value back."""
        self._globals.setdefault((id(namespace), name), (namespace, namespace.get(name, ABSENT)))

    def may_have_bound(self, namespace: dict[str, Any], name: str) -> bool:
        return (id(namespace), name) in self._globals

    def hold(self, snapshot: Snapshot, visit: Visit) -> None:
        """Visits each attribute once it is named. Python itself names a class's special methods.

        Of a module, only package code is taken to mean what it names.
        """
        kind = type(snapshot.value)
        is_class, is_module = issubclass(kind, type), issubclass(kind, ModuleType)
        names = self._own_names if is_module else self.names
        waiting = self._waiting_for_own if is_module else self._waiting
        for name, value in list(snapshot.attributes.items()):
            action = partial(self._visit, snapshot, name, visit)
            if name in names or (is_class and name.startswith("__") and is_code(value)):
                action()
            else:
                waiting[name].append(action)

    def _visit(self, snapshot: Snapshot, name: str, visit: Visit) -> None:
        """A name may be meant for another object, so only package code's names stop the trace."""
        try:
            snapshot.replace(name, visit(name, snapshot.attributes[name]))
        except GraphBreak as hazard:
            if name in self._own_names:
                raise
            self._hazards.setdefault(name, GraphBreak(str(hazard), hazard.reason))

    def activate(self, names: Iterable[str], by_package: bool = False) -> None:
        """Code is about to use these attribute names."""
        for name in sorted(names):
            if by_package and name not in self._own_names:
                self._own_names.add(name)
                for action in self._waiting_for_own.pop(name, ()):
                    action()
            if by_package and name in self._hazards:
                raise self._hazards[name]
            if name not in self.names:
                self.names.add(name)
                for action in self._waiting.pop(name, ()):
                    action()

    def are_used(self, names: Iterable[str]) -> bool:
        """Whether package code has used any of these names."""
        return not self._own_names.isdisjoint(names)

    def attribute_names(self, value: Any) -> Iterable[str]:
        snapshot = self._snapshots.get(id(value))
        return snapshot.attributes if snapshot else ()

    def _is_replica(self, value: Any) -> bool:
        """Of a package's object, which only package code reads."""
        found = self.original(value)
        return bool(found and found.actual is not value and origin.is_entrance(value))

    def deferred_writes(self) -> Iterator[tuple[Found, str, Any]]:
        for snapshot in list(self._snapshots.values()):
            if self._is_replica(snapshot.value):
                now = attributes_of(snapshot.value)
                for name in snapshot.changed_attributes(self.names):
                    yield self.found[id(snapshot.value)], name, now.get(name, ABSENT)

    def restore(self, defers: bool) -> list[str]:
        """Undoes what package code has changed, and describes it.

        `defers`: replicas keep their new attributes, which the real objects get after each call.
        """
        changes = ["what it remembers of a tensor"] * self.memos.restore_old_entries()
        for (_, name), (namespace, old) in self._globals.items():
            if not is_same(namespace.get(name, ABSENT), old):
                changes.append(f"the global `{name}`")
                namespace[name] = old
                if old is ABSENT:
                    del namespace[name]
        for key, snapshot in list(self._snapshots.items()):
            if snapshot.has_become_a_memo():
                self.memos.add(self._snapshots.pop(key).value, ())
                continue
            names = () if defers and self._is_replica(snapshot.value) else self.names
            if change := snapshot.restore(names):
                changes.append(change)
        return changes
