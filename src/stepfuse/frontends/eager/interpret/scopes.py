"""Name lookup for the interpreter."""

import builtins
from collections.abc import Callable, Collection
from typing import Any

from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.interpret.recording import Recording

DELETED = object()


class Scope:
    """The names of one function call or comprehension. `outer` finds all other names."""

    def __init__(self, local: Collection[str], outer: Callable[[str], Any]) -> None:
        self.bound: dict[str, Any] = {}
        self._local, self._outer = local, outer

    def get(self, name: str) -> Any:
        if name not in self._local:
            return self._outer(name)
        if self.bound.get(name, DELETED) is DELETED:
            raise GraphBreak(f"`{name}` is unbound")
        return self.bound[name]

    def earlier(self, _name: str, default: Any) -> Any:
        """What a name that is not in `bound` held before the trace."""
        return default

    def set(self, name: str, value: Any) -> None:
        if name not in self._local:
            raise GraphBreak(f"`{name}` belongs to another scope")
        self.bound[name] = value


class FrameScope(Scope):
    """The frame in which the trace starts. What it binds there is written back after the trace."""

    def __init__(
        self, recording: Recording, globals_: dict[str, Any], locals_: Any, local: Collection[str]
    ) -> None:
        self.bound = {}
        self.globals, self._locals, self._local = globals_, locals_, local
        self._recording = recording

    def namespace(self, name: str) -> str:
        return "L" if name in self._local else "G"

    def get(self, name: str) -> Any:
        if name not in self._local:
            return self.get_global(name)
        if name in self.bound:
            return super().get(name)
        return self._recording.load(self._locals[name], f"L[{name!r}]")

    def earlier(self, name: str, default: Any) -> Any:
        is_bound = name in (self._locals if name in self._local else self.globals)
        return self.get(name) if is_bound else default

    def get_global(self, name: str) -> Any:
        if name in self.bound and name not in self._local:
            if self.bound[name] is DELETED:
                raise GraphBreak(f"`{name}` is unbound")
            return self.bound[name]
        return load_global(self._recording, self.globals, "G", name)

    def set(self, name: str, value: Any) -> None:
        if value is DELETED:
            # Only a name that the trace has bound itself, which then need never be written.
            if name in (self._locals if name in self._local else self.globals):
                raise GraphBreak(f"`{name}` is deleted")
            self._recording.guards.require(f"{name!r} not in {self.namespace(name)}")
        self.bound[name] = value


def load_global(recording: Recording, namespace: dict[str, Any], source: str, name: str) -> Any:
    if name in namespace:
        return recording.load(namespace[name], f"{source}[{name!r}]")
    guards = recording.guards
    guards.require(f"{name!r} not in {source}")
    return recording.load(vars(builtins)[name], f"{guards.constant(vars(builtins))}[{name!r}]")
