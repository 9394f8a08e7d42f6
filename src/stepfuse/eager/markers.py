"""The constants that instrumented code asks whether a statement has been done for it.

A statement becomes `if not MARKER > b"": statement`, and an expression becomes
`MARKER.take() if MARKER > b"" else expression`. A marker is an empty `bytes`, so code that is
marshalled or pickled, as Keras does to a Lambda's function, still runs where we are absent.
"""

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, ClassVar

from stepfuse.eager import foresight
from stepfuse.settings import settings

HOT = 50  # Tracing an op costs about as much as running it eagerly this many times.
_FORESEEN = 8  # Enough visits to go by, where loops promise HOT more.
WARM = 2  # Under --always. The first run builds layers and slots.
_MOST_DELAY = 4  # How many times longer a place may wait for a statement around it.

# For each frame in the midst of a native run: the value of its last expression, then the
# markers still to be passed, last first.
covered: dict[FrameType, list[Any]] = {}


@dataclass
class Block:
    """Consecutive statements, the last of which may be an expression."""

    function: ast.AST | None = None  # None at module level.
    in_loop: bool = False
    whole_loops: tuple[Any, ...] = ()  # Those around it with no early exit, innermost first.
    nodes: list[ast.AST] = field(default_factory=list)
    markers: list["Marker"] = field(default_factory=list)

    def fresh(self) -> "Block":
        return Block(self.function, self.in_loop, self.whole_loops)


class Marker(bytes):
    """A marker at rest: it compares as `bytes` does, with no Python call."""

    block: Block
    position: int
    visits = 0
    site: Callable[[FrameType], bool] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return bytes, ()

    def take(self) -> Any:
        return covered.pop(sys._getframe(1))[0]

    def is_inside(self, other: "Marker") -> bool:
        node = self.block.nodes[self.position]
        return any(part is node for part in ast.walk(other.block.nodes[other.position]))

    def wake(self) -> None:
        """Stay able to skip this statement for as long as the process lives."""
        if type(self) is Marker:
            self.site = _never
        self.__class__ = CoveredMarker

    def retire(self) -> None:
        """Start no more runs here."""
        self.site = _never
        if type(self) is not CoveredMarker:
            self.__class__ = Marker


class LiveMarker(Marker):
    """Counts visits, and hands them to a site once it is hot."""

    # Set once TensorFlow has been imported.
    make_site: ClassVar[Callable[[Marker, FrameType], Callable[[FrameType], bool]] | None] = None

    def __gt__(self, _: object) -> bool:
        if covered and (pending := covered.get(frame := sys._getframe(1))):
            if pending[-1] is self:
                pending.pop()
                if not pending:
                    del covered[frame]
                return True
            del covered[frame]  # A signal's exception cut that run short.
        if not (settings and settings.enabled):  # At exit, a finalizer may find globals gone.
            return False
        if self.site is None:
            self.visits += 1
            if not is_due(self.visits, sys._getframe(1), self):
                return False
            if LiveMarker.make_site is None:
                self.retire()
                return False
            self.site = LiveMarker.make_site(self, sys._getframe(1))
        return self.site(sys._getframe(1))


class CoveredMarker(LiveMarker):
    """A marker inside some run, which therefore never comes to rest."""


def is_due(visits: int, frame: FrameType | None, marker: Marker | None = None) -> bool:
    """Whether a place is hot, and no statement around it is about to be: that would cover more."""
    threshold = WARM if settings.always else HOT
    if visits < threshold:
        if visits % _FORESEEN or foresight.visits_to_come(visits, _loops(frame)) < HOT:
            return False
        threshold = visits
    while frame and visits < _MOST_DELAY * threshold:
        for other in _around(frame):
            if type(other) is LiveMarker and other is not marker and other.site is None:
                is_outer = marker is None or not other.is_inside(marker)
                if is_outer and other.visits * _MOST_DELAY > visits:
                    return False
        frame = frame.f_back
    return True


def _around(frame: FrameType) -> Iterator[Marker]:
    """The markers of the line that a frame is on."""
    line = frame.f_lineno
    for constant in frame.f_code.co_consts:
        if isinstance(constant, Marker):
            node: Any = constant.block.nodes[constant.position]
            if node.lineno <= line <= node.end_lineno:
                yield constant


def _loops(frame: FrameType | None) -> Iterator[tuple[ast.For, FrameType]]:
    while frame:
        nests = (marker.block.whole_loops for marker in _around(frame))
        for loop in max(nests, key=len, default=()):
            yield loop, frame
        frame = frame.f_back


def _never(_frame: FrameType) -> bool:
    return False
