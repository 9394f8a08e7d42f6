"""Python's garbage collector."""

import atexit
import contextlib
import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

from stepfuse.user_code import is_user_file

_MOST_PARTIAL_PASSES = 200
_get_referrers = gc.get_referrers


@contextlib.contextmanager
def paused() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextlib.contextmanager
def setting_aside_new_objects() -> Iterator[None]:
    """For the import of a library, whose objects last. Most later collections need not visit them.

    `gc.freeze` takes every object, so those from before the block are then handed back.
    """
    older = gc.get_objects()
    with paused():
        yield
        gc.collect()
        gc.freeze()
        untrack, track = (
            ctypes.PYFUNCTYPE(None, ctypes.py_object)((name, ctypes.pythonapi))
            for name in ("PyObject_GC_UnTrack", "PyObject_GC_Track")
        )
        for each in filter(gc.is_tracked, older):
            held = ctypes.py_object(each)  # ctypes would ask the object itself how to pass it.
            untrack(held)
            track(held)
    _thaw.count = gc.get_freeze_count()
    gc.callbacks.append(_thaw)
    atexit.register(_thaw.now)


def is_due() -> bool:
    """As a collection starts: whether Python began it, and nobody asked for it."""
    return gc.isenabled() and gc.get_count()[0] > gc.get_threshold()[0]


def thawing_first(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For the functions of `gc` that could tell frozen objects from others."""

    def thawed(*args: Any, **kwargs: Any) -> Any:
        _thaw.now()
        return stock(*args, **kwargs)

    return thawed


def referrers_of(value: Any) -> list[Any]:
    """Leaves out what is frozen."""
    with paused():  # TensorFlow's graphs allocate as they are searched, and a pass would crash.
        return _get_referrers(value)


class _Thaw:
    """Brings those objects back for good, so that any garbage among them is freed too.

    That is when the script itself asks for a collection, or after many of a library's or Python's.
    """

    count = 0  # Of the objects that we have frozen.
    _passes = 0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" and info["generation"] == 2 and self.count:
            self._passes += 1
            caller = sys._getframe().f_back
            is_routine = is_due() or (caller and not is_user_file(caller.f_code.co_filename))
            if not is_routine or self._passes > _MOST_PARTIAL_PASSES:
                self.now()

    def now(self) -> None:
        if self.count:
            self.count = 0
            gc.unfreeze()


_thaw = _Thaw()
