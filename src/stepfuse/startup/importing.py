"""Chooses the loaders of the user's modules and of TensorFlow."""

import functools
import gc
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from stepfuse import collector
from stepfuse.compat import patches, private
from stepfuse.frontends.eager.instrument.loading import InstrumentingLoader
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file

_FROZEN_AT_START = 1000  # Python 3.12 begins with a few. More are the script's own.


class _PausingLoader(SourceFileLoader):
    """TensorFlow makes some 400,000 objects that last, which the collector would visit often."""

    def exec_module(self, module: ModuleType) -> None:
        # What another thread makes meanwhile is the script's, and may not last.
        is_alone = all(it.name.startswith("stepfuse") for it in threading.enumerate()[1:])
        is_usual = is_alone and gc.isenabled() and gc.get_freeze_count() < _FROZEN_AT_START
        with collector.setting_aside_new_objects() if is_usual else collector.paused():
            super().exec_module(module)


class _Finder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        if not (settings.looks_on and spec and type(spec.loader) is SourceFileLoader):
            return spec
        if is_user_file(spec.loader.path):
            spec.loader = InstrumentingLoader(fullname, spec.loader.path)
        elif settings.enabled and fullname in private.LIBRARIES and "tensorflow" not in sys.modules:
            spec.loader = _PausingLoader(fullname, spec.loader.path)
        return spec

    @staticmethod
    def find_distributions(*_: Any, **__: Any) -> Any:
        return ()  # PathFinder, which stays in place, lists them.


@functools.cache
def install() -> None:
    patches.install("collector")
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
