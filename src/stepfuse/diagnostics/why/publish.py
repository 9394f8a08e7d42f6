"""Writes the reports."""

import sys
from pathlib import Path
from typing import Any

from rich.console import Console

from stepfuse import collector
from stepfuse.diagnostics import report
from stepfuse.diagnostics.why import page, terminal
from stepfuse.diagnostics.why.diagnosis import Diagnosis
from stepfuse.diagnostics.why.record import Record


def diagnose(command: str, record: Record) -> Diagnosis:
    with collector.paused():  # Reading a large graph would start a pass over all the objects.
        return Diagnosis.of(command, record)


def publish(diagnosis: Diagnosis, json_path: str | None, html_path: str | None) -> None:
    for path, render in ((json_path, Diagnosis.as_json), (html_path, page.render)):
        if path:
            try:
                Path(path).write_text(render(diagnosis), "utf-8")
            except OSError as error:
                report.warn(f"cannot write the report: {error}")
    stream: Any = sys.__stdout__  # The script may have replaced stdout.
    stream.reconfigure(errors="backslashreplace")
    terminal.show(diagnosis, Console(file=stream))
