"""Compiled programs on disk: ours, and the files that XLA makes.

An entry is a folder named by its key. It is filled under another name and then renamed, so other
processes see all of it or none, and need no lock.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from stepfuse.diagnostics import report

SIZE_LIMIT = 256 << 20
LIBRARY, SOURCE, _CHECKSUM = "program.so", "program.c", "checksum"
_UNFINISHED, _NOTE = "unfinished-", "note-"
_ABANDONED_AFTER_S = 3600
_STORES_PER_EVICTION = 16  # On average. Measuring a full cache takes a tenth of a second.
_NOEXEC = getattr(os, "ST_NOEXEC", 0)  # Only Linux tells.
_OURS = re.compile(rf"[0-9a-f]{{40}}|{_UNFINISHED}\w{{8}}")


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def folder() -> Path:
    chosen = os.environ.get("STEPFUSE_CACHE")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("stepfuse")


def _check_private(path: Path) -> None:
    """Loading a library runs it, so nobody else may be able to put one here."""
    status = path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it")


def prepare() -> Path:
    """Create the folder if need be. Raises OSError if it cannot be used."""
    root = folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    _check_private(root)
    require_executable(root)
    return root


def require_executable(path: Path) -> None:
    if os.statvfs(path).f_flag & _NOEXEC:
        raise PermissionError(f"{path} is on a noexec mount, from which no program can be loaded")


def scratch_path() -> Path:
    """A name for a folder of this process's own. If that is left behind, eviction removes it."""
    return prepare() / f"{_UNFINISHED}{secrets.token_hex(4)}"


def digest(*parts: str | bytes) -> str:
    """A key."""
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:40]


def _checksum(entry: Path, checked: str) -> bytes:
    return hashlib.sha256(entry.name.encode() + (entry / checked).read_bytes()).digest()


def find(key: str, checked: str = LIBRARY) -> Path | None:
    """The entry's folder, if it is there and sound. A damaged one is removed."""
    entry = folder() / key
    try:
        _check_private(entry.parent)
        entry.lstat()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        _check_private(entry)
        if _checksum(entry, checked) == (entry / _CHECKSUM).read_bytes():
            with contextlib.suppress(OSError):  # A cache that is read-only still serves.
                os.utime(entry)
            return entry
    if os.path.lexists(entry):  # Otherwise another process has just evicted it.
        report.warn(f"the cache in {entry.parent} has damaged entries; compiling them again")
        _remove(entry)
    return None


def store(key: str, built: Path) -> Path | None:
    """Copy in the library and source that lie in `built`. Returns the entry, if that worked."""
    return _store(key, {name: built / name for name in (LIBRARY, SOURCE)})


def store_file(kind: str, path: Path) -> None:
    """Keep a copy among the `files` of this kind, which is a key."""
    _store(digest(kind, path.name), {f"{kind}-{path.name}": path}, evicts=True)


def find_file(kind: str, name: str) -> Path | None:
    """One that `store_file` has kept, if it is sound."""
    entry = find(digest(kind, name), f"{kind}-{name}")
    return entry and entry / f"{kind}-{name}"


def files(kind: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each sound one."""
    for path in folder().glob(f"*/{kind}-*"):
        name = path.name.partition("-")[2]
        if path.parent.name == digest(kind, name) and find(path.parent.name, path.name):
            yield name, path.read_bytes()


def _store(key: str, sources: dict[str, Path], evicts: bool = False) -> Path | None:
    """The checksum is that of the first file."""
    checked = next(iter(sources))
    try:
        root = prepare()
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=root) as scratch:
            filled = Path(scratch, key)
            filled.mkdir(mode=0o700)
            for name, source in sources.items():
                _write(filled / name, source.read_bytes())
            _write(filled / _CHECKSUM, _checksum(filled, checked))
            with contextlib.suppress(OSError):  # Another process was first.
                filled.rename(root / key)
        if evicts or int(key, 16) % _STORES_PER_EVICTION == 0:
            _evict(keep=root / key)
    except OSError as error:
        report.warn(f"not using the cache in {folder()}: {error.strerror or error}")
        return None
    return find(key, checked)


def remember(key: str, text: str) -> None:
    """Keep a short text until the cache is cleared, if the cache can be written."""
    with (
        contextlib.suppress(OSError),
        tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=prepare()) as scratch,
    ):
        _write(note := Path(scratch, key), text.encode())
        note.replace(folder() / f"{_NOTE}{key}")


def recall(key: str) -> str | None:
    with contextlib.suppress(OSError):
        _check_private(folder())
        return (folder() / f"{_NOTE}{key}").read_text("utf-8")
    return None


def _write(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)


def entries() -> list[Entry]:
    """Least recently used first. Files that we did not make are not counted."""
    found = []
    for path in folder().glob("*"):
        if _OURS.fullmatch(path.name):
            with contextlib.suppress(OSError):
                size = sum(file.stat().st_size for file in path.glob("*"))
                found.append(Entry(path.stat().st_mtime, size, path))
    return sorted(found)


def clear() -> None:
    notes = folder().glob(_NOTE + "[0-9a-f]" * 40)
    for path in [*(entry.path for entry in entries()), *notes]:
        _remove(path)


def _evict(keep: Path) -> None:
    present = entries()
    finished = (entry for entry in present if not entry.path.name.startswith(_UNFINISHED))
    excess = sum(entry.size for entry in finished) - SIZE_LIMIT
    for last_used, size, path in present:
        if path.name.startswith(_UNFINISHED):
            if time.time() - last_used > _ABANDONED_AFTER_S:
                _remove(path)
        elif excess > 0 and path != keep:
            _remove(path)
            excess -= size


def _remove(path: Path) -> None:
    """Move it aside first, so that nobody sees half an entry."""
    with (
        contextlib.suppress(OSError),
        tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=path.parent) as scratch,
    ):
        shutil.move(path, scratch)


def add_texts(entry: Path, texts: dict[str, bytes | None]) -> dict[str, Path]:
    """Puts files for people to read beside an entry's C. Returns the path of each, by its kind."""
    paths = {}
    for kind, text in texts.items():
        with contextlib.suppress(OSError):  # A cache may be read-only.
            _write(path := entry / f"program.{kind.lower()}", text or b"")
            paths[kind] = path
    return paths | {"C": entry / SOURCE}
