"""Hold `stepfuse why` to account: its findings, what watching costs, and the seconds it claims.

Needs a quiet machine. Prints a Markdown table, and exits with 1 if anything is missed.
"""

import argparse
import json
import linecache
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import python
from rows import BENCH

MOST_SLOWDOWN, MOST_ERROR = 1.25, 2


@dataclass(frozen=True)
class Case:
    name: str  # The script, without its suffix, and its arguments.
    kind: str
    source: str  # A pattern for the line at fault.
    is_first: bool = True
    fix: tuple[str, str] | None = None  # The advice applied: a text, and what replaces it.


CASES = [
    Case("looped_augmentation layer", "graph_loop", "tf.while_loop"),
    Case("branching_layer loop", "branch", "if row", fix=("sys.argv[1]", "'where'")),
    Case("eager_inline", "eager", "tape|adam|loss|clip"),
    Case("eager_fit eager", "eager", "tape|adam|tf", fix=("sys.argv[1]", "'function'")),
    Case("small_batch exact", "small_step", "batch_size", fix=("batch_size=32", "batch_size={}")),
    Case(
        "per_call predict",
        "per_call",
        "model.predict",
        fix=(
            "lambda x: model.predict(x[:1], verbose=0)",
            "lambda x, call=tf.function(model): call(x[:1]).numpy()",
        ),
    ),
    Case("regularized_resnet plain", "compute_bound", "Conv2D"),
    Case("regularized_resnet l2", "regularizer", "regularizer", is_first=False),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help="run the cases whose name starts with one of these"
    )
    parser.add_argument("--pairs", type=int, default=1, help="alternating runs; the median counts")
    options = parser.parse_args()
    print("| workload | finding | slowdown | more memory | claimed | saved | missed |")
    print("| --- " * 7 + "|")
    missed = False
    for case in CASES:
        if case.name.startswith(tuple(options.cases) or ""):
            with tempfile.TemporaryDirectory() as folder:
                cells = check(case, options.pairs, Path(folder))
            print("|", " | ".join(cells), "|", flush=True)
            missed |= bool(cells[-1])
    return int(missed)


def check(case, pairs, folder):
    name, *arguments = case.name.split()
    script, report = BENCH / f"{name}.py", folder / "why.json"
    stock, watched = [], []
    for _ in range(pairs):
        stock.append(run(script, *arguments))
        watched.append(run("-m", "stepfuse", "why", "--json", report, script, *arguments))
    findings = json.loads(report.read_text())["findings"][: 1 if case.is_first else None]
    finding = next((each for each in findings if each["kind"] == case.kind), None)
    if not finding:
        return [case.name, ", ".join(each["kind"] for each in findings), *[""] * 4, "kind"]
    slowdown = median("wall_s", watched) / median("wall_s", stock)
    step_slowdown = median("step_us", watched) / median("step_us", stock)
    misses = {
        "line": not re.search(case.source, linecache.getline(finding["file"], finding["line"])),
        "slowdown": slowdown > MOST_SLOWDOWN,
    }
    saved = ""
    if case.fix:
        fixed = apply_fix(case, script, finding, folder)
        seconds = median("total_s", stock) - run(fixed, *arguments)["total_s"]
        misses["claim"] = not 1 / MOST_ERROR <= seconds / finding["seconds"] <= MOST_ERROR
        saved = f"{seconds:.1f} s"
    return [
        case.name,
        f"{case.kind}, line {finding['line']}",
        f"{slowdown - 1:.0%} ({step_slowdown - 1:.0%} a step)",
        f"{median('peak_mb', watched) - median('peak_mb', stock):.0f} MB",
        f"{finding['seconds']:.1f} s",
        saved,
        ", ".join(what for what, is_missed in misses.items() if is_missed),
    ]


def apply_fix(case, script, finding, folder):
    (old, new), text = case.fix, script.read_text()
    assert old in text
    advised_batch = re.findall(r"to ([\d,]+) or more", finding["advice"])
    new = new.format(*(size.replace(",", "") for size in advised_batch))
    (folder / script.name).write_text(text.replace(old, new))
    return folder / script.name


def run(*words):
    printed, wall_s = python(*words)
    return json.loads(printed.splitlines()[0]) | {"wall_s": wall_s}


def median(key, results):
    return statistics.median(result[key] for result in results)


if __name__ == "__main__":
    sys.exit(main())
