"""Python's garbage collector."""

import atexit
import contextlib
import gc
import inspect
import traceback
from collections.abc import Iterator
from types import FrameType

from stepfuse.user_code import is_user_file

_LASTING_MODULES = ("__future__", "logging", "pathlib", "typing")


@contextlib.contextmanager
def paused() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def exempt_imports() -> None:
    """Leave all that exists out of later collections, if the script has only imported so far.

    Going over TensorFlow's objects takes 0.3 s, in each `gc.collect` and `clear_session`. Data of
    the script's must not be among them, since a cycle of those would never be freed.
    """
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    own = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
    if own and all(map(_holds_no_data, own)) and not gc.get_freeze_count():
        gc.freeze()
        atexit.register(gc.unfreeze)  # Or else the script's globals would not be finalized.


def _holds_no_data(frame: FrameType) -> bool:
    values = (value for name, value in frame.f_globals.items() if not name.startswith("__"))
    return frame.f_code.co_name == "<module>" and all(map(_lasts, values))


def _lasts(value: object) -> bool:
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    return is_code or not gc.is_tracked(value) or type(value).__module__ in _LASTING_MODULES
