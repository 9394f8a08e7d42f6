"""Runs the cells of an `.ipynb` file in order, as Jupyter would."""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import nbformat
from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from stepfuse.diagnostics import report
from stepfuse.frontends.eager.instrument import loading


class _Compiler(CachingCompiler):
    cell_name = ""

    def get_code_name(self, *_: Any) -> str:
        return self.cell_name

    def format_code_name(self, _name: str) -> None:
        """A traceback gives the name as it is."""


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` asks for one."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        if sys.exc_info()[0] is not SystemExit:
            super().showtraceback(*args, **kwargs)

    def _showtraceback(self, _kind: Any, _error: Any, lines: list[str]) -> None:
        print(self.InteractiveTB.stb2text(lines), file=sys.stderr)


def read(path: Path) -> list[Any] | None:
    """Its code cells. None, after one line on stderr, if it is no notebook in Python."""
    try:
        notebook = nbformat.reads(path.read_text("utf-8-sig"), 4, capture_validation_error={})
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        if not all(isinstance(cell.source, str) for cell in cells):
            raise ValueError("a cell's source is not text")
        if "python" not in language.lower():
            raise ValueError(f"its language is {language}")
    except Exception as error:  # nbformat raises whatever the damage leads to.
        cause = str(error).partition("\n")[0] or type(error).__name__
        report.warn(f"cannot read the notebook {path}: {cause}")
        return None
    return cells


def run(path: Path, cells: list[Any], main: ModuleType) -> int:
    """Stops at the first cell that fails, unless that is tagged as one that does."""
    os.chdir(path.parent)
    warnings.filterwarnings("ignore", "To exit: use")
    options = {"colors": "nocolor", "xmode": "Plain"}
    config = Config(InteractiveShell=options, HistoryManager={"enabled": False})
    with tempfile.TemporaryDirectory(prefix="stepfuse-") as folder:
        shell = _Shell.instance(
            config=config, compiler_class=_Compiler, user_module=main, ipython_dir=folder
        )
        loading.instrument_cells(shell)
        for number, cell in enumerate(cells, 1):
            shell.compile.cell_name = f"{path} cell {number}"
            result = shell.run_cell(cell.source, store_history=True)
            if isinstance(result.error_in_exec, (SystemExit, KeyboardInterrupt)):
                raise result.error_in_exec
            if not (result.success or "raises-exception" in cell.metadata.get("tags", ())):
                return 1
    return 0
