"""Keeps the code that XLA compiles for a GPU, and its tuning results, from one run to the next.

XLA would raise an error in the script over a damaged file. So its folder is filled from checked
entries of our cache, and new files go back there.
"""

import atexit
import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from stepfuse.backend import cache
from stepfuse.devices import calibration, xla_options
from stepfuse.diagnostics import report

_known: set[str] = set()  # The files in the folder that the cache has.


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Around a call in which XLA may compile for a GPU."""
    folder, kind = xla_options.folder(), None
    with report.catching_faults():
        kind = folder and _fill(folder)
    with xla_options.given():
        yield
    if folder and kind:
        _keep_new_files(folder, kind)


@functools.cache
def _fill(folder: Path) -> str:
    """Returns the kind of the files: code is reused only on an equal GPU, under equal options."""
    options = (os.environ.get(name, "") for name in xla_options.OPTIONS)
    kind = cache.digest(calibration.identity(), *options)
    atexit.register(_close, folder, kind, os.getpid())
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        for name, content in cache.files(kind):
            (unfinished := folder / "unfinished").write_bytes(content)
            unfinished.replace(folder / name)
            _known.add(name)
    return kind


def _keep_new_files(folder: Path, kind: str) -> None:
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in (".pb", ".textproto") and path.name not in _known:
                _known.add(path.name)
                cache.store_file(kind, path)


def _close(folder: Path, kind: str, process: int) -> None:
    if os.getpid() == process:
        _keep_new_files(folder, kind)
        shutil.rmtree(folder, ignore_errors=True)
