"""Guards the functions that package code can reach, with their cells and their defaults."""

import functools
from collections import defaultdict
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.packages import purity, snapshots


class Functions:
    """`reach` guards all other values."""

    def __init__(self, reach: Any, recording: Any) -> None:
        # By the code of each function that has been reached: what to search once that runs.
        self.closures: dict[int, list[Callable[[], Any]]] = defaultdict(list)
        self._reach, self._state = reach, reach.state
        self._recording, self._guards = recording, recording.guards

    def reach(self, function: FunctionType, source: str, copies: bool) -> Any:
        namespace = function.__globals__
        if origin.is_users(function):
            return self._users_function(function, source, copies)
        is_trusted = origin.is_trusted(namespace)
        wraps_foreign = not origin.is_trusted(origin.namespace_of(function))
        is_made = origin.is_made_by_a_call(function)
        if is_trusted and not wraps_foreign:
            self._reach.require_harmless(purity.is_harmless(function), function)
        if copies and (is_made or (wraps_foreign and function.__closure__)):
            return self._closure(function, source)
        self._reach.pin(function, source)
        search = functools.partial(self._search_function, function, source)
        if not is_trusted:
            self.closures[id(function.__code__)].append(search)
        elif wraps_foreign or is_made:
            search()
        if not is_trusted and vars(function):
            self._reach.attributes(function, source, False)
        return function

    def _search_function(self, function: FunctionType, source: str) -> None:
        for at, cell in enumerate(function.__closure__ or ()):
            for item in self._state.keep(cell).items:
                self._reach.pinned(item, f"{source}.__closure__[{at}].cell_contents")
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._reach.pinned(defaults, f"{source}.{name}")

    def _closure(self, function: FunctionType, source: str) -> Any:
        """A function that is made anew for each call, as the body of a loop often is."""
        guards, originals = self._guards, function.__closure__ or ()
        guards.require(f"{source}.__code__ is {guards.constant(function.__code__)}")
        guards.require(f"{source}.__globals__ is {guards.constant(function.__globals__)}")
        fresh = [at for at, cell in enumerate(originals) if id(cell) not in self._state.found]
        for at in fresh:
            self._state.note(originals[at], CellType(), f"{source}.__closure__[{at}]")
        cells = tuple(self._state.found[id(cell)].stand_in for cell in originals)
        replica = self._like(function, function.__code__, cells, source)
        self.closures.setdefault(id(function.__code__), [])
        for at, cell in enumerate(originals):
            path = f"{source}.__closure__[{at}]"
            if at not in fresh:
                guards.require(f"{path} is {self._state.found[id(cell)].source}")
                continue
            for item in snapshots.cell_items(cell):
                cells[at].cell_contents = self._reach.replicated(item, f"{path}.cell_contents")
            self._state.keep(cells[at])
        return replica

    def _like(self, function: FunctionType, code: CodeType, cells: Any, source: str) -> Any:
        replica = FunctionType(code, function.__globals__, function.__name__, None, cells)
        replica.__qualname__, replica.__module__ = function.__qualname__, function.__module__
        self._state.note(function, replica, source)
        for name in ("__defaults__", "__kwdefaults__"):
            setattr(
                replica, name, self._reach.replicated(getattr(function, name), f"{source}.{name}")
            )
        vars(replica).update(vars(function))
        self._reach.attributes(function, source, True, replica)
        return replica

    def _users_function(self, function: FunctionType, source: str, copies: bool) -> Any:
        """Its calls go to the interpreter, which guards all that it reads."""
        diversions = self._recording.diversions
        if copies:
            self._guards.require_type(source, function)
            code = diversions.code_of(function)
            self._guards.require(f"{source}.__code__ is {self._guards.constant(code)}")
            function = self._like(function, code, function.__closure__, source)
        else:
            self._reach.pin(function, source)
        diversions.divert(function)
        return function
