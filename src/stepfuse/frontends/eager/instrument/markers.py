"""The constants that instrumented code asks whether a statement has been done for it.

Consecutive statements become `if GATE > b"": marked copy` and `else: the statements as written`.
A gate is closed until eager ops are seen on its lines, so plain Python pays one comparison.

In the marked copy a statement becomes `if not MARKER > b"": statement`, with an `else` that binds
its names. An expression becomes `MARKER.take() if MARKER > b"" else expression`.

Gates and markers are empty `bytes`, so code that is marshalled or pickled, as Keras does to a
Lambda's function, still runs where we are absent. Each changes its state by changing its class,
and one that is at rest compares as `bytes` does, with no Python call.
"""

import ast
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, ClassVar

from stepfuse.backend import signals
from stepfuse.frontends.eager.instrument import foresight
from stepfuse.jit import policy
from stepfuse.settings import settings

MOST_DELAY = 4  # How many times longer a statement may wait for a statement around it.
MOST_IDLE_VISITS = 256  # With no eager op that we could compile. Then it goes back to rest.


@dataclass(slots=True)
class Progress:
    """A frame's way through the statements that a native trace has done for it."""

    pending: list["Marker"]  # The markers still to be passed, last first.
    bound: dict[str, Any]  # The local names that the trace has bound.
    value: Any  # Of the expression with which the trace ends, if it does.


class _WhileLoops(threading.local):
    depth = 0  # Of the eager `tf.while_loop`s in progress that may yet be traced.


covered: dict[FrameType, Progress] = {}
while_loops = _WhileLoops()


@dataclass
class Block:
    """Consecutive statements, the last of which may be an expression."""

    function: ast.AST | None = None  # None at module level.
    in_loop: bool = False
    whole_loops: tuple[Any, ...] = ()  # Those around it with no early exit, innermost first.
    nodes: list[ast.AST] = field(default_factory=list)
    markers: list["Marker"] = field(default_factory=list)
    last_reads: set[str] | None = None  # If the function ends after it, the names that it returns.

    def fresh(self) -> "Block":
        return Block(self.function, self.in_loop, self.whole_loops)


class Switch(bytes):
    """A gate or a marker."""

    lines: range
    gate: "Gate | None"  # The nearest one around it.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return bytes, ()

    def stir(self) -> None:
        """An eager op has been seen on its lines."""

    def count_ops(self, ops: int) -> None:
        """About so many have run there since this was last called."""


class Gate(Switch):
    """Chooses between the plain and the marked copy of some code. This base class is closed."""

    idle_visits = 0

    def stir(self) -> None:
        self.idle_visits = 0
        self.__class__ = _OpenGate

    def hold(self) -> None:
        """Stay open for good, since a trace skips statements behind it."""
        self.__class__ = _HeldGate
        if self.gate is not None:
            self.gate.hold()


class _OpenGate(Gate):
    def __gt__(self, _: object) -> bool:
        self.idle_visits += 1
        if self.idle_visits > MOST_IDLE_VISITS and type(self) is _OpenGate:
            self.__class__ = Gate  # type: ignore[assignment]
        return True


class _HeldGate(Gate):
    __gt__ = bytes.__ge__

    def stir(self) -> None:
        pass


class Marker(Switch):
    """Stands before one statement. This base class is idle: it counts nothing."""

    block: Block
    position: int
    visits = 0
    ops = 0  # Since its second visit.
    site: Callable[[FrameType], bool] | None = None

    def binds(self, name: str) -> bool:
        return name in covered[sys._getframe(1)].bound

    def bound(self, name: str) -> Any:
        return covered[sys._getframe(1)].bound[name]

    def take(self) -> Any:
        """Ends each statement or expression that a trace has done. Returns the trace's value."""
        progress = covered[frame := sys._getframe(1)]
        if not progress.pending:
            del covered[frame]
            signals.resume(frame)
        return progress.value

    def count_ops(self, ops: int) -> None:
        self.ops += ops * (self.visits > 1)

    def ops_from_here(self, length: int | None = None) -> int:
        """Of so many statements, or of the rest of the block."""
        return sum(marker.ops for marker in self.block.markers[self.position :][:length])

    @property
    def is_retired(self) -> bool:
        return self.site is _never

    def is_inside(self, other: "Marker") -> bool:
        node = self.block.nodes[self.position]
        return any(part is node for part in ast.walk(other.block.nodes[other.position]))

    def stir(self) -> None:
        if not self.visits:
            self.visits = 1  # This visit may have gone past a closed gate.
            self._stir_preparation()
        if type(self) is Marker and self.site is not _never:
            self.__class__ = LiveMarker

    def _stir_preparation(self) -> None:
        """The assignment before it may run no op, and yet make what these ops write to."""
        if self.position and type(self.block.nodes[self.position - 1]) is ast.Assign:
            before = self.block.markers[self.position - 1]
            before.stir()
            if before.gate is not None:
                before.gate.stir()

    def cover(self) -> None:
        """Stay able to skip this statement for as long as the process lives."""
        if type(self) is Marker:
            self.site = _never
        self.__class__ = CoveredMarker
        self.hold_gates()

    def hold_gates(self) -> None:
        if self.gate is not None:
            self.gate.hold()

    def rest(self) -> None:
        """Stops counting visits, until eager ops are seen here again."""
        if type(self) is not CoveredMarker:
            self.__class__ = Marker

    def retire(self) -> None:
        """Start no more traces here."""
        self.site = _never
        self.rest()


class LiveMarker(Marker):
    """Counts visits, and hands them to a site once it is hot."""

    # Sites need TensorFlow, and this module must not. The census sets it before any gate opens.
    make_site: ClassVar[Callable[[Marker, FrameType], Callable[[FrameType], bool]]]

    def __gt__(self, _: object) -> bool:
        if covered and (progress := covered.get(frame := sys._getframe(1))):
            if progress.pending and progress.pending[-1] is self:
                progress.pending.pop()
                return True
            del covered[frame]  # Another thread's asynchronous exception cut that trace short.
            signals.resume(frame)
        if not (settings and (settings.enabled or settings.rehearses)):  # At exit, globals may go.
            return False
        if self.site is None:
            self.visits += 1
            if not is_due(self.visits, self.ops_from_here(), sys._getframe(1), self):
                return False
            self.site = LiveMarker.make_site(self, sys._getframe(1))
        return self.site(sys._getframe(1))


class CoveredMarker(LiveMarker):
    """A marker inside some trace, which therefore never comes to rest."""


# By the identity of each instrumented code object: itself, and its gates and markers by line.
_instrumented: dict[int, tuple[CodeType, dict[int, list[Switch]]]] = {}


def register(code: CodeType) -> None:
    if any(isinstance(constant, Switch) for constant in code.co_consts):
        _instrumented[id(code)] = code, {}


def switches_at(frame: FrameType) -> list[Switch] | None:
    """Those of the line that a frame is on, or None if its code is not instrumented."""
    if (entry := _instrumented.get(id(frame.f_code))) is None:
        return None
    (code, by_line), line = entry, frame.f_lineno
    if line not in by_line:
        by_line[line] = [it for it in code.co_consts if isinstance(it, Switch) and line in it.lines]
    return by_line[line]


def is_due(
    visits: int, ops: int, frame: FrameType | None, marker: Marker | None = None, promised: int = 0
) -> bool:
    """Whether a statement is hot, and none around it is about to be, which would cover more.

    It is known to be visited `promised` times in all.
    """
    threshold = policy.visits_to_trace()
    if visits < threshold and policy.is_heavy(visits, ops):
        threshold = visits
    elif visits < threshold:
        if visits % policy.FORESEEN_VISITS:
            return False
        to_come = max(promised - visits, foresight.visits_to_come(visits, _loops(frame)))
        if to_come < policy.HOT_VISITS:
            return False
        threshold = visits
    if (
        while_loops.depth
        and visits < MOST_DELAY * policy.visits_to_trace()
        and not policy.is_forced()
    ):
        return False
    while frame and visits < MOST_DELAY * threshold:
        for other in _around(frame):
            if type(other) is LiveMarker and other is not marker and other.site is None:
                is_outer = marker is None or not other.is_inside(marker)
                if is_outer and other.visits * MOST_DELAY > visits:
                    return False
        frame = frame.f_back
    return True


def start_over(frame: FrameType | None) -> None:
    """The statements on the stack have met a new model, of which their visits say nothing."""
    while frame and not policy.is_forced():
        for marker in _around(frame):
            marker.visits, marker.ops = min(marker.visits, 1), 0
        frame = frame.f_back


def _around(frame: FrameType) -> Iterator[Marker]:
    return (switch for switch in switches_at(frame) or () if isinstance(switch, Marker))


def _loops(frame: FrameType | None) -> Iterator[tuple[ast.For, FrameType]]:
    while frame:
        nests = (marker.block.whole_loops for marker in _around(frame))
        for loop in max(nests, key=len, default=()):
            yield loop, frame
        frame = frame.f_back


def _never(_frame: FrameType) -> bool:
    return False
