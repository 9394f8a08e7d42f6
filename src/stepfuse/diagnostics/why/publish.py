"""Writes the reports."""

import sys
from pathlib import Path

from rich.console import Console

from stepfuse import collector
from stepfuse.diagnostics import report
from stepfuse.diagnostics.why import page, terminal
from stepfuse.diagnostics.why.diagnosis import Diagnosis
from stepfuse.diagnostics.why.record import Record


def publish(command: str, record: Record, json_path: str | None, html_path: str | None) -> None:
    with collector.paused():  # Reading a large graph would start a pass over all the objects.
        diagnosis = Diagnosis.of(command, record)
    for path, render in ((json_path, Diagnosis.as_json), (html_path, page.render)):
        if path:
            try:
                Path(path).write_text(render(diagnosis), "utf-8", "replace")
            except OSError as error:
                report.warn(f"cannot write the report: {error}")
    terminal.show(diagnosis, Console(file=sys.__stdout__))  # The script may have replaced stdout.
