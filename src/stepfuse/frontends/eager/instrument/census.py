"""Finds the user's code that runs eager ops, by looking at the stack of one op in several.

The ops are picked by counting, on each thread apart, so that a run repeats.
"""

import sys
import threading
from types import FrameType
from typing import Any

from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.execute import sites
from stepfuse.frontends.eager.guards import ambient
from stepfuse.frontends.eager.instrument import markers, promotion
from stepfuse.jit import policy
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file

_LOOKS_AT_EVERY_OP = 256  # The first ones, so that a short script loses no iterations.
_MOST_STRIDE = 31


class _Count(threading.local):
    left = 1
    stride = 1
    looks = 0


_count = _Count()


def counting(execute: Method) -> Method:
    markers.LiveMarker.make_site = sites.statement_site

    def counted(*arguments: Any, count: _Count = _count) -> Any:
        count.left -= 1
        if count.left <= 0 or policy.is_forced():
            _look(count)
        return execute(*arguments)

    return counted


def _look(count: _Count) -> None:
    ops, count.looks = count.stride, count.looks + 1
    # A fixed stride could fall on the same op in every iteration of a loop.
    is_thorough = policy.is_forced() or count.looks < _LOOKS_AT_EVERY_OP
    count.left = count.stride = 1 if is_thorough else count.looks**2 % _MOST_STRIDE + 1
    if not (settings.enabled and ambient.current()):
        return
    frame: FrameType | None = sys._getframe(2)
    while frame:
        if is_user_file(frame.f_code.co_filename):
            if (switches := markers.switches_at(frame)) is None:
                promotion.count_ops(frame, ops)
            for switch in switches or ():
                switch.stir()
        frame = frame.f_back
