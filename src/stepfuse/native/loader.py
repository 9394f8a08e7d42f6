"""Gets a compilation into a slot of the runtime: from the cache, or by way of the C compiler."""

import os
import tempfile
from collections import Counter
from pathlib import Path

from stepfuse import report
from stepfuse.native import cache, core, toolchain
from stepfuse.native.toolchain import ToolchainError

# One failure may be one program's fault. After this many it is the compiler's.
MOST_FAILURES = 3

_failures: dict[str | None, list[str]] = {}  # By the value of CC.
# Equal programs, as of a model that is built again, share the slot that the first one filled.
_shared_slots: dict[str, tuple[int, Path | None]] = {}
_askers: Counter[str] = Counter()  # How many functions have been lowered to each program.


def new_slot() -> int:
    if slot := core.function("program_set_new")():
        return slot
    raise MemoryError


def share_of_cost(compilation: core.Compilation) -> float:
    """Counts one more function that lowers to this. They all share one run of the C compiler.

    The cache on disk does not count. Native code rounds otherwise than TensorFlow, so a script
    gives the same bits on every run only if it goes native at the same call.
    """
    try:
        key = toolchain.key(compilation.source)
    except (ToolchainError, OSError):
        return 1
    if key in _shared_slots:
        return 0
    _askers[key] += 1
    return 1 / _askers[key]


def load(compilation: core.Compilation, slot: int | None) -> tuple[int, Path | None]:
    """Load into `slot`, or else into one of the program's own. Raises core.Declined.

    Returns the slot, and the path of the generated C if it is in the cache.
    """
    failures = _failures.setdefault(os.environ.get("CC"), [])
    try:
        key = toolchain.key(compilation.source)
        if slot is not None:
            return slot, _fill(slot, key, compilation, failures)
        if key not in _shared_slots:
            slot = new_slot()
            _shared_slots[key] = slot, _fill(slot, key, compilation, failures)
        return _shared_slots[key]
    except (ToolchainError, OSError) as error:
        failures.append(str(error))
        report.warn(f"{failures[0]}; TensorFlow runs the code instead")
        raise core.Declined("c_compiler", str(error)) from None


def _fill(slot: int, key: str, compilation: core.Compilation, failures: list[str]) -> Path | None:
    if (entry := cache.find(key)) and not _add(slot, entry):
        return entry / cache.SOURCE
    if len(failures) >= MOST_FAILURES:
        raise core.Declined("c_compiler", failures[0])
    with tempfile.TemporaryDirectory(prefix="stepfuse-") as scratch:
        source = Path(scratch, cache.SOURCE)
        source.write_bytes(compilation.source)
        toolchain.build(source, compilation.part_count).stat()
        if (entry := cache.store(key, source.parent)) and not _add(slot, entry):
            return entry / cache.SOURCE
        if problem := _add(slot, source.parent):
            raise ToolchainError(f"cannot load what the C compiler built ({problem})")
    return None


def _add(slot: int, folder: Path) -> str:
    """Returns what went wrong, if anything."""
    problem = core.function("program_set_load")(slot, os.fsencode(folder / cache.LIBRARY))
    return os.fsdecode(problem or b"")
