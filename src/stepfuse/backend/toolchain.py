"""Turns generated C into a shared library with the machine's C compiler."""

import contextlib
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from stepfuse.backend import cache, core

INCLUDE = core.PACKAGE / "include"
FLAGS = (
    "-std=c11",
    "-O1",
    "-march=native",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fPIC",
    "-fvisibility=hidden",
    "-w",
    "-pipe",
)


class ToolchainError(Exception):
    """There is no C compiler, or it failed."""


def command() -> tuple[str, ...]:
    """The compiler's full path, then any arguments given with it in CC."""
    return _find(os.environ.get("CC", "").strip(), os.environ.get("PATH"))


@functools.cache
def _find(setting: str, search_path: str | None) -> tuple[str, ...]:
    try:
        names = [shlex.split(setting)] if setting else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        raise ToolchainError(f"cannot read CC={setting} ({error})") from None
    for name, *arguments in names:
        if path := shutil.which(name, path=search_path):
            return (str(Path(path).absolute()), *arguments)
    raise ToolchainError(f"found no C compiler ({f'CC={setting}' if setting else 'set CC'})")


def _flags() -> tuple[str, ...]:
    return (*FLAGS, "-mno-avx512f") if core.avoids_avx512() else FLAGS


def key(source: bytes) -> str:
    """A name that changes with anything that could change the library built from `source`."""
    return cache.digest(_fingerprint(command(), _flags()), source)


@functools.cache
def _fingerprint(compiler: tuple[str, ...], flags: tuple[str, ...]) -> bytes:
    # Upgrading the compiler or stepfuse replaces its file.
    files = [Path(compiler[0]).stat(), (core.PACKAGE / "libstepfuse.so").stat()]
    stamps = [(status.st_size, status.st_mtime_ns) for status in files]
    digest = hashlib.sha256(repr((compiler, flags, stamps)).encode())
    digest.update(bytes(core.processor().identity))
    for header in sorted([*INCLUDE.glob("runtime/*.h"), *INCLUDE.glob("cpu/kernels/*.h")]):
        digest.update(header.read_bytes())
    return digest.digest()


class Build:
    """Starts to compile the parts side by side. `finish` links a library next to `source`."""

    def __init__(self, source: Path, part_count: int) -> None:
        self._library = source.with_suffix(".so")
        self._objects = [source.with_suffix(f".{part}.o") for part in range(part_count)]
        self._compilers: list[subprocess.Popen[str]] = []
        jobs: list[Sequence[str | Path]] = [
            (f"-DSF_PART={part}", "-c", source, "-o", path)
            for part, path in enumerate(self._objects)
        ]
        if part_count == 1:
            jobs, self._objects = (
                [["-DSF_PART=0", source, "-shared", "-lm", "-o", self._library]],
                [],
            )
        try:
            self._compilers.extend(map(_start, jobs))
        except BaseException:
            self.abandon()
            raise

    def finish(self) -> Path:
        _wait_for(self._compilers)
        if self._objects:
            _wait_for([_start([*self._objects, "-shared", "-lm", "-o", self._library])])
        return self._library

    def abandon(self) -> None:
        for compiler in self._compilers:
            with compiler:
                compiler.terminate()


def _wait_for(compilers: Sequence[subprocess.Popen[str]]) -> None:
    """Without a pool of threads, which takes no work once the main thread has ended."""
    with contextlib.ExitStack() as waiting:
        for compiler in [*map(waiting.enter_context, compilers)]:
            lines = compiler.communicate()[1].splitlines()
            if code := compiler.returncode:
                cause = next((line for line in lines if "error" in line), "".join(lines[-1:]))
                raise ToolchainError(f"the C compiler {command()[0]} failed ({cause or code})")


def _start(arguments: Sequence[str | Path]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*command(), *_flags(), f"-I{INCLUDE}", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    )
