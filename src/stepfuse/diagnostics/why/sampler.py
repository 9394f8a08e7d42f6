"""Looks at the main thread's stack every few milliseconds, and charges it the time that passed."""

import functools
import operator
import sys
import threading
import time
from pathlib import Path
from types import FrameType

from stepfuse import collector
from stepfuse.compat import private
from stepfuse.diagnostics.why.lines import frames_from, is_user_source, user_stack
from stepfuse.diagnostics.why.record import Activity, Record, Sample

_LEAST_REST_S = 0.003
_REST_PER_COST = 60  # A look takes the GIL, so the script pays about twice what it costs us.
# A long run has samples to spare, so the rests grow with it.
_REST_PER_RUNNING, _LONG_REST_S = 0.002, 0.05
# We need the GIL to look. If we waited Python's usual 5 ms for it, we would nearly always get it
# when an op lets go of it, and never see the Python between ops.
_SWITCH_INTERVAL_S = 2e-4

_LOADING = ("load_model", "load_weights", "load_data")
_BUILDING = {*private.BUILDING, *_LOADING, "symbolic_call", "compile", "add_weight"}
_CALLING = {private.CALLING, ("concrete_function.py", "__call__"), ("session.py", "run")}
_STEPS = {"train_step", "test_step", "predict_step"}


class _Role:
    """The bits of what a frame is doing. As an `enum.Flag` they would slow each sample."""

    NONE = 0
    USER, TENSORFLOW, KERAS = 1, 2, 4
    START_UP, CONSTRUCTOR, TRACING, INPUT, DATASET = 8, 16, 32, 64, 128
    FUNCTION, LAYER, STEP = 256, 512, 1024


_OWNERS = _Role.USER | _Role.TENSORFLOW | _Role.KERAS


class Sampler:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._main = threading.get_ident()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="stepfuse-sampler", daemon=True)
        self.running_s = 0.0  # The time so far, less start-up and each function's first trace.

    def start(self) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()
        self._thread.join()

    def _sample(self) -> None:
        before, spent, cost = time.perf_counter(), time.thread_time(), 0.0
        while not self._ended.wait(self._rest_s(cost)):
            now = time.perf_counter()
            self._charge(now - before)
            # An average, so that no kind of stack changes the weight of the sample after it.
            cost += (time.thread_time() - spent - cost) / 32
            before, spent = now, time.thread_time()

    def _rest_s(self, cost: float) -> float:
        grown = min(_REST_PER_RUNNING * self.running_s, _LONG_REST_S)
        return max(_LEAST_REST_S, _REST_PER_COST * cost, grown)

    def _charge(self, seconds: float) -> None:
        record = self._record
        threads = _frames_of_threads()
        sample = _classify(record, threads.pop(self._main))
        record.activity = sample.activity
        if not _is_preparing(record):
            self.running_s += seconds
        if record.reading_profile:  # That time is ours.
            return
        record.samples[sample] += seconds
        _charge_traces(record, seconds)
        if sample.activity is Activity.DISPATCH and record.window_calls is not None:
            record.eager_seen_s += seconds
        if sample.activity in (Activity.INPUT, Activity.GRAPH):
            for frames in threads.values():
                if _runs_for_tensorflow(frames) and (stack := user_stack(frames)):
                    record.other_threads_s[stack[0]] += seconds


def _charge_traces(record: Record, seconds: float) -> None:
    if traces := record.tracing:
        traces.uncalled_s += seconds
        if traces.count > 1:
            traces.later_s += seconds
    elif (call := record.call) and call.is_first:
        function = call.function
        if function.traces and function.is_retrace:
            function.traces.later_s += seconds


def _frames_of_threads() -> dict[int, list[FrameType]]:
    # Before Python 3.12, making a frame object can start a collection. A finalizer then lets the
    # other thread run on and free the frame, and the interpreter crashes.
    with collector.paused():
        return {thread: frames_from(frame) for thread, frame in sys._current_frames().items()}


def _is_preparing(record: Record) -> bool:
    if traces := record.tracing:
        return not traces.is_repeated
    if call := record.call:
        return call.is_first and not call.function.profile.has_loop
    return record.activity in (Activity.START_UP, Activity.TRACING)


def _runs_for_tensorflow(frames: list[FrameType]) -> bool:
    """Whether this thread runs a generator or a `py_function`."""
    return any(frame.f_code.co_filename.endswith("script_ops.py") for frame in frames)


def _classify(record: Record, frames: list[FrameType]) -> Sample:
    roles = [_role(frame.f_code.co_filename, frame.f_code.co_name) for frame in frames]
    present = functools.reduce(operator.or_, roles, _Role.NONE)
    call = record.call
    activity = Activity.GRAPH if call else _activity(roles, present)
    return Sample(
        user_stack(frames),
        activity,
        call.function if call else None,
        record.in_keras,
        in_function=bool(present & _Role.FUNCTION),
        in_layer=bool(present & _Role.LAYER),
        in_step=bool(present & _Role.STEP) and not call,
    )


def _activity(roles: list[int], present: int) -> Activity:
    libraries = [role for role in roles if role & (_Role.TENSORFLOW | _Role.KERAS)]
    if present & _Role.START_UP or (libraries and libraries[-1] & _Role.CONSTRUCTOR):
        return Activity.START_UP
    for activity in (Activity.TRACING, Activity.INPUT, Activity.DATASET):
        if present & getattr(_Role, activity.name):
            return activity
    owner = next((role for role in roles if role & _OWNERS), _Role.START_UP)
    if owner & _Role.TENSORFLOW:
        return Activity.DISPATCH
    if owner & _Role.KERAS:
        return Activity.LIBRARY
    return Activity.SCRIPT if owner & _Role.USER else Activity.START_UP


@functools.lru_cache(maxsize=20_000)
def _role(file: str, name: str) -> int:
    step = _Role.STEP if name in _STEPS else _Role.NONE
    parts = Path(file).parts
    if is_user_source(file):
        return _Role.USER | step
    if name == "_find_and_load":  # An import.
        return _Role.START_UP
    if "keras" in parts or "tf_keras" in parts:
        return _Role.KERAS | step | _keras_role(parts[-1], name)
    if "tensorflow" not in parts:
        return _Role.NONE
    if name in private.TRACING:
        return _Role.TENSORFLOW | _Role.TRACING
    if name.startswith("iterator_get_next"):
        return _Role.TENSORFLOW | _Role.INPUT
    if parts[-1].endswith("dataset_ops.py") and parts[-1].startswith("gen_"):
        return _Role.TENSORFLOW | _Role.DATASET
    if (parts[-1], name) in _CALLING:
        return _Role.TENSORFLOW | _Role.FUNCTION
    return _Role.TENSORFLOW


def _keras_role(file: str, name: str) -> int:
    if name in _BUILDING:
        return _Role.START_UP
    if name == "__init__":
        return _Role.CONSTRUCTOR
    if name == "__call__" and file in ("layer.py", "base_layer.py"):
        return _Role.LAYER
    return _Role.NONE
