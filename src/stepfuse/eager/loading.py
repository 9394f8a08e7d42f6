"""Instruments the user's own modules as they are imported, and notebook cells as they are run."""

import ast
import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from stepfuse.eager import instrument
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file


class _Loader(SourceFileLoader):
    """Neither reads nor writes a .pyc for a file that it instruments."""

    def get_code(self, fullname: str) -> CodeType | None:
        source = self.get_data(self.path)
        if instrument.concerns_us(source):
            return instrument.compile_source(source, self.path)
        return super().get_code(fullname)


class _Finder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        if (
            settings.enabled
            and spec
            and type(spec.loader) is SourceFileLoader
            and is_user_file(spec.loader.path)
        ):
            spec.loader = _Loader(fullname, spec.loader.path)
        return spec

    @staticmethod
    def find_distributions(*_: Any, **__: Any) -> Any:
        return ()  # PathFinder, which stays in place, lists them.


@functools.cache
def instrument_imports() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


def instrument_cells(shell: Any) -> None:
    """IPython's AST transformers cannot place markers, so stand in for its compiler."""
    stock: Any = type(shell.compile)
    if hasattr(stock, "places_markers"):
        return

    class Compiler(stock):
        places_markers = True

        def __call__(self, source: Any, filename: str, symbol: str, **options: Any) -> CodeType:
            build = functools.partial(super().__call__, filename=filename, symbol=symbol, **options)
            if settings.enabled and isinstance(source, ast.Module):
                return instrument.compile_tree(source, build)
            return build(source)

    shell.compile.__class__ = Compiler
