"""Run the workloads on stock TensorFlow, under stepfuse and on the peers; print Markdown tables.

Exits with 1 if a workload fails, a value differs or a target is missed.
"""

import argparse
import statistics
import subprocess
import sys

from measure import measure, median_cost
from rows import PROGRAMS_COLD_TARGET, PROGRAMS_WARM_TARGET, RELATIVE_TARGETS, ROWS

PEERS = {"xla": "XLA", "steps": "100 steps per execution", "jax": "JAX", "torch": "PyTorch"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run the rows whose name starts with one of these")
    parser.add_argument("--pairs", type=int, default=3, help="alternating runs; the median counts")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="or none")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and stop")
    options = parser.parse_args()
    rows = [row for row in ROWS if row.name.startswith(tuple(options.rows) or "")]
    if not rows or options.pairs < 1:
        parser.error("nothing to run: see --list")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0

    measurements, problems = [], []
    for row in rows:
        try:
            measurements.append(measurement := measure(row, options.pairs, options.peers))
            print(f"{row.name}: {times(measurement.speedup(measurement.stock))}", file=sys.stderr)
        except subprocess.CalledProcessError:
            problems.append(f"`{row.name}` failed")
    print_table(
        [step_line(each, options.peers) for each in measurements if not each.row.is_program]
    )
    print_table([program_line(each) for each in measurements if each.row.is_program])
    print_table([whole_run_line(each) for each in measurements])
    problems += [f"`{each.row.name}`: {miss}" for each in measurements for miss in misses(each)]
    for claim, holds in shared_targets(measurements):
        print(f"{claim}.\n")
        problems += [] if holds else [claim]
    print(
        "\n- ".join(["Missed:", *problems]) if problems else "All values agree; all targets hold."
    )
    return int(bool(problems))


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio):
    return f"{number(ratio)}x"


def print_table(lines):
    if lines:
        for cells in (lines[0], ["---"] * len(lines[0]), *(line.values() for line in lines)):
            print("|", " | ".join(cells), "|")
        print()


def step_line(measurement, peers):
    line = {
        "workload": f"`{measurement.row.name}`",
        "stock, µs a step": number(median_cost(measurement.stock)),
        "stepfuse": number(median_cost(measurement.ours)),
        "speed-up": times(measurement.speedup(measurement.stock)),
        "target": times(measurement.row.target),
    }
    for peer in peers:
        results = measurement.peers.get(peer, [])
        line[PEERS[peer]] = (
            "fails" if results is None else number(median_cost(results)) if results else ""
        )
    return line


def program_line(measurement):
    cold, *warm = program_speedups(measurement)
    return {
        "program": f"`{measurement.row.name}`",
        "stock, seconds": number(median_cost(measurement.stock)),
        "speed-up, cold cache": times(cold),
        "warm cache": times(statistics.median(warm)) if warm else "",
    }


def program_speedups(measurement):
    return [a.cost / b.cost for a, b in zip(measurement.stock, measurement.ours, strict=True)]


def whole_run_line(measurement):
    stock, (cold, *warm) = measurement.stock[0], measurement.ours
    return {
        "workload": f"`{measurement.row.name}`",
        "whole run, cold cache": times(stock.wall_s / cold.wall_s),
        "compile, seconds cold": f"{cold.compile_s:.2f}",
        "warm": f"{warm_compile_s(measurement):.3f}" if warm else "",
        "peak MB, stock": number(stock.peak_mb),
        "stepfuse": number(cold.peak_mb),
        "values": "agree" if measurement.values_agree() else "DIFFER",
    }


def warm_compile_s(measurement):
    return statistics.median([result.compile_s for result in measurement.ours[1:]] or [0])


def misses(measurement):
    row, stock, cold = measurement.row, measurement.stock[0], measurement.ours[0]
    if not measurement.values_agree():
        yield f"values differ: stock {stock.values}, stepfuse {cold.values}"
    baselines = {"stock": measurement.stock} | measurement.peers
    for name, target in ({"stock": row.target} | row.peer_targets).items():
        if baselines.get(name) and (speedup := measurement.speedup(baselines[name])) < target:
            yield f"{times(speedup)} {PEERS.get(name, name)}, short of {times(target)}"
    if cold.wall_s > stock.wall_s:
        yield "from a cold cache the whole run is slower than stock"
    if row.memory and cold.peak_mb > row.memory * stock.peak_mb:
        yield f"peak memory is over {times(row.memory)} stock"
    if row.compile_s:
        taken = cold.compile_s, warm_compile_s(measurement)
        for cache, seconds, most in zip(("cold", "warm"), taken, row.compile_s, strict=True):
            if seconds > most:
                yield f"compiling from a {cache} cache takes over {most} s"


def shared_targets(measurements):
    """The targets that span rows: for each, a sentence and whether it holds."""
    steps = {each.row.name: median_cost(each.ours) for each in measurements}
    for first, second, most in RELATIVE_TARGETS:
        if first in steps and second in steps:
            ratio = steps[first] / steps[second]
            claim = f"`{first}` takes {times(ratio)} the step of `{second}` (at most {times(most)})"
            yield claim, ratio <= most
    programs = [program_speedups(each) for each in measurements if each.row.is_program]
    caches = [
        ("cold", slice(1), PROGRAMS_COLD_TARGET),
        ("warm", slice(1, None), PROGRAMS_WARM_TARGET),
    ]
    for cache, rounds, target in caches:
        if programs and programs[0][rounds]:
            mean = statistics.geometric_mean(statistics.median(each[rounds]) for each in programs)
            claim = f"From a {cache} cache the programs' geometric mean is {times(mean)}"
            yield f"{claim} (target {times(target)})", mean >= target


if __name__ == "__main__":
    sys.exit(main())
