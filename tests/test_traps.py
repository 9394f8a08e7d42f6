"""Each script in traps/ tempts a compiler into a wrong answer. All must print what stock prints."""

import json
from pathlib import Path

import pytest

TRAPS = sorted((Path(__file__).parent / "traps").glob("*.py"))
stock_values = {}


def values_of(process):
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])["values"]


@pytest.mark.parametrize("flags", [[], ["--always"]], ids=["when_it_pays", "always"])
@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_trap_agrees_with_stock(python, stepfuse_run, empty_cache, trap, flags):
    if trap not in stock_values:
        stock_values[trap] = values_of(python(trap))
    process = stepfuse_run(*flags, trap)
    assert values_of(process) == [
        pytest.approx(value, rel=1e-3, abs=1e-7) if isinstance(value, float) else value
        for value in stock_values[trap]
    ]
    assert process.report["native_calls"] > 0, process.report["declined"]
