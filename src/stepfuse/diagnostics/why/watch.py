"""Starts and stops the watching of a script."""

import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType

import wrapt

from stepfuse import collector
from stepfuse.backend import toolchain
from stepfuse.compat import patches
from stepfuse.diagnostics import report
from stepfuse.diagnostics.sampling import Sampler
from stepfuse.diagnostics.why import samples
from stepfuse.diagnostics.why.hooks import Hooks
from stepfuse.diagnostics.why.profiler import Profiler
from stepfuse.diagnostics.why.record import Record
from stepfuse.settings import settings
from stepfuse.startup import hooks, importing, versions

# Not SIGINT: a script may take that for the user's wish to save a model.
_TIME_IS_UP = signal.SIGURG
_POLL_S, _REPEAT_S, _PATIENCE = 0.05, 1.0, 10
_LEAST_REST_S = 0.003
_KERAS = ("keras", "tf_keras")


class Watch:
    def __init__(self) -> None:
        self.record = Record(run_is_off="STEPFUSE=off is set" if versions.is_switched_off() else "")
        self._hooks = Hooks(self.record)
        self._sampler = Sampler(functools.partial(samples.charge, self.record), _LEAST_REST_S)
        self._profiler = Profiler(self.record)
        self._ended = threading.Event()
        self._early: list[ModuleType] = []
        self._was_enabled = settings.enabled

    def start(self) -> None:
        # TensorFlow's profiler logs four lines of information for each window.
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") == "0":
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"
        settings.enabled, settings.rehearses = False, not self.record.run_is_off
        if settings.rehearses:
            hooks.install()
            importing.install()
        wrapt.register_post_import_hook(self._meet_tensorflow, "tensorflow")
        for name in _KERAS:
            wrapt.register_post_import_hook(self._meet_keras, name)
        gc.callbacks.append(self._note_collection)
        self._sampler.start()

    def limit(self, seconds: float, abandon: Callable[[], None]) -> None:
        """End the script after it has run this long. `abandon` is called if it does not end."""
        signal.signal(_TIME_IS_UP, self._end_script)
        threading.Thread(target=self._keep_time, args=(seconds, abandon), daemon=True).start()

    def stop(self) -> None:
        self._ended.set()
        self._sampler.stop()
        gc.callbacks[:] = [it for it in gc.callbacks if it != self._note_collection]
        self._profiler.stop()
        if call := self.record.call:  # The script is being abandoned in it.
            call.finish()
        for group in ("why", *(f"why {name}" for name in _KERAS)):
            patches.uninstall(group)
        settings.enabled, settings.rehearses = self._was_enabled, False
        self.record.run_is_off = self.record.run_is_off or _why_run_is_off()

    def _note_collection(self, phase: str, info: dict[str, int]) -> None:
        """The sampler gets its turn at the latest as this is called at the end."""
        is_asked_for = phase == "start" and info["generation"] == 2 and not collector.is_due()
        self.record.is_collecting = is_asked_for

    def _meet_keras(self, keras: ModuleType) -> None:
        """Our patches have to lie over those of `run`, which wait for TensorFlow's import."""
        if not self.record.used_tensorflow:
            self._early.append(keras)
        elif not self._ended.is_set():
            self._hooks.install(f"why {keras.__name__}")

    def _meet_tensorflow(self, tensorflow: ModuleType) -> None:
        if self._ended.is_set():
            return
        self.record.used_tensorflow = True
        try:
            self._hooks.meet_tensorflow()
            self._hooks.install("why", self._profiler.give_way)
            self._profiler.start(tensorflow)
            for keras in self._early:
                self._meet_keras(keras)
        except (ImportError, AttributeError, OSError, ValueError) as error:
            report.warn(
                f"this TensorFlow's ops cannot be watched, so the report is coarse: {error}"
            )

    def _keep_time(self, seconds: float, abandon: Callable[[], None]) -> None:
        while self._sampler.running_s < seconds:
            if self._ended.wait(_POLL_S):
                return
        self.record.was_cut_short = True
        # The script may swallow the exception, or be in one graph call that never returns.
        for _ in range(_PATIENCE):
            signal.pthread_kill(threading.main_thread().ident or 0, _TIME_IS_UP)
            if self._ended.wait(_REPEAT_S):
                return
        abandon()

    def _end_script(self, _signal: int, _frame: FrameType | None) -> None:
        if not self._ended.is_set():
            raise SystemExit


def _why_run_is_off() -> str:
    if (tensorflow := sys.modules.get("tensorflow")) is None:
        return ""
    try:
        toolchain.command()
    except toolchain.ToolchainError as error:
        return str(error)
    return versions.problem(tensorflow) or ""
