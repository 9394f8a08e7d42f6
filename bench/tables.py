"""The lines of the benchmark's Markdown tables. Each is a dictionary from heading to cell."""

from collections.abc import Sequence

from measure import Measurement
from rows import PEERS

Line = dict[str, str]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{number(ratio)}x"


def print_table(lines: Sequence[Line]) -> None:
    if lines:
        for cells in (lines[0], ["---"] * len(lines[0]), *(line.values() for line in lines)):
            print("|", " | ".join(cells), "|")
        print(flush=True)


def step_line(measurement: Measurement, peers: list[str]) -> Line:
    line = {
        "workload": f"`{measurement.row.name}`",
        "pairs": str(len(measurement.pairs)),
        "stock, µs a step": number(measurement.median("stock")),
        "stepfuse": number(measurement.median("cold")),
        "speed-up": times(measurement.median("stock", over="cold")),
        "target": times(measurement.row.target),
    }
    for peer in peers:
        cost = number(measurement.median(peer)) if measurement.figures(peer) else ""
        line[PEERS[peer]] = measurement.lost_peers.get(peer, cost)
    return line


def program_line(measurement: Measurement) -> Line:
    return {
        "program": f"`{measurement.row.name.removeprefix('programs/')}`",
        "pairs": str(len(measurement.pairs)),
        "stock, seconds": number(measurement.median("stock")),
        "speed-up, cold cache": times(measurement.median("stock", over="cold")),
        "warm cache": times(measurement.median("stock", over="warm")),
    }


def whole_run_line(measurement: Measurement) -> Line:
    median = measurement.median
    return {
        "workload": f"`{measurement.row.name}`",
        "whole run, cold cache": times(median("stock", "wall_s", over="cold")),
        "compile, seconds cold": f"{median('cold', 'compile_s'):.2f}",
        "warm": f"{median('warm', 'compile_s'):.3f}" if measurement.row.has_warm_target else "",
        "peak MB, stock": number(median("stock", "peak_mb")),
        "stepfuse": number(median("cold", "peak_mb")),
    }
