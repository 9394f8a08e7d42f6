"""Pauses Python's collector while TensorFlow is first imported.

That import makes some 400,000 objects that last, and the collector would go over them many times.
"""

import functools
import gc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from stepfuse import collector
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file

_LIBRARIES = ("tensorflow", "keras", "tf_keras")  # The last two import the first.


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        was_collecting = gc.isenabled()
        with collector.paused():
            super().exec_module(module)
            if was_collecting:
                gc.collect()  # One pass, where ageing through the generations would take three.


class _Finder:
    @staticmethod
    def find_spec(
        fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _LIBRARIES or "tensorflow" in sys.modules or not settings.enabled:
            return None
        spec = PathFinder.find_spec(fullname, path, target)
        if not spec or type(spec.loader) is not SourceFileLoader or is_user_file(spec.loader.path):
            return None
        spec.loader = _Loader(fullname, spec.loader.path)
        return spec


@functools.cache
def install() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
