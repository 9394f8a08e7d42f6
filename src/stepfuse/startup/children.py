"""Turns stepfuse on in the processes that `multiprocessing` and joblib spawn.

Each new process is sent a copy of its parent's configuration. Unpickling our entry there does it.
"""

import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

from stepfuse.compat import private
from stepfuse.settings import settings


class _Inheritance:
    def __init__(self, enable: Callable[[], None]) -> None:
        self._enable = enable

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._enable, settings.enabled, settings.always, settings.device)


def install(enable: Callable[[], None]) -> None:
    private.process_config(multiprocessing.current_process())["stepfuse"] = _Inheritance(enable)


def _inherit(enable: Callable[[], None], is_enabled: bool, always: bool, device: str) -> Any:
    if is_enabled:
        settings.always, settings.device = always, device
        enable()
    if settings.enabled and "tensorflow" in sys.modules:
        from stepfuse.frontends.eager.instrument import promotion

        promotion.mark_loops(vars(sys.modules["__main__"]))  # The script was loaded before now.
    return _Inheritance(enable)
