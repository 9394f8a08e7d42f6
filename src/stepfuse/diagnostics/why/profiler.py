"""Runs TensorFlow's profiler in short windows, so that its cost in time and memory is bounded."""

import ctypes
import tempfile
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepfuse.compat import private
from stepfuse.diagnostics.roles import Activity
from stepfuse.diagnostics.why import window
from stepfuse.diagnostics.why.record import Call, Function, Record

_EVENTS_PER_WINDOW = 15_000
_SHORTEST_WINDOW_S, _LONGEST_EAGER_WINDOW_S, _LONGEST_WINDOW_S = 0.006, 0.1, 0.4
_POLL_S, _LEAST_REST_S, _HEAD_START_S = 0.003, 0.03, 0.3
# We rest this many times as long as the last window cost the script.
_EARLY_REST_PER_COST, _REST_PER_COST, _MOST_REST_PER_COST = 2, 16, 64
_RECORDING_S = 5e-6  # What TensorFlow spends on an event, beside our reading it.
_WORKING = (Activity.GRAPH, Activity.DISPATCH, Activity.INPUT)
_EVERY_KERNEL = 3


@dataclass
class _Pace:
    """A window grows until, at the highest rate of events so far, it would hold enough."""

    window_s: float = _SHORTEST_WINDOW_S
    highest_rate: float = 1.0

    def update(self, rate: float) -> None:
        self.highest_rate = max(self.highest_rate, rate)
        enough_s = _EVENTS_PER_WINDOW / self.highest_rate
        self.window_s = min(3 * self.window_s, enough_s, _LONGEST_WINDOW_S)


class _TheirSession:
    """One of the script's, in a form whose end we can see."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)


class Profiler:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._work, name="stepfuse-profiler", daemon=True)
        self._paces = defaultdict[Function | None, _Pace](_Pace)  # None stands for eager code.
        self._theirs = weakref.WeakSet[_TheirSession]()  # TensorFlow drops one as it stops it.
        self._profiling = threading.Lock()

    def start(self, tensorflow: Any) -> None:
        self._new_session = private.pywrap_profiler.ProfilerSession.__wrapped__
        self._parse = private.xplane.XSpace.FromString
        # The default level leaves out cheap kernels, the very ones that we count, and TensorFlow
        # 2.21 ignores the option for it. So we set the level ourselves.
        folder = Path(tensorflow.sysconfig.get_lib())
        library = ctypes.CDLL(str(min(folder.glob("libtensorflow_framework*"))))
        self._level = ctypes.c_int.in_dll(library, private.TRACE_LEVEL_SYMBOL)
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def give_way(self, wrapped: Callable[..., Any], _module: Any, args: Any, kwargs: Any) -> Any:
        """A process has one profiler, and the script's own use of it comes first."""
        session = _TheirSession(wrapped(*args, **kwargs))
        self._theirs.add(session)
        with self._profiling:  # Our window ends first.
            return session

    def _work(self) -> None:
        due = spent = 0.0
        while not self._ended.wait(_LEAST_REST_S):
            is_due = time.perf_counter() > due or self._has_new_work()
            if is_due and self._record.activity in _WORKING:
                with self._profiling:
                    cost, event_count = (0.0, 0) if self._theirs else self._take_window()
                spent += cost if event_count else 0.0
                due = time.perf_counter() + cost * _rest_per_cost(spent)

    def _has_new_work(self) -> bool:
        """Whether a function is past its first call, and no window has profiled a later one."""
        call = self._record.call
        if not call or call.is_first or not call.function.profile.is_of_first_call:
            return False
        return call.function.total_s - call.function.first_call_s > _LEAST_REST_S

    def _take_window(self) -> tuple[float, int]:
        """Profile for a moment and record what happened. Returns its cost and size."""
        record = self._record
        with tempfile.TemporaryDirectory(prefix="stepfuse-") as folder:
            session = self._new_session()
            session.start(folder, {})
            self._level.value = _EVERY_KERNEL
            start = time.time_ns()
            calls = record.window_calls = [call] if (call := record.call) else []
            self._wait(calls)
            record.window_calls = None
            end, cost = time.time_ns(), -time.thread_time()
            session.export_to_tb()
            space = self._parse(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
        event_count = window.absorb(record, space, calls, start, end)
        cost += time.thread_time()
        record.reading_s += cost
        self._resize(calls, (end - start) / 1e9, event_count)
        return cost + event_count * _RECORDING_S, event_count

    def _wait(self, calls: list[Call]) -> None:
        """Wait as long as suits the busiest function that runs meanwhile."""
        start, length, checked = time.perf_counter(), _LONGEST_WINDOW_S, 0
        while not (self._ended.wait(_POLL_S) or self._theirs):
            new, checked = calls[checked:], len(calls)
            length = min([length, *(self._paces[call.function].window_s for call in new)])
            eager_length = min(self._paces[None].window_s, _LONGEST_EAGER_WINDOW_S)
            if time.perf_counter() - start >= (length if calls else eager_length):
                return

    def _resize(self, calls: list[Call], seconds: float, event_count: int) -> None:
        functions: set[Function | None] = {call.function for call in calls}
        for function in functions or {None}:
            # While TensorFlow optimizes a graph all is quiet, which says nothing of what follows.
            if not (function and function.is_being_optimized):
                self._paces[function].update(event_count / seconds)


def _rest_per_cost(spent_s: float) -> float:
    """A short script needs a few windows too, and in a long one each adds less than the last."""
    if spent_s <= _HEAD_START_S:
        return _EARLY_REST_PER_COST
    return min(_REST_PER_COST * spent_s / _HEAD_START_S, _MOST_REST_PER_COST)
