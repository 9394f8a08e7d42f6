"""Small steps beside the tests' simulated GPU, against the same steps with no GPU.

Also counts the ops and the calls of a heavy step that is left on that GPU.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tables
from measure import agree, python, run_once
from rows import BENCH, command_of

ROWS = (
    "small_batch dropout",
    "eager_inline",
    "per_call predict",
    "per_call tape",
    "per_call train_on_batch",
    "branching_layer loop",
)
PAIRS, MOST_RATIO, TOLERANCE = 3, 1.25, 1e-3
SOURCES = filter(None, [str(BENCH.parent / "tests" / "stand_in"), os.getenv("PYTHONPATH")])
WITH_GPU = {"PYTHONPATH": os.pathsep.join(SOURCES)}


def measured(name, folder):
    command = command_of(name)
    stock = run_once(command, folder, **WITH_GPU)
    pairs = [
        [run_once(command, folder, fused=True, **settings) for settings in ({}, WITH_GPU)]
        for _ in range(PAIRS)
    ]
    ratio = statistics.median(beside.cost / alone.cost for alone, beside in pairs)
    is_right = all(agree(stock.values, beside.values, TOLERANCE) for _, beside in pairs)
    alone, beside = (statistics.median(it.cost for it in each) for each in zip(*pairs, strict=True))
    line = {
        "workload": f"`{name}`",
        "stock": tables.number(stock.cost),
        "stepfuse": tables.number(beside),
        "stepfuse, no GPU": tables.number(alone),
        "ratio": f"{ratio:.2f}",
        "values": "agree" if is_right else "differ",
    }
    return line, is_right and ratio <= MOST_RATIO


def main():
    subprocess.run(["make", "--quiet", "-C", BENCH.parent, "stand-in"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        lines, verdicts = zip(*(measured(name, Path(folder)) for name in ROWS), strict=True)
        tables.print_table(lines)
        for script in ("handed_back", "calls_on_a_gpu"):
            print(python(*command_of(script), STEPFUSE_CACHE=folder, **WITH_GPU)[0], flush=True)
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
