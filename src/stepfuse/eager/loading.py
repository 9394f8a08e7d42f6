"""Instruments the user's own modules as they are imported, and notebook cells as they are run."""

import ast
import functools
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from stepfuse.eager import instrument
from stepfuse.settings import settings


class InstrumentingLoader(SourceFileLoader):
    """Neither reads nor writes a .pyc for a file that it instruments."""

    def get_code(self, fullname: str) -> CodeType | None:
        source = self.get_data(self.path)
        if instrument.concerns_us(source):
            return instrument.compile_source(source, self.path)
        return super().get_code(fullname)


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
