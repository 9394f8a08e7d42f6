"""Gets a compilation into the runtime: from the cache, or by way of the C compiler."""

import atexit
import contextlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stepfuse.backend import cache, core, toolchain
from stepfuse.backend.toolchain import ToolchainError
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Declined, Reason

# One failure may be one program's fault. After this many it is the compiler's.
MOST_FAILURES = 3
_MOST_EARLY = 12

_failures: dict[str | None, list[str]] = {}  # By the value of CC.
# Equal programs, as of a model that is built again, share the set that the first one filled.
_shared_sets: dict[str, tuple[int, Path | None]] = {}
_early: dict[str, "_Job"] = {}  # Started before they were needed.
_askers: Counter[str] = Counter()  # How many functions have been lowered to each program.


def new_program_set() -> int:
    if target := core.function("program_set_new")():
        return target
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
    if key in _shared_sets:
        return 0
    _askers[key] += 1
    return 1 / _askers[key]


def load(compilation: core.Compilation, target: int | None) -> tuple[int, Path | None]:
    """Load into the program set `target`, or else into a set of its own. Raises Declined.

    Returns the set, and its entry if the cache has one.
    """
    failures = _failures.setdefault(os.environ.get("CC"), [])
    try:
        key = toolchain.key(compilation.source)
        if target is not None:
            return target, _fill(target, key, compilation, failures)
        if key not in _shared_sets:
            target = new_program_set()
            _shared_sets[key] = target, _fill(target, key, compilation, failures)
        return _shared_sets[key]
    except (ToolchainError, OSError) as error:
        failures.append(str(error))
        report.warn(f"{failures[0]}; TensorFlow runs the code instead")
        raise Declined(Reason.C_COMPILER, str(error)) from None


def _fill(target: int, key: str, compilation: core.Compilation, failures: list[str]) -> Path | None:
    if (entry := cache.find(key)) and not _add(target, entry):
        return entry
    if len(failures) >= MOST_FAILURES:
        raise Declined(Reason.C_COMPILER, failures[0])
    with _built(key, compilation) as scratch:
        if (entry := cache.store(key, Path(scratch))) and not _add(target, entry):
            return entry
        cache.require_executable(Path(scratch))
        if problem := _add(target, Path(scratch)):
            raise ToolchainError(f"cannot load what the C compiler built ({problem})")
    return None


class _Job:
    """The C compiler, running in a folder of its own."""

    def __init__(self, compilation: core.Compilation) -> None:
        self.process = os.getpid()
        self.folder = tempfile.mkdtemp(prefix="stepfuse-")
        try:
            (source := Path(self.folder, cache.SOURCE)).write_bytes(compilation.source)
            self.build = toolchain.Build(source, compilation.part_count)
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def close(self) -> None:
        """The child of a fork leaves its parent's jobs alone."""
        if self.process == os.getpid():
            self.build.abandon()
            shutil.rmtree(self.folder, ignore_errors=True)


def start_early(compilation: core.Compilation) -> None:
    """Runs the C compiler beside the script, for a program that is likely to be loaded soon."""
    with contextlib.suppress(ToolchainError, OSError):  # `load` will tell.
        key = toolchain.key(compilation.source)
        if key in _early or key in _shared_sets or cache.find(key):
            return
        _early[key] = _Job(compilation)
        for oldest in list(_early)[:-_MOST_EARLY]:
            _close(oldest)


def _close(key: str) -> None:
    if job := _early.pop(key, None):
        job.close()


@atexit.register
def _close_all() -> None:
    for key in list(_early):
        _close(key)


@contextlib.contextmanager
def _built(key: str, compilation: core.Compilation) -> Iterator[str]:
    """A folder that holds the library."""
    if (early := _early.pop(key, None)) and early.process == os.getpid():
        with contextlib.closing(early):
            if _succeeds(early):
                yield early.folder
                return
    with contextlib.closing(_Job(compilation)) as job:
        job.build.finish().stat()
        yield job.folder


def _succeeds(job: _Job) -> bool:
    """One that has run beside the script may have met a Ctrl-C that the script caught."""
    with contextlib.suppress(ToolchainError, OSError):
        return job.build.finish().exists()
    return False


def _add(target: int, folder: Path) -> str:
    """Returns what went wrong, if anything."""
    problem = core.function("program_set_load")(target, os.fsencode(folder / cache.LIBRARY))
    return os.fsdecode(problem or b"")
