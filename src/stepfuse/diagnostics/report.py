"""What ran natively, what was declined and why, and our messages on stderr."""

import contextlib
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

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


@dataclass(slots=True)
class Counters:
    compile_s: float = 0.0
    read_native_calls: Callable[[], int] = int  # The op counts them, once it is loaded.

    @property
    def native_calls(self) -> int:
        return self.read_native_calls()


counters = Counters()
declined: dict[Decline, None] = {}  # A set that keeps its order.
last_words: list[Callable[[], None]] = []  # They decline what only the whole run can show.
_warned: set[str] = set()


def decline(
    reason: Reason, location: Location = (None, None), detail: str = "", op: str | None = None
) -> None:
    """Record, once, that something stays with TensorFlow."""
    declined[Decline(reason.name.lower(), op, *location, detail)] = None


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
        yield
    finally:
        counters.compile_s += time.perf_counter() - began


def warn(message: str) -> None:
    """Print one line on stderr, once."""
    if message not in _warned:
        _warned.add(message)
        print("stepfuse:", *message.split(), file=sys.stderr)


def finish() -> None:
    """Call this when the script has ended."""
    while last_words:
        last_words.pop()()


def write(path: Path) -> None:
    """Write the JSON of `stepfuse run --report`."""
    content = {
        "native_calls": counters.native_calls,
        "compile_s": counters.compile_s,
        "declined": [asdict(entry) for entry in list(declined)],
    }
    path.write_text(json.dumps(content, indent=2) + "\n")
