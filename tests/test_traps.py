"""Each script in traps/ tempts a compiler into a wrong answer. All must print what stock prints."""

import json
from pathlib import Path

import forked
import pytest

TRAPS = sorted((Path(__file__).parent / "traps").glob("*.py"))


def values_of(process):
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])["values"]


@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_trap_agrees_with_stock(empty_cache, tmp_path, trap):
    expected = [
        pytest.approx(value, rel=1e-3, abs=1e-7) if isinstance(value, float) else value
        for value in values_of(forked.run(tmp_path, trap))
    ]
    report = tmp_path / "report.json"
    for flags in ([], ["--always"]):  # In this order, so that the first compiles only what pays.
        process = forked.run(tmp_path, "-m", "stepfuse", "run", "--report", report, *flags, trap)
        assert values_of(process) == expected, flags
        assert json.loads(report.read_text())["native_calls"] > 0, report.read_text()
