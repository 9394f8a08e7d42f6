"""`stepfuse run`."""

import argparse
import os
from pathlib import Path

import stepfuse
from stepfuse import report
from stepfuse.cli import script
from stepfuse.settings import settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--always", action="store_true", help="compile at the first call, whether or not it pays"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write what ran natively, as JSON"
    )
    script.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    report_path = options.report and options.report.absolute()  # The script may change folder.
    process = os.getpid()
    settings.always = options.always
    stepfuse.enable()
    try:
        return script.run(options)
    finally:
        if report_path and os.getpid() == process:
            _write_report(report_path)


def _write_report(path: Path) -> None:
    try:
        report.write(path)
    except OSError as error:
        report.warn(f"cannot write the report: {error}")
