"""Tells the user's own source files from those of libraries."""

import functools
import sysconfig
from pathlib import Path

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parent)


@functools.cache
def is_user_file(name: str) -> bool:
    """Whether the file is outside Python's library, installed packages and stepfuse."""
    # Tested first and on the text, since TensorFlow's import asks about thousands of files.
    if "/site-packages/" in name or "/dist-packages/" in name or name.startswith("<frozen"):
        return False
    path = Path(name)
    return not (
        path.name.startswith("__autograph_generated")
        or any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
    )
