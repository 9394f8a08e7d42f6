"""What differs between Keras 3 and Keras 2, as far as the shared code can tell."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepfuse.frontends.keras.calls import PREDICT, TRAIN, KerasCall


@dataclass(frozen=True)
class Dialect:
    package: str
    callback: type
    callback_list: Any
    progress_bar: type
    bar_averages: Callable[[Any], bool]  # Whether a model's last line depends on each batch.
    savers: tuple[type, ...]  # Callbacks whose batch hooks are idle when they save by the epoch.
    holders: tuple[str, ...]  # The lists in which layers and metrics keep their parts.
    stop_flags: dict[str, str]  # For each mode that can be stopped, the model's attribute.
    flatten_logs: Callable[[Any, dict[str, Any]], Any]  # From a model and logs to a result list.
    after_predict: Callable[[Any], None] = lambda model: None

    def is_watched(self, call: KerasCall) -> bool:
        """Whether any callback may need to see each batch."""
        if type(call.callbacks) is not self.callback_list:
            return True
        bars: Any = (each for each in call.callbacks.callbacks if type(each) is self.progress_bar)
        has_bar = any(bar.verbose == 1 for bar in bars)
        if has_bar and call.mode != PREDICT and self.bar_averages(call.model):
            return True
        prefixes = [f"on_{call.mode}"] + ["on"] * (call.mode == TRAIN)
        hooks = [f"{prefix}_batch_{edge}" for prefix in prefixes for edge in ("begin", "end")]
        return not all(
            self._is_idle(callback, hook) for callback in call.callbacks.callbacks for hook in hooks
        )

    def _is_idle(self, callback: Any, hook: str) -> bool:
        kind = type(callback)
        idle = kind is self.progress_bar or (kind in self.savers and callback.save_freq == "epoch")
        method = getattr(getattr(callback, hook, None), "__func__", None)
        return method is getattr(kind if idle else self.callback, hook)

    def owns(self, function: Any) -> bool:
        """Whether this is Keras's own code, which keeps no state in Python."""
        return getattr(function, "__module__", "").startswith(f"{self.package}.")
