"""Finds the code that runs eager ops, by looking at the stack of one op in several.

The ops are picked by counting, on each thread apart, so that a run repeats.
"""

import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepfuse.compat.patches import Method
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.execute import sites
from stepfuse.frontends.eager.guards import ambient
from stepfuse.frontends.eager.instrument import markers, promotion
from stepfuse.frontends.eager.packages import ledger, lines
from stepfuse.jit import policy
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file

_LOOKS_AT_EVERY_OP = 256  # The first ones, so that a short script loses no iterations.
_MOST_STRIDE = 61
# Code that has been seen so often and is still eager will stay so, and is looked at less.
_LOOKS_AT_A_PLACE, _LONGER_STRIDE, _MOST_PLACES = 100, 8, 1 << 12
_USER = "the user"


class _Count(threading.local):
    left = 1
    stride = 1
    looks = 0
    total = 0  # Of the ops before this stride.

    def __init__(self) -> None:
        self.places: Counter[Any] = Counter()  # How often each stack has been seen.


_count = _Count()
_owners: dict[str, str] = {}  # By file: its package, the user, or "" if it is trusted.


def counting(execute: Method) -> Method:
    markers.LiveMarker.make_site = sites.statement_site

    def counted(*arguments: Any, count: _Count = _count) -> Any:
        count.left -= 1
        if count.left <= 0 or policy.is_forced():
            look(count)
        return execute(*arguments)

    return counted


def op_count() -> int:
    """How many eager ops this thread has run."""
    return _count.total + _count.stride - _count.left


def run_once(function: Callable[..., Any], values: tuple[Any, ...]) -> Any:
    """Runs the body or the condition of a `tf.while_loop`, which is then known to be in a loop."""
    return function(*values)


def counting_traces(trace: Method) -> Method:
    def counted(*args: Any, **kwargs: Any) -> Any:
        try:
            concrete = trace(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Hide us.
            raise
        if settings.looks_on and ambient.current():
            _count.total += (ops := concrete.graph.version * policy.OPS_PER_TRACED_OP)
            for frame, _ in traceback.walk_stack(sys._getframe()):
                for switch in markers.switches_at(frame) or ():
                    switch.count_ops(ops)
        return concrete

    return counted


def look(count: _Count) -> None:
    ops, count.looks = count.stride - count.left, count.looks + 1
    count.total += ops
    ledger.credit(ops * policy.WASTED_SHARE)
    # A fixed stride could fall on the same op in every iteration of a loop.
    is_thorough = policy.is_forced() or count.looks < _LOOKS_AT_EVERY_OP
    count.left = count.stride = 1 if is_thorough else count.looks**2 % _MOST_STRIDE + 1
    if not (settings.looks_on and ambient.current()):
        return
    users, packages = _frames(sys._getframe(2))
    place = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in (*users, *packages))
    if len(count.places) >= _MOST_PLACES:
        count.places.clear()
    count.places[place] += 1
    if count.places[place] > _LOOKS_AT_A_PLACE and not is_thorough:
        count.left = count.stride = count.stride * _LONGER_STRIDE - count.looks % _LONGER_STRIDE
    for frame in users:
        if not _stir(frame, ops):
            promotion.count_ops(frame, ops)
    _count_in_packages([frame for frame in packages if not _stir(frame, ops)], ops)


def _frames(frame: FrameType | None) -> tuple[list[FrameType], list[FrameType]]:
    """Those of the user's code, and those of packages that run ops, innermost first.

    A package that only calls the user's code, as a test runner does, runs none.
    """
    users, packages = list[FrameType](), list[FrameType]()
    while frame:
        if (owner := _owners.get(file := frame.f_code.co_filename)) is None:
            owner = _owners[file] = _owner_of(frame)
        if owner is _USER:
            users.append(frame)
        elif owner and (not users or owner in origin.running_ops):
            origin.running_ops.add(owner)
            packages.append(frame)
        frame = frame.f_back
    return users, packages


def _owner_of(frame: FrameType) -> str:
    if is_user_file(frame.f_code.co_filename):
        return _USER
    is_package = origin.is_package(frame.f_globals)
    return origin.package_of(frame.f_globals["__name__"]) if is_package else ""


def _stir(frame: FrameType, ops: int) -> bool:
    """False if the frame's code is not instrumented."""
    switches = markers.switches_at(frame)
    at_line = [it for it in switches or () if isinstance(it, markers.Marker)]
    if at_line and all(marker.is_retired for marker in at_line):
        return True  # Its gates may close again.
    for switch in switches or ():
        switch.stir()
        switch.count_ops(ops)
    return switches is not None


def _count_in_packages(frames: list[FrameType], ops: int) -> None:
    """A package's loop is instrumented for its later runs, and what it calls for this one.

    The outer loops go first. Once one of them has a trace, the inner ones see no more ops.
    """
    patience = policy.OPS_TO_INSTRUMENT_A_PACKAGE
    for frame in reversed(frames):
        is_looping, is_called = _is_in_loop(frame), _is_in_loop(frame.f_back)
        if is_looping or is_called:
            promotion.count_ops(frame, ops, patience)
        patience *= 1 + is_called


def _is_in_loop(frame: FrameType | None) -> bool:
    if frame is not None and frame.f_code is run_once.__code__:
        return True
    if frame is None or _owners.get(frame.f_code.co_filename) not in origin.running_ops:
        return False
    return any(frame.f_lasti in loop for loop in lines.loops_of(frame.f_code))
