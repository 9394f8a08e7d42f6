"""What ran natively, what was declined and why, and our messages on stderr."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Decline:
    """Something left to TensorFlow. `reason` is a short name, such as "unsupported_op"."""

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
_warned: set[str] = set()


def decline(
    reason: str,
    op: str | None = None,
    file: str | None = None,
    line: int | None = None,
    detail: str = "",
) -> None:
    """Record, once, that something stays with TensorFlow."""
    declined[Decline(reason, op, file, line, detail)] = None


def warn(message: str) -> None:
    """Print one line on stderr, once."""
    if message not in _warned:
        _warned.add(message)
        print("stepfuse:", *message.split(), file=sys.stderr)


def write(path: Path) -> None:
    """Write the JSON of `stepfuse run --report`."""
    content = {
        "native_calls": counters.native_calls,
        "compile_s": counters.compile_s,
        "declined": [asdict(entry) for entry in list(declined)],
    }
    path.write_text(json.dumps(content, indent=2) + "\n")
