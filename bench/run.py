"""Run the workloads on stock TensorFlow, under stepfuse and on the peers; print Markdown tables.

Exits with 1 if a workload fails, a value differs or a target is missed.
"""

import argparse
import statistics
import subprocess
import sys

import tables
import targets
import why_accuracy
from measure import FAILURES, Measurement, python, step_ratios
from rows import CHECKS, PEERS, PROGRAMS_TARGETS, RELATIVE_PAIRS, RELATIVE_TARGETS, ROWS, command_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run the rows whose name starts with one of these")
    parser.add_argument("--pairs", type=int, help="alternating runs; by default, until settled")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="or none")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and stop")
    options = parser.parse_args()
    rows = [row for row in ROWS if row.name.startswith(tuple(options.rows) or "")]
    if not rows or (options.pairs is not None and options.pairs < 1):
        parser.error("nothing to run: see --list")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0

    measurements, problems = [], []
    for row in rows:
        try:
            measurements.append(measure(row, options.pairs, ["run", "why", *options.peers]))
        except FAILURES:
            problems.append(f"`{row.name}` failed")
    problems += report_speed(measurements, options.peers)
    problems += report_relative(measurements)
    problems += report_programs([each for each in measurements if each.row.is_program])
    problems += why_accuracy.report([each for each in measurements if each.row.diagnosis])
    problems += [] if options.rows else run_checks()
    print(
        "\n- ".join(["Missed:", *problems]) if problems else "All values agree; all targets hold."
    )
    return int(bool(problems))


def measure(row, pairs, forms):
    measurement = Measurement(row)
    while True:
        measurement.add_pair(forms)
        if len(measurement.pairs) == pairs or (not pairs and targets.is_settled(measurement)):
            print(row.name, *targets.bounds(measurement), sep="\n  ", file=sys.stderr)
            return measurement


def report_speed(measurements, peers):
    steps = [each for each in measurements if not each.row.is_program]
    tables.print_table([tables.step_line(each, peers) for each in steps])
    tables.print_table([tables.whole_run_line(each) for each in measurements])
    return [f"`{each.row.name}`: {miss}" for each in measurements for miss in targets.misses(each)]


def report_relative(measurements):
    names = {each.row.name for each in measurements}
    for first, second, most in RELATIVE_TARGETS:
        if first in names and second in names:
            ratios = step_ratios(command_of(first), command_of(second), RELATIVE_PAIRS)
            ratio = statistics.median(ratios)
            claim = f"`{first}` takes {ratio:.2f}x the step of `{second}` (at most {most}x)"
            print(f"{claim}; the pairs range from {min(ratios):.2f}x to {max(ratios):.2f}x.\n")
            if ratio > most:
                yield claim


def report_programs(programs):
    tables.print_table([tables.program_line(each) for each in programs])
    for cache, target in PROGRAMS_TARGETS.items() if programs else ():
        mean = statistics.geometric_mean(each.median("stock", over=cache) for each in programs)
        claim = f"From a {cache} cache the geometric mean is {mean:.2f}x (target {target}x)"
        print(f"{claim}.\n")
        if mean < target:
            yield claim


def run_checks():
    for script, launcher in CHECKS.items():
        try:
            print(python(*launcher, script)[0], flush=True)
        except subprocess.CalledProcessError as error:
            print(error.stdout, flush=True)
            yield f"`{script.name}` failed"


if __name__ == "__main__":
    sys.exit(main())
