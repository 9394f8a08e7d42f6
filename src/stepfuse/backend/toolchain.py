"""Turns generated C into a shared library with the machine's C compiler."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from stepfuse.backend import cache, core

INCLUDE = core.PACKAGE / "include"
FLAGS = (
    "-std=c11",
    "-O1",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fPIC",
    "-fvisibility=hidden",
    "-w",
    "-pipe",
)
# Zig would first spend a quarter of a minute on building a C library. The process has one.
ZIG_FLAGS = ("cc", "-nostdlib", "-g0", "-fno-sanitize=undefined", "-fomit-frame-pointer")
_REMEDY = "install GCC or Clang, or stepfuse's extra [compiler], which is `pip install ziglang`"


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
        if (path := shutil.which(name, path=search_path)) and not _is_apples_stub(path):
            return (str(Path(path).absolute()), *arguments)
    if not setting and (zig := bundled()):
        return (zig, *ZIG_FLAGS)
    raise ToolchainError(f"found no C compiler ({f'CC={setting}' if setting else _REMEDY})")


def bundled() -> str | None:
    """The compiler in the ziglang package."""
    package = importlib.util.find_spec("ziglang")
    return package.origin and str(Path(package.origin).with_name("zig")) if package else None


def _is_apples_stub(path: str) -> bool:
    """Without the command line tools, what macOS has there only offers to install them."""
    if sys.platform != "darwin" or not path.startswith("/usr/bin/"):
        return False
    asked = subprocess.run(["/usr/bin/xcode-select", "-p"], capture_output=True, check=False)
    return asked.returncode != 0


def _flags() -> tuple[str, ...]:
    """Every Arm processor has the vectors that we use there."""
    if platform.machine() != "x86_64":
        return FLAGS
    return (*FLAGS, "-march=native", *["-mno-avx512f"] * core.avoids_avx512())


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
            jobs, self._objects = [["-DSF_PART=0", source, *self._linking()]], []
        try:
            self._compilers.extend(_start(job, source.parent) for job in jobs)
        except BaseException:
            self.abandon()
            raise

    def finish(self) -> Path:
        _wait_for(self._compilers)
        if self._objects:
            _wait_for([_start([*self._objects, *self._linking()], self._library.parent)])
        return self._library

    def _linking(self) -> list[str | Path]:
        return ["-shared", *["-lm"] * ("-nostdlib" not in command()), "-o", self._library]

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


def _start(arguments: Sequence[str | Path], folder: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*command(), *_flags(), f"-I{INCLUDE}", *arguments],
        env=os.environ
        | dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    )
