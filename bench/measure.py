"""Runs one row: stock, stepfuse and the peers in turn, each in a process of its own."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from rows import BENCH, Row


@dataclass(frozen=True)
class Result:
    cost: float  # Microseconds a step, or seconds of work for a whole program.
    wall_s: float
    peak_mb: float
    values: list
    compile_s: float
    native_calls: int


@dataclass
class Measurement:
    """Entry i of each list is from round i. Stepfuse's first round starts from an empty cache."""

    row: Row
    stock: list[Result] = field(default_factory=list)
    ours: list[Result] = field(default_factory=list)
    peers: dict[str, list[Result] | None] = field(default_factory=dict)  # None: the peer failed.

    def speedup(self, baseline):
        return statistics.median(a.cost / b.cost for a, b in zip(baseline, self.ours, strict=True))

    def values_agree(self):
        return all(
            len(stock.values) == len(ours.values)
            and all(
                math.isclose(a, b, rel_tol=self.row.tolerance, abs_tol=1e-7)
                for a, b in zip(stock.values, ours.values, strict=True)
            )
            for stock, ours in zip(self.stock, self.ours, strict=True)
        )


def median_cost(results):
    return statistics.median(result.cost for result in results)


def measure(row, pairs, peers):
    """Raises CalledProcessError if the workload itself fails, on stock or under stepfuse."""
    commands = {name: command for name, command in row.peers().items() if name in peers}
    measurement = Measurement(row, peers={name: [] for name in commands})
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(pairs):
            measurement.stock.append(run_once(row.command(), Path(folder)))
            measurement.ours.append(run_once(row.command(), Path(folder), fused=True))
            for name, command in commands.items():
                if (results := measurement.peers[name]) is not None:
                    try:
                        results.append(run_once(command, Path(folder)))
                    except subprocess.CalledProcessError:
                        measurement.peers[name] = None
    return measurement


def python(*words, **settings):
    """Runs Python where the workloads can import the harness. Returns its output and seconds."""
    path = os.pathsep.join([str(BENCH), *filter(None, [os.getenv("PYTHONPATH")])])
    begin = time.perf_counter()
    process = subprocess.run(
        [sys.executable, *words],
        env=os.environ | {"PYTHONPATH": path, "TF_CPP_MIN_LOG_LEVEL": "3", **settings},
        capture_output=True,
        text=True,
        check=False,
    )
    seconds = time.perf_counter() - begin
    if process.returncode:
        print(process.stderr[-2000:], file=sys.stderr)
    process.check_returncode()
    return process.stdout, seconds


def run_once(command, folder, fused=False):
    """`folder` gets the cache and the report."""
    report = folder / "report.json"
    launcher = ["-m", "stepfuse", "run", "--report", report] if fused else []
    output, wall_s = python(*launcher, *command, STEPFUSE_CACHE=str(folder / "cache"))
    counts = json.loads(report.read_text()) if fused else {"compile_s": 0.0, "native_calls": 0}
    printed = json.loads(output.splitlines()[-1])
    return Result(
        cost=printed["step_us"] if "step_us" in printed else printed["work_s"],
        wall_s=wall_s,
        peak_mb=printed["peak_mb"],
        values=printed["values"],
        compile_s=counts["compile_s"],
        native_calls=counts["native_calls"],
    )
