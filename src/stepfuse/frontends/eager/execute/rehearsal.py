"""For `why`: notes which lines would now be running natively, and lets them run eagerly."""

import ast
import itertools
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

from stepfuse.diagnostics.lines import frames_from
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.execute.trace import StaysEager, Trace
from stepfuse.frontends.eager.packages import ledger
from stepfuse.jit import policy

_Place = tuple[str, int]


@dataclass(eq=False)
class Cover:
    """A trace whose guards have held."""

    site: int
    is_taped: bool
    build_s: float  # What the C compiler would take.
    visits: int = 0


class Rehearsal:
    def __init__(self) -> None:
        self.by_line: dict[_Place, Cover] = {}  # As of the last visit to each.
        self.taped: Cover | None = None  # The latest under a tape. Its backward pass is native too.
        self.covers: list[Cover] = []
        self.by_trace = weakref.WeakKeyDictionary[Any, Cover]()

    def cover_of(self, frames: Iterable[FrameType]) -> Cover | None:
        """The outermost that one of these frames is in."""
        files = {file for file, _ in [*self.by_line]}  # A frame's line takes long to work out.
        places = [*_places(frame for frame in frames if frame.f_code.co_filename in files)]
        return next(filter(None, map(self.by_line.get, reversed(places))), None)


current = Rehearsal()


def is_open_to(site: object) -> bool:
    """A site inside another's trace would not be visited. Any other's guards have to hold anew."""
    around = current.cover_of(frames_from(sys._getframe(1)))
    if around and around.site != id(site):
        return False
    for place in [place for place, cover in current.by_line.items() if cover is around]:
        del current.by_line[place]
    return True


def cover(site: object, trace: Trace, nodes: Sequence[Any], inputs: list[Any]) -> NoReturn:
    """Stands for `trace.execute`."""
    trace.use.matches += 1
    if trace.use.matches > trace.probation:
        if (made := current.by_trace.get(trace)) is None:
            build_s = 0.0 if trace.is_copy else policy.build_cost(trace.lowered(inputs)) / 1e6
            made = current.by_trace[trace] = Cover(id(site), trace.is_taped, build_s)
            current.covers.append(made)
        made.visits += 1
        if trace.is_in_debt:
            ledger.credit(trace.work)
        current.taped = made if made.is_taped else current.taped
        current.by_line.update(dict.fromkeys(_lines(nodes), made))
    raise StaysEager


def _lines(nodes: Sequence[Any]) -> list[_Place]:
    """Of these statements, or else the line that has called the library."""
    named = (frame for frame in frames_from(sys._getframe(1)) if "__name__" in frame.f_globals)
    callers = (frame for frame in named if not origin.is_trusted(frame.f_globals))
    places = [*itertools.islice(_places(callers), 1)]
    if not (places and isinstance(nodes[0], ast.stmt)):
        return places
    return [(places[0][0], line) for line in range(nodes[0].lineno, nodes[-1].end_lineno + 1)]


def _places(frames: Iterable[FrameType]) -> Iterator[_Place]:
    return ((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
