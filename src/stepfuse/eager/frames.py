"""Reads and writes the local variables of a running function."""

import ctypes
import sys
from types import CodeType, FrameType
from typing import Any

# Before 3.13, `f_locals` is a copy that lasts as long as the frame.
_IS_COPY = sys.version_info < (3, 13)
if _IS_COPY:
    _locals_to_fast = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(
        ("PyFrame_LocalsToFast", ctypes.pythonapi)
    )


def local_names(code: CodeType) -> frozenset[str]:
    return frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))


def write(frame: FrameType, view: dict[str, Any], changes: dict[str, Any]) -> None:
    """Bind names through `view`, the frame's `f_locals`, and let go of what that copy holds."""
    if not _IS_COPY:
        view.update(changes)
        return
    if changes:
        view = frame.f_locals  # Python writes back only a fresh copy.
        view.clear()
        view.update(changes)
        _locals_to_fast(frame, 0)
    view.clear()
