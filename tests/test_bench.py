"""The benchmark of whole programs, on scripts that print made-up times."""

from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

Python = Callable[..., CompletedProcess[str]]
PROGRAMS = Path(__file__).parents[1] / "bench/programs.py"
SCRIPT = """
import json, sys
print("{{ is not the result")
print(json.dumps({ours!r} if "stepfuse.settings" in sys.modules else {stock!r}))
"""


def result(work_s: float, *epoch_s: float, value: float = 1) -> dict[str, object]:
    return {"values": [value], "work_s": work_s, "epoch_s": epoch_s}


def write(path: Path, stock: object, ours: object) -> None:
    path.write_text(SCRIPT.format(stock=stock, ours=ours))


def test_one_off_costs_are_told_from_further_epochs(python: Python, tmp_path: Path) -> None:
    write(tmp_path / "compiles_late.py", result(16, 4, 3, 3, 3), result(8, 2, 1, 3, 1))
    write(tmp_path / "one_epoch.py", result(8, 7), result(1, 1))
    (tmp_path / "_helper.py").write_text("raise SystemExit(1)")
    process = python(PROGRAMS, "--folder", tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "late` | 4 | 16 → 8 | 2x | 4 → 4 | 3,000 → 1,000 | 3x | agree |" in process.stdout
    assert "one_epoch` | 1 | 8 → 1 | 8x |  |  |  | agree |" in process.stdout
    assert "| geometric mean of 2 in all |  |  | 4x |  |  | 3x |  |" in process.stdout


def test_wrong_programs_are_named_and_the_rest_measured(python: Python, tmp_path: Path) -> None:
    (tmp_path / "crashes.py").write_text("raise SystemExit(1)")
    (tmp_path / "prints_nothing.py").write_text("")
    write(tmp_path / "strays.py", result(2), result(1, value=1.1))
    process = python(PROGRAMS, "--folder", tmp_path)
    assert process.returncode == 1
    for text in ("crashes` failed", "nothing` failed", "strays`: values differ", "**differ**"):
        assert text in process.stdout
