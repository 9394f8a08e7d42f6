"""`stepfuse run`."""

import argparse
import atexit
import os
import subprocess
import sys
from pathlib import Path

import stepfuse
from stepfuse.cli import script
from stepfuse.diagnostics import explain, report
from stepfuse.diagnostics.accounts import Accounts
from stepfuse.settings import settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--always", action="store_true", help="compile at the first call, whether or not it pays"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write what ran natively, as JSON"
    )
    parser.add_argument(
        "--verify", action="store_true", help="check some native calls against TensorFlow's"
    )
    parser.add_argument(
        "--explain", action="store_true", help="print what was compiled, and what was not and why"
    )
    parser.add_argument(
        "--device", choices=("auto", "cpu", "gpu"), default="auto", help="where hot steps run"
    )
    script.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    report_path = options.report and options.report.absolute()  # The script may change folder.
    if options.device == "gpu" and not _has_gpu():
        report.warn("--device gpu: TensorFlow finds no GPU")
        return 2
    settings.always, settings.device = options.always, options.device
    settings.verify, settings.explain = options.verify, options.explain
    stepfuse.enable()
    accounts = Accounts() if options.explain or report_path else None
    if accounts:
        accounts.sampler.start()
    # The script's threads and exit handlers may go on training after its last line.
    atexit.register(_conclude, os.getpid(), report_path, accounts)
    return script.run(options)


def _conclude(process: int, report_path: Path | None, accounts: Accounts | None) -> None:
    if os.getpid() != process:
        return
    if accounts:
        times = accounts.close()
        if report_path:
            _write_report(report_path, times)
        if settings.explain:
            explain.print_explanation(times)
    if settings.verify:
        explain.print_verdicts()


def _has_gpu() -> bool:
    """Asked of another process, since the script may yet set variables that TensorFlow reads."""
    probe = "from stepfuse.backend import ops; raise SystemExit(not ops.gpu())"
    probed = subprocess.run([sys.executable, "-c", probe], capture_output=True, check=False)
    return probed.returncode == 0


def _write_report(path: Path, times: report.Times) -> None:
    try:
        report.write(path, times)
    except OSError as error:
        report.warn(f"cannot write the report: {error}")
