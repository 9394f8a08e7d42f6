"""Runs a script or module in this process as `python` would."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from stepfuse.backend import core
from stepfuse.diagnostics import report
from stepfuse.frontends.eager.instrument import loading
from stepfuse.settings import settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and its arguments")


def run(options: argparse.Namespace) -> int:
    """Run what `add_arguments` parsed and return its exit code. SystemExit passes through."""
    words = options.script[1:] if options.script[0] == "--" else options.script
    target = words[0]
    if not options.module and not os.access(target, os.R_OK):
        report.warn(f"cannot open {target}")
        return 2
    if is_notebook := not options.module and target.lower().endswith(".ipynb"):
        from stepfuse.cli import notebook  # Here, so that no script pays for the imports.

        if (cells := notebook.read(Path(target))) is None:
            return 2
    sys.argv[:] = words
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        if is_notebook:
            _set_first_path(Path(target).resolve().parent)
            return notebook.run(Path(target).absolute(), cells or [], main)
        if options.module:
            sys.argv[0], settings.main_module = "-m", target
            _set_first_path(Path.cwd())
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        elif pkgutil.get_importer(target):  # A folder or a zip file.
            _set_first_path(Path(target).absolute())
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        else:
            path = str(Path(target).absolute())
            _set_first_path(Path(target).resolve().parent)
            loader = SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(loading.compile_script(Path(path).read_bytes(), path), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        error.__traceback__ = _without_our_frames(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            # Python ends with the signal when this reaches it. It has been printed already.
            sys.excepthook = lambda *_: None
            raise
        return 1
    return 0


def _set_first_path(folder: Path) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(folder)


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(f"{core.PACKAGE}{os.sep}"):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
