"""What ran natively, what was declined and why, and our messages on stderr."""

import contextlib
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from stepfuse import collector
from stepfuse.diagnostics.lines import current_stack
from stepfuse.diagnostics.reasons import Reason

Location = tuple[str | None, int | None]  # A file and a line of the user's.


@dataclass(frozen=True)
class Decline:
    """Something left to TensorFlow. `reason` names a `Reason`, as "unsupported_op"."""

    reason: str
    op: str | None
    file: str | None
    line: int | None
    detail: str

    @property
    def sentence(self) -> str:
        more = ": ".join(filter(None, (self.op, self.detail)))
        return Reason[self.reason.upper()].value + (f" ({more})" if more else "")


class Cost(NamedTuple):
    """Time that one line has spent outside native code."""

    kind: str
    file: str
    line: int
    seconds: float
    reason: str


class Times(NamedTuple):
    seconds: dict[str, float]  # By kind.
    costs: list[Cost]  # The largest.


@dataclass(slots=True)
class Counters:
    compile_s: float = 0.0
    read_native_calls: Callable[[], int] = int  # The op counts them, once it is loaded.

    @property
    def native_calls(self) -> int:
        return self.read_native_calls()


counters = Counters()
declined: dict[Decline, Location] = {}  # Each with the line that was running.
_warned: set[str] = set()


def decline(
    reason: Reason, location: Location = (None, None), detail: str = "", op: str | None = None
) -> None:
    """Record, once, that something stays with TensorFlow."""
    here = running_line()
    declined[Decline(reason.name.lower(), op, *(location if location[0] else here), detail)] = here


def running_line() -> Location:
    """It stands for code that holds no line of the user's, such as a step of built-in layers."""
    return next(iter(current_stack()), (None, None))


def fault(error: Exception) -> None:
    """A fault of ours must not end the user's run, so it is one more reason to decline."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    is_deep = isinstance(error, RecursionError)
    reason = Reason.NESTED_TOO_DEEPLY if is_deep else Reason.INTERNAL_ERROR
    decline(reason, detail=f"{where.filename}:{where.lineno}: {type(error)} {error}")


@contextlib.contextmanager
def catching_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        fault(error)


@contextlib.contextmanager
def compile_time() -> Iterator[None]:
    began = time.perf_counter()
    try:
        with collector.paused():  # A graph's nodes are many objects that last.
            yield
    finally:
        counters.compile_s += time.perf_counter() - began


def warn(message: str) -> None:
    """Print one line on stderr, once."""
    if message not in _warned:
        _warned.add(message)
        print("stepfuse:", printable(" ".join(message.split())), file=sys.stderr)


def printable(text: str) -> str:
    """Escape codes, and the bytes of a name that is not UTF-8, are spelled out."""
    return "".join(it if it.isprintable() or it == "\t" else ascii(it)[1:-1] for it in text)


def write(path: Path, times: Times) -> None:
    """Write the JSON of `stepfuse run --report`."""
    content = {
        "native_calls": counters.native_calls,
        "compile_s": counters.compile_s,
        "declined": [asdict(entry) for entry in list(declined)],
        "seconds": times.seconds,
        "costs": [cost._asdict() for cost in times.costs],
    }
    path.write_text(json.dumps(content, indent=2) + "\n")
