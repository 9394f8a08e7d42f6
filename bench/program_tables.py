"""The tables of whole programs: all of the work, its one-off part, and each further epoch."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from measure import Measurement
from tables import Line, number, print_table, times

# A title, the form that is the baseline, and ours.
COMPARISONS = [
    ("Stock TensorFlow → stepfuse, from a cold cache", "stock", "cold"),
    ("Stock TensorFlow → stepfuse, from a warm cache", "stock", "warm"),
    ("Keras on JAX → stepfuse, from a cold cache", "jax", "cold"),
]
# The columns that have a geometric mean, and the figure of a Result that each compares.
SPEED_UPS = {"speed-up": "cost", "its speed-up": "further_epoch_s"}


class Comparison(NamedTuple):
    """Two forms of one program."""

    measurement: Measurement
    baseline: str
    ours: str

    def has(self, figure: str) -> bool:
        """Only runs of two epochs or more can be split into one-off cost and further epochs."""
        pairs = [pair for pair in self.measurement.pairs if self.baseline in pair]
        runs = [pair[form] for pair in pairs for form in (self.baseline, self.ours)]
        return figure == "cost" or all(len(run.epoch_s) > 1 and run.further_epoch_s for run in runs)

    def speed_up(self, figure: str) -> float:
        return self.measurement.median(self.baseline, figure, over=self.ours)

    def change(self, figure: str, scale: float = 1) -> str:
        medians = (self.measurement.median(form, figure) for form in (self.baseline, self.ours))
        return " → ".join(number(scale * each) for each in medians) if self.has(figure) else ""


def print_all(measurements: list[Measurement]) -> None:
    for title, baseline, ours in COMPARISONS:
        ran = [each for each in measurements if each.figures(baseline, over=ours)]
        if ran:
            print(f"{title}:\n")
            print_table(_lines([Comparison(each, baseline, ours) for each in ran]))
    lost = [each for each in measurements if each.lost_peers]
    if lost:
        names = (f"`{each.row.name}` ({each.lost_peers['jax']})" for each in lost)
        print(f"No figure on JAX: {', '.join(names)}.\n")


def _lines(comparisons: list[Comparison]) -> list[Line]:
    """A line for each program, a mean for each folder if there are several, and one for all."""
    folders = defaultdict(list)
    for each in comparisons:
        folders[each.measurement.row.name.partition("/")[0]].append(each)
    means = [_mean_line(f"in `{name}`", members) for name, members in folders.items()]
    lines = [*map(_program_line, comparisons), *(means if len(means) > 1 else ())]
    lines.append(_mean_line("in all", comparisons))
    return [{heading: line.get(heading, "") for heading in lines[0]} for line in lines]


def _program_line(comparison: Comparison) -> Line:
    measurement = comparison.measurement
    line = {
        "program": f"`{measurement.row.name}`",
        "epochs": str(len(measurement.pairs[0]["stock"].epoch_s)),
        "work, s": comparison.change("cost"),
        "speed-up": "",
        "one-off, s": comparison.change("one_off_s"),
        "further epoch, ms": comparison.change("further_epoch_s", 1000),
        "its speed-up": "",
    }
    if comparison.baseline == "stock":
        line["values"] = "**differ**" if any(measurement.disagreements()) else "agree"
    return line | _speed_ups([comparison])


def _mean_line(where: str, comparisons: list[Comparison]) -> Line:
    return {"program": f"geometric mean of {len(comparisons)} {where}"} | _speed_ups(comparisons)


def _speed_ups(comparisons: list[Comparison]) -> Line:
    return {
        heading: times(statistics.geometric_mean(ratios))
        for heading, figure in SPEED_UPS.items()
        if (ratios := [each.speed_up(figure) for each in comparisons if each.has(figure)])
    }


def print_promises(measurements: list[Measurement]) -> None:
    lines = []
    for measurement in measurements:
        saved = measurement.median("stock") - measurement.median("cold")
        first = measurement.pairs[0]["why"].findings[:1]
        lines.append(
            {
                "program": f"`{measurement.row.name}`",
                "first finding": "".join(f"{it['kind']}, line {it['line']}" for it in first),
                "promised, s": f"{measurement.median('why', 'promised_s'):.1f}",
                "saved, s": f"{saved:.1f}",
            }
        )
    print_table(lines)
