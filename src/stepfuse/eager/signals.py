"""Puts off the script's signal handlers from a native call until its results have been bound.

That call updates variables, and Python binds its names afterwards. Ctrl-C in between would leave a
state that no prefix of the script gives. `signal.getsignal` still returns the script's handlers.
"""

import _signal
import ctypes
import threading
from types import FrameType
from typing import Any

_set_handler, _get_handler = _signal.signal, _signal.getsignal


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
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Not ours.
            raise


def defer() -> None:
    """Until `resume`."""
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
    _signal.signal, _signal.getsignal = _set_wrapped, _get_unwrapped
    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(256)
    for number in _signal.valid_signals():
        if callable(handler := _get_unwrapped(number)):
            # Setting a handler resets the system's action, which a C library may have replaced.
            sigaction(number, None, saved)
            _set_wrapped(number, handler)
            sigaction(number, saved, None)


def _set_wrapped(number: int, handler: Any) -> Any:
    return _unwrapped(_set_handler(number, _Deferrable(handler) if callable(handler) else handler))


def _get_unwrapped(number: int) -> Any:
    return _unwrapped(_get_handler(number))


def _unwrapped(handler: Any) -> Any:
    return handler.handler if type(handler) is _Deferrable else handler
