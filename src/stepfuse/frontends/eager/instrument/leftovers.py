"""Tells the report of the eager code that has cost a real share of the run without compiling.

This goes by the clock, which no decision depends on, and only where a report is asked for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.diagnostics.report import Location

_LEAST_SHARE = 0.05
_LEAST_S = 0.03  # A few samples.


@dataclass
class _Line:
    function: tuple[str, int]  # Its file and first line.
    stack: list[Location]  # The user's lines that last led to it.
    seconds: float = 0.0


_lines: dict[Location, _Line] = {}
_breaks: dict[Location, str] = {}


def add(stack: list[Location], function: tuple[str, int], seconds: float) -> None:
    """Eager ops have taken so long under these lines of the user's, innermost first."""
    if (line := _lines.get(stack[0])) is None:
        line = _lines[stack[0]] = _Line(function, stack)
    line.stack, line.seconds = stack, line.seconds + seconds


def note_break(location: Location, detail: str) -> None:
    _breaks[location] = detail


def note_trace(file: str | None, lines: Iterable[int | None]) -> None:
    """These lines have a trace now. What they cost until then was the price of finding them hot."""
    traced = {(file, line) for line in lines}
    for location, line in list(_lines.items()):
        if not traced.isdisjoint(line.stack):
            _lines.pop(location, None)


def report_costly(run: float) -> None:
    """Lines that are costly alone, or else the costliest line of a function that is.

    `run` is the script's time.
    """
    functions: dict[tuple[str, int], Counter[Location]] = defaultdict(Counter)
    for location, line in list(_lines.items()):
        if line.seconds >= _LEAST_S:
            functions[line.function][location] = line.seconds / run  # type: ignore[assignment]
    for shares in functions.values():
        costly = [it for it in shares.most_common() if it[1] >= _LEAST_SHARE]
        if not costly and shares.total() >= _LEAST_SHARE:
            _report(shares.most_common(1)[0][0], f"with the lines around it, {shares.total():.0%}")
        for location, share in costly:
            _report(location, f"{share:.0%}")


def cause_at(location: Location) -> str | None:
    """What has stopped a trace of this line, or of one that leads to it."""
    stack = _lines[location].stack if location in _lines else [location]
    return next((_breaks[it] for it in stack if it in _breaks), None)


def _report(location: Location, share: str) -> None:
    cost = f"{share} of the run is eager code here"
    if cause := cause_at(location):
        report.decline(Reason.PYTHON_STATEMENT, location, f"{cost}: {cause}")
    else:
        report.decline(Reason.NOT_HOT, location, cost)
