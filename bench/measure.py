"""Runs one row: stock, stepfuse and the peers in turn, each in a process of its own."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rows import WORKLOADS, Finding, Row


class NoResultError(Exception):
    """A script ended well, but did not print its values and its time."""


FAILURES = subprocess.CalledProcessError, NoResultError


@dataclass(frozen=True)
class Result:
    cost: float  # Microseconds a step, or seconds of work for a whole program.
    total_s: float  # By the script's own clock.
    wall_s: float
    peak_mb: float
    values: list[float]
    epoch_s: list[float]
    first_round_s: float = math.nan  # It holds the tracing and compiling.
    compile_s: float = 0.0
    native_calls: int = 0
    findings: list[Finding] = field(default_factory=list)
    promised_s: float = 0.0  # What `why` says that `run` would save.

    @property
    def further_epoch_s(self) -> float:
        """Needs two epochs, since the first pays for tracing and compiling."""
        return statistics.median(self.epoch_s[1:])

    @property
    def one_off_s(self) -> float:
        """The work outside the epochs, and what they took beyond as many further ones."""
        return max(0, self.cost - min(sum(self.epoch_s), len(self.epoch_s) * self.further_epoch_s))


@dataclass
class Measurement:
    """A pair holds a result for "stock", and any for "cold", "warm", "why", "fixed" and peers."""

    row: Row
    pairs: list[dict[str, Result]] = field(default_factory=list)
    lost_peers: dict[str, str] = field(default_factory=dict)  # Why each has no result.

    def figures(self, form: str, figure: str = "cost", over: str | None = None) -> list[float]:
        """For each pair, a figure of one form, or its ratio to the same figure of another."""
        return [
            getattr(pair[form], figure) / (getattr(pair[over], figure) if over else 1)
            for pair in self.pairs
            if form in pair and (not over or over in pair)
        ]

    def median(self, form: str, figure: str = "cost", over: str | None = None) -> float:
        return statistics.median(self.figures(form, figure, over))

    def disagreements(self) -> Iterator[str]:
        for pair in self.pairs:
            expected = pair["stock"].values
            for form in pair.keys() & {"cold", "warm", "why"}:
                if not agree(expected, pair[form].values, self.row.tolerance):
                    yield f"values differ: stock {expected}, {form} {pair[form].values}"

    def add_pair(self, forms: Collection[str]) -> None:
        """Raises one of FAILURES if the workload itself fails, on stock or under stepfuse."""
        row = self.row
        with tempfile.TemporaryDirectory() as name:
            command, folder = row.command(), Path(name)
            pair = {"stock": run_once(command, folder)}
            if "run" in forms:
                pair["cold"] = run_once(command, folder, fused=True)
                if row.has_warm_target or "warm" in forms:
                    pair["warm"] = run_once(command, folder, fused=True)
            if "promise" in forms or ("why" in forms and row.diagnosis):
                pair["why"] = _watch(command, folder)
            known = row.diagnosis if "why" in forms else None
            if known and known.fix and (finding := known.among(pair["why"].findings)):
                pair["fixed"] = run_edited(command, [known.edit_for(finding)])
        for peer, command in row.peers().items():
            if peer in forms and (peer in row.peer_targets or not self.pairs):
                self._add_peer(pair, peer, command)
        self.pairs.append(pair)

    def _add_peer(self, pair: dict[str, Result], peer: str, command: list[str]) -> None:
        row = self.row
        timeout = None if peer in row.peer_targets else row.patience * pair["stock"].wall_s
        try:
            pair[peer] = _result(*python(*command, timeout=timeout))
        except FAILURES:
            self.lost_peers[peer] = "fails"
        except subprocess.TimeoutExpired:
            self.lost_peers[peer] = "stopped"


def agree(expected: list[float], values: list[float], tolerance: float) -> bool:
    return len(expected) == len(values) and all(
        math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-7)
        for a, b in zip(expected, values, strict=True)
    )


def python(*words: str | Path, timeout: float | None = None, **settings: Any) -> tuple[str, float]:
    """Runs Python where the workloads can import the harness. Returns its output and seconds."""
    settings = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | settings
    path = os.pathsep.join([str(WORKLOADS), *filter(None, [settings.get("PYTHONPATH")])])
    begin = time.perf_counter()
    process = subprocess.run(
        [sys.executable, *words],
        env=settings | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
        timeout=timeout,
    )
    seconds = time.perf_counter() - begin
    if process.returncode:
        print(process.stderr[-2000:], file=sys.stderr)
    process.check_returncode()
    return process.stdout, seconds


def run_once(command: list[str], folder: Path, fused: bool = False, **settings: Any) -> Result:
    """`folder` gets the cache and the report. `settings` are for the environment."""
    if not fused:
        return _result(*python(*command, **settings))
    report, cache = folder / "report.json", str(folder / "cache")
    words = "-m", "stepfuse", "run", "--report", str(report), *command
    ran = python(*words, STEPFUSE_CACHE=cache, **settings)
    counts = json.loads(report.read_text())
    return _result(*ran, compile_s=counts["compile_s"], native_calls=counts["native_calls"])


def step_ratios(first: list[str], second: list[str], pairs: int) -> list[float]:
    """Runs two commands in turn under stepfuse, and gives the ratio of their steps in each pair."""
    with tempfile.TemporaryDirectory() as name:
        steps = [run_once(each, Path(name), fused=True).cost for each in [first, second] * pairs]
    return [one / other for one, other in zip(steps[::2], steps[1::2], strict=True)]


def run_edited(command: list[str], edits: Iterable[tuple[str, str]], fused: bool = False) -> Result:
    """Runs a copy of the script from an empty cache. An edit is a text, and what replaces it."""
    script, *arguments = command
    text = Path(script).read_text()
    for old, new in edits:
        assert old in text, old
        text = text.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "script.py")
        copy.write_text(text)
        return run_once([str(copy), *arguments], copy.parent, fused)


def _watch(command: list[str], folder: Path) -> Result:
    report = folder / "why.json"
    ran = python("-m", "stepfuse", "why", "--json", report, *command)
    content = json.loads(report.read_text())
    return _result(*ran, findings=content["findings"], promised_s=content["stepfuse_run_seconds"])


def _result(output: str, wall_s: float, **reported: Any) -> Result:
    try:
        printed = json.loads([line for line in output.splitlines() if line.startswith("{")][-1])
        return Result(
            cost=float(printed["step_us" if "step_us" in printed else "work_s"]),
            total_s=printed.get("total_s", math.nan),
            wall_s=wall_s,
            peak_mb=printed.get("peak_mb", math.nan),
            values=[float(value) for value in printed["values"]],
            epoch_s=[float(seconds) for seconds in printed.get("epoch_s", ())],
            first_round_s=printed.get("first_round_s", math.nan),
            **reported,
        )
    except (LookupError, TypeError, ValueError) as error:
        raise NoResultError(f"No result in its output, which ends {output[-200:]!r}") from error
