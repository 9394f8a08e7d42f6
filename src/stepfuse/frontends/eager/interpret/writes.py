"""Writes to the user's objects that a trace puts off until its native call has returned.

That keeps a tape's block or a layer's call in one piece. Elsewhere a write just ends the trace.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import Outside
from stepfuse.frontends.eager.guards.writer import Guards


@dataclass
class _Write:
    function: Callable[..., None]  # Of the owner, then the arguments.
    owner: Any
    source: str
    arguments: tuple[Any, ...]


class Writes:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._writes: list[_Write] = []

    def __bool__(self) -> bool:
        return bool(self._writes)

    def add(self, function: Callable[..., None], owner: Any, source: str, *arguments: Any) -> None:
        self._writes.append(_Write(function, owner, source, arguments))

    def attributes(self) -> Iterator[tuple[Any, str]]:
        return ((one.owner, one.arguments[0]) for one in self._writes if one.function is setattr)

    def containers(self) -> Iterator[Any]:
        return (write.owner for write in self._writes if write.function is not setattr)

    def assigned(self, owner: Any, source: str, name: str) -> list[Any]:
        """The value that the trace has given this attribute, if it has."""
        writes = [one for one in self._writes if one.function is setattr]
        named = [write for write in writes if write.arguments[0] == name]
        return [write.arguments[1] for write in self._to(owner, source, named)][-1:]

    def require_unwritten(self, container: Outside) -> None:
        writes = [write for write in self._writes if write.function is not setattr]
        if self._to(container.actual, container.source, writes):
            raise GraphBreak("a container from outside is changed and then read")

    def _to(self, owner: Any, source: str, writes: Iterable[_Write]) -> list[_Write]:
        """Those of these writes that go to this object. Every call must find the same ones."""
        found = []
        for write in writes:
            is_same = write.owner is owner
            self._guards.require(f"({source} is {write.source}) is {is_same}")
            found += [write] * is_same
        return found

    def lines(self, spell: Callable[[Any], str]) -> list[str]:
        return [
            f"{self._guards.constant(write.function)}({write.source}, *{spell(write.arguments)})"
            for write in self._writes
        ]
