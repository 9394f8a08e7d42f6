"""Runs a library's own tests with eager code forced hot, and lists failures that stock lacks.

The tests come from a checkout, and are copied to a scratch folder. The library must be installed,
so that its code is a package's and the tests' is the user's. Each test runs several times, since a
function is only instrumented after its first call, and traced after its third.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from absl import flags

_PATTERNS = ("*_test.py", "test_*.py")
_RUNS = 4


def pytest_configure() -> None:
    """This file is also the plugin of each run. Tests written for absl read its flags."""
    flags.FLAGS.mark_as_parsed()


def pytest_collection_modifyitems(items: list[Any]) -> None:
    chosen = json.loads(os.environ["LIBRARY_TESTS_CHOSEN"])
    if isinstance(chosen, int):
        names = list(dict.fromkeys(item.nodeid for item in items))
        chosen = names[:: max(len(names) // chosen, 1)][:chosen]
    items[:] = [item for item in items if item.nodeid in chosen]


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or report.failed:
        last_line = report.longreprtext.strip().rpartition("\n")[2] if report.failed else ""
        with Path(os.environ["LIBRARY_TESTS_LOG"]).open("a") as log:
            print(json.dumps([report.nodeid, report.outcome, last_line]), file=log)


def run(file: Path, chosen: int | list[str], launcher: list[str], seconds: int) -> dict[str, str]:
    """For each test "passed", "skipped" or its error. A run that dies fails as the file's name."""
    log = file.with_suffix(".log")
    log.write_text("")
    options = ["-p", Path(__file__).stem, "--quiet", "--tb=line", "--keep-duplicates"]
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "LIBRARY_TESTS_CHOSEN": json.dumps(chosen),
        "LIBRARY_TESTS_LOG": str(log),
    }
    command = [sys.executable, *launcher, "-m", "pytest", *options, *[file.name] * _RUNS]
    outcomes = {}
    try:
        ended = subprocess.run(
            command, cwd=file.parent, env=environment, capture_output=True, timeout=seconds
        )
        if ended.returncode < 0:
            outcomes[file.name] = f"signal {-ended.returncode}"
    except subprocess.TimeoutExpired:
        print(f"  stopped after {seconds} s")
    for name, outcome, error in map(json.loads, log.read_text().splitlines()):
        if outcomes.get(name, "passed") == "passed":
            outcomes[name] = error or outcome
    return outcomes


def check(source: Path, arguments: argparse.Namespace) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        file, report = Path(folder, source.name), Path(folder, "report.json")
        file.write_bytes(source.read_bytes())
        launcher = ["-m", "stepfuse", "run", "--always", "--report", str(report)]
        ours = run(file, arguments.sample, launcher, arguments.seconds)
        failed = [name for name, outcome in ours.items() if outcome not in ("passed", "skipped")]
        stock = run(file, failed, [], arguments.seconds) if failed else {}
        calls = json.loads(report.read_text())["native_calls"] if report.exists() else 0
    ours_alone = [name for name in failed if stock.get(name, "passed") == "passed"]
    for name in ours_alone:
        print(f"  FAILED {name}: {ours[name]}")
    passed = [*ours.values()].count("passed")
    counts = {"passed": passed, "fail on stock too": len(failed) - len(ours_alone)}
    return Counter(counts | {"fail only here": len(ours_alone), "native calls": calls})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="a checkout, or folders or files in it")
    parser.add_argument("--sample", type=int, default=20, help="tests to take from each file")
    parser.add_argument("--seconds", type=int, default=600, help="after which a file is stopped")
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    for path in arguments.paths:
        found = (file for pattern in _PATTERNS for file in path.rglob(pattern))
        for source in [path] if path.is_file() else sorted(found):
            total.update(counts := check(source, arguments))
            print(f"{source}: {dict(counts)}", flush=True)
    print(f"in all: {dict(total)}")
    return int(total["fail only here"] > 0 or not total["passed"])


if __name__ == "__main__":
    sys.exit(main())
