"""Python's garbage collector."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator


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
    """For the import of a library, whose objects last. No later collection has to visit them.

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
