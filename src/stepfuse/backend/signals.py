"""Puts off the script's signal handlers from a native call until its results have been bound.

That call updates variables, and Python binds its names afterwards. Ctrl-C in between would leave a
state that no prefix of the script gives. `signal.getsignal` still returns the script's handlers.
"""

import ctypes
import threading
from types import FrameType
from typing import Any

from stepfuse.compat import patches, private
from stepfuse.compat.patches import Method


class _Deferral(threading.local):
    """Python runs handlers on the main thread, so only that thread's state counts."""

    is_on = False

    def __init__(self) -> None:
        self.waiting: dict[int, Any] = {}
        self.is_prepared = False


deferral = _Deferral()


class _Deferrable:
    """Stands in for one of the script's handlers."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if deferral.is_on:
            deferral.waiting[number] = self.handler
            return
        try:
            self.handler(number, frame)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Hide us.
            raise


def defer() -> None:
    """Makes signal handlers wait until `resume` is called."""
    if not deferral.is_prepared:
        deferral.is_prepared = True
        if threading.current_thread() is threading.main_thread():
            _intercept()
    deferral.is_on = True


def resume(frame: FrameType | None) -> None:
    """Ends the deferral, and runs the handlers that have waited."""
    deferral.is_on = False
    if waiting := deferral.waiting:
        number = min(waiting)
        try:
            waiting.pop(number)(number, frame)
        finally:
            resume(frame)


def _intercept() -> None:
    """Wraps the handlers that are set, and any later ones."""
    patches.install("signals")
    signals, saved = private.signal_module, ctypes.create_string_buffer(256)
    sigaction = ctypes.CDLL(None).sigaction
    for number in signals.valid_signals():
        if callable(handler := signals.getsignal(number)):
            # Setting a handler resets the system's action, which a C library may have replaced.
            sigaction(number, None, saved)
            signals.signal(number, handler)
            sigaction(number, saved, None)


def wrapping_handlers(stock: Method) -> Method:
    return lambda number, new: _unwrapped(stock(number, _Deferrable(new) if callable(new) else new))


def unwrapping_handlers(stock: Method) -> Method:
    return lambda number: _unwrapped(stock(number))


def _unwrapped(handler: Any) -> Any:
    return handler.handler if type(handler) is _Deferrable else handler
