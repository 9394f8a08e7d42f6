"""Hold `stepfuse why` to account: its findings, what watching costs, and the seconds it claims.

Needs a quiet machine. Prints a Markdown table, and exits with 1 if anything is missed.
"""

import argparse
import linecache
import re
import statistics
import sys
import tempfile
from pathlib import Path

from measure import Measurement, run_once, seconds_in_turns
from rows import ROWS
from tables import print_table

MOST_SLOWDOWN, MOST_ERROR = 1.25, 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help="run the cases whose name starts with one of these"
    )
    parser.add_argument("--pairs", type=int, default=1, help="runs in turns; the median counts")
    options = parser.parse_args()
    rows = [row for row in ROWS if row.name.startswith(tuple(options.cases) or "")]
    measurements = [Measurement(row) for row in rows if row.diagnosis]
    for measurement in measurements:
        measurement.add_pair(["why"])
    problems = report(measurements, options.pairs)
    print(*problems, sep="\n")
    return int(bool(problems))


def report(measurements, pairs=1):
    """Prints the table for rows that have been watched once, and returns what they miss."""
    lines, problems = [], []
    for measurement in measurements:
        line = {"workload": f"`{measurement.row.name}`"}
        misses = [*_check_cost(measurement, pairs, line), *_check_finding(measurement, line)]
        print(*line.values(), *misses, sep="; ", file=sys.stderr)
        problems += [f"{line['workload']}: {miss}" for miss in misses]
        lines.append(line)
    print_table(lines)
    return problems


def _check_cost(measurement, pairs, line):
    """Fills in cells of the line, and yields what is missed. So does the next function."""
    command, median = measurement.row.command(), measurement.median
    runs = [seconds_in_turns(command, ["-m", "stepfuse", "why", *command]) for _ in range(pairs)]
    slowdown = statistics.median(watched / stock for stock, watched in runs)
    line["slowdown, in turns"] = f"{slowdown - 1:.0%}"
    line["one after the other"] = f"{median('why', 'wall_s', over='stock') - 1:.0%}"
    line["more memory"] = f"{median('why', 'peak_mb') - median('stock', 'peak_mb'):.0f} MB"
    if slowdown > MOST_SLOWDOWN:
        yield f"watching slows it by {slowdown - 1:.0%}"
    if not measurement.values_agree():
        yield "values differ"


def _check_finding(measurement, line):
    row = measurement.row
    line |= dict.fromkeys(("finding", "claimed", "saved"), "")
    finding = _expected(row.diagnosis, measurement.pairs[0]["why"].findings)
    if not finding:
        yield f"no finding of {row.diagnosis.kind} at the line at fault"
        return
    line["finding"] = f"{finding['kind']}, line {finding['line']}"
    line["claimed"] = f"{finding['seconds']:.1f} s"
    if row.diagnosis.fix:
        saved = measurement.median("stock", "total_s") - _run_fixed(row, finding).total_s
        line["saved"] = f"{saved:.1f} s"
        if not 1 / MOST_ERROR <= saved / finding["seconds"] <= MOST_ERROR:
            yield f"the advice saves {line['saved']}, not {line['claimed']}"


def _expected(diagnosis, findings):
    for finding in findings[: 1 if diagnosis.is_first else None]:
        source = linecache.getline(finding["file"], finding["line"])
        if finding["kind"] == diagnosis.kind and re.search(diagnosis.source, source):
            return finding
    return None


def _run_fixed(row, finding):
    script, *arguments = row.command()
    (old, new), text = row.diagnosis.fix, Path(script).read_text()
    assert old in text
    advised_batch = re.findall(r"to ([\d,]+) or more", finding["advice"])
    new = new.format(*(size.replace(",", "") for size in advised_batch))
    with tempfile.TemporaryDirectory() as name:
        fixed = Path(name, "fixed.py")
        fixed.write_text(text.replace(old, new))
        return run_once([fixed, *arguments], fixed.parent)


if __name__ == "__main__":
    sys.exit(main())
