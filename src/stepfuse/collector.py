"""Python's garbage collector."""

import atexit
import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator

from stepfuse.user_code import is_user_file

_MOST_PARTIAL_PASSES = 200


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
    gc.callbacks.append(thaw := _Thaw(gc.get_freeze_count()))
    atexit.register(thaw.now)


class _Thaw:
    """Brings those objects back for good, so that any garbage among them is freed too.

    That is when the script itself asks for a collection, or after many of a library's or Python's.
    """

    def __init__(self, count: int) -> None:
        self._count, self._passes = count, 0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" and info["generation"] == 2 and self._count:
            self._passes += 1
            is_automatic = gc.isenabled() and gc.get_count()[0] > gc.get_threshold()[0]
            caller = sys._getframe().f_back
            is_routine = is_automatic or (caller and not is_user_file(caller.f_code.co_filename))
            if not is_routine or self._passes > _MOST_PARTIAL_PASSES:
                self.now()

    def now(self) -> None:
        if self._count and gc.get_freeze_count() <= self._count:  # Or the script has frozen more.
            gc.unfreeze()
        self._count = 0
