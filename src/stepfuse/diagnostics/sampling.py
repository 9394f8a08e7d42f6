"""Looks at the threads' stacks every few milliseconds, and charges them the time that passed."""

import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from stepfuse import collector
from stepfuse.diagnostics.lines import frames_from

_REST_PER_COST = 60  # A look takes the GIL, so the script pays about twice what it costs us.
_MOST_COST_S = 0.001  # A longer look has run the garbage collector.
# A long run has samples to spare, so the rests grow with it.
_REST_PER_RUNNING, _LONG_REST_S = 0.002, 0.05
# We need the GIL to look. If we waited Python's usual 5 ms for it, we would nearly always get it
# when an op lets go of it, and never see the Python between ops.
_SWITCH_INTERVAL_S = 2e-4

Frames = list[FrameType]  # Innermost first.
# Takes the script's stack, those of the other threads, and the seconds. Says if they count as
# running time.
Charge = Callable[[Frames, list[Frames], float], bool]


class Sampler:
    """Make it on the script's thread."""

    def __init__(self, charge: Charge, least_rest_s: float) -> None:
        self.running_s = 0.0
        self._charge, self._least_rest_s = charge, least_rest_s
        self._main, self._switch_interval = threading.get_ident(), sys.getswitchinterval()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="stepfuse-sampler", daemon=True)

    def start(self) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()
        self._thread.join()
        sys.setswitchinterval(self._switch_interval)

    def _sample(self) -> None:
        before, spent, cost = time.perf_counter(), time.thread_time(), 0.0
        # The rest counts from the start of a look. If the script took the GIL during it and kept
        # it through a long call, we look again at once, while that call's line is still on top.
        while not self._ended.wait(before + self._rest_s(cost) - time.perf_counter()):
            now = time.perf_counter()
            self._look(now - before)
            # An average, so that no kind of stack changes the weight of the sample after it.
            cost += (min(time.thread_time() - spent, _MOST_COST_S) - cost) / 32
            before, spent = now, time.thread_time()

    def _rest_s(self, cost: float) -> float:
        grown = min(_REST_PER_RUNNING * self.running_s, _LONG_REST_S)
        return max(self._least_rest_s, _REST_PER_COST * cost, grown)

    def _look(self, seconds: float) -> None:
        # Before Python 3.12, making a frame object can start a collection. A finalizer then lets
        # the other thread run on and free the frame, and the interpreter crashes.
        with collector.paused():
            stacks = {thread: frames_from(it) for thread, it in sys._current_frames().items()}
        if self._charge(stacks.pop(self._main, []), [*stacks.values()], seconds):
            self.running_s += seconds
