"""Starts and stops the watching of a script."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType, ModuleType

import wrapt

from stepfuse.diagnostics import report
from stepfuse.diagnostics.why.hooks import Hooks
from stepfuse.diagnostics.why.profiler import Profiler
from stepfuse.diagnostics.why.record import Record
from stepfuse.diagnostics.why.sampler import Sampler

# Not SIGINT: a script may take that for the user's wish to save a model.
_TIME_IS_UP = signal.SIGURG
_POLL_S, _REPEAT_S, _PATIENCE = 0.05, 1.0, 10


class Watch:
    def __init__(self) -> None:
        self.record = Record()
        self._hooks = Hooks(self.record)
        self._sampler = Sampler(self.record)
        self._profiler = Profiler(self.record)
        self._ended = threading.Event()

    def start(self) -> None:
        # TensorFlow's profiler logs four lines of information for each window.
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") == "0":
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"
        wrapt.register_post_import_hook(self._meet_tensorflow, "tensorflow")
        for name in ("keras", "tf_keras"):
            wrapt.register_post_import_hook(
                lambda it: self._hooks.install(f"why {it.__name__}"), name
            )
        self._sampler.start()

    def limit(self, seconds: float, abandon: Callable[[], None]) -> None:
        """End the script after it has run this long. `abandon` is called if it does not end."""
        signal.signal(_TIME_IS_UP, self._end_script)
        threading.Thread(target=self._keep_time, args=(seconds, abandon), daemon=True).start()

    def stop(self) -> None:
        self._ended.set()
        self._sampler.stop()
        self._profiler.stop()
        if call := self.record.call:  # The script is being abandoned in it.
            call.finish()

    def _meet_tensorflow(self, tensorflow: ModuleType) -> None:
        self.record.used_tensorflow = True
        try:
            self._hooks.install("why", self._profiler.give_way)
            self._profiler.start(tensorflow)
        except (ImportError, AttributeError, OSError, ValueError) as error:
            report.warn(
                f"this TensorFlow's ops cannot be watched, so the report is coarse: {error}"
            )

    def _keep_time(self, seconds: float, abandon: Callable[[], None]) -> None:
        while self._sampler.running_s < seconds:
            if self._ended.wait(_POLL_S):
                return
        # The script may swallow the exception, or be in one graph call that never returns.
        for _ in range(_PATIENCE):
            signal.pthread_kill(threading.main_thread().ident or 0, _TIME_IS_UP)
            if self._ended.wait(_REPEAT_S):
                return
        abandon()

    def _end_script(self, _signal: int, _frame: FrameType | None) -> None:
        if not self._ended.is_set():
            raise SystemExit
