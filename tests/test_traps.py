"""Scripts that tempt a compiler into a wrong answer. All must print what stock prints.

Those in traps/ cover a theme each, and must run natively. Those in faults/ are small cases of
one fault each, for some of which the right answer is to leave the work to TensorFlow.
"""

import json
import re
from pathlib import Path

import forked
import pytest

from stepfuse.backend import ops

TRAPS = sorted((Path(__file__).parent / "traps").glob("*.py"))
# Its training is chaotic, so its figures can only be held against those of another run of ours.
REPEATED = Path(__file__).parent / "faults" / "seeded_run_depends_on_cache.py"
FAULTS = sorted(set(REPEATED.parent.glob("*.py")) - {REPEATED})


def values_of(process):
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])["values"]


def approximately(value):
    if isinstance(value, list):
        return [*map(approximately, value)]
    is_float = isinstance(value, float)
    return pytest.approx(value, rel=1e-3, abs=1e-7, nan_ok=True) if is_float else value


def report_of_agreeing_run(folder, script, expected, *flags):
    report = folder / "report.json"
    process = forked.run(folder, "-m", "stepfuse", "run", "--report", report, *flags, script)
    assert values_of(process) == approximately(expected), flags
    assert "stepfuse:" not in process.stderr
    return json.loads(report.read_text())


@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_trap_agrees_with_stock(empty_cache, tmp_path, trap):
    expected = values_of(forked.run(tmp_path, trap))
    for flags in ([], ["--always"]):  # In this order, so that the first compiles only what pays.
        report = report_of_agreeing_run(tmp_path, trap, expected, *flags)
        assert report["native_calls"] > 0, report


@pytest.mark.parametrize("fault", FAULTS, ids=lambda path: path.stem)
def test_fault_agrees_with_stock(empty_cache, tmp_path, fault):
    for package in re.findall("numba|tensorflow_probability", fault.read_text()):
        pytest.importorskip(package)
    expected = values_of(forked.run(tmp_path, fault))
    for flags in [[], ["--always"]] if ops.gpu() else [[]]:
        report_of_agreeing_run(tmp_path, fault, expected, *flags)


def test_a_seeded_run_gives_the_same_bits_from_a_warm_cache(empty_cache, tmp_path):
    words = "-m", "stepfuse", "run", "--report", tmp_path / "report.json", REPEATED
    cold, warm = (values_of(forked.run(tmp_path, *words)) for _ in range(2))
    assert cold == warm
    assert json.loads((tmp_path / "report.json").read_text())["native_calls"] > 0
