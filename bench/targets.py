"""Holds a row's figures against its targets, and says when more pairs cannot change the verdict."""

import statistics
from typing import NamedTuple

from rows import MOST_SLOWDOWN


class Bound(NamedTuple):
    name: str
    figures: list[float]  # One for each pair.
    limit: float
    is_least: bool = False

    def holds(self, figure):
        return figure >= self.limit if self.is_least else figure <= self.limit

    def __str__(self):
        figures = ", ".join(f"{figure:.3g}" for figure in self.figures)
        return f"{self.name}: {figures} (at {'least' if self.is_least else 'most'} {self.limit:g})"


def bounds(measurement):
    """Those for which something was measured."""
    return [bound for bound in _bounds(measurement.row, measurement.figures) if bound.figures]


def _bounds(row, figures):
    for name, target in ({"stock": row.target} | row.peer_targets).items():
        yield Bound(f"speed-up over {name}", figures(name, over="cold"), target, is_least=True)
    yield Bound("warm speed-up", figures("stock", over="warm"), row.target, is_least=True)
    yield Bound("whole run's speed-up", figures("stock", "wall_s", over="cold"), 1, is_least=True)
    yield Bound("slowdown by watching", figures("why", "wall_s", over="stock"), MOST_SLOWDOWN)
    if row.memory:
        memory = figures("cold", "peak_mb", over="stock")
        yield Bound("peak memory over stock's", memory, row.memory)
    for cache, most in row.compile_s.items():
        yield Bound(f"seconds to compile, {cache}", figures(cache, "compile_s"), most)


def is_settled(measurement):
    """Whether most of the row's pairs are on one side of each bound."""
    pairs = measurement.row.pairs
    return len(measurement.pairs) >= pairs or all(
        _has_majority(bound, pairs) for bound in bounds(measurement)
    )


def _has_majority(bound, pairs):
    held = sum(map(bound.holds, bound.figures))
    return max(held, len(bound.figures) - held) > pairs / 2


def misses(measurement):
    yield from measurement.disagreements()
    for peer in measurement.lost_peers.keys() & measurement.row.peer_targets.keys():
        yield f"the peer {peer} fails"
    for bound in bounds(measurement):
        if not bound.holds(statistics.median(bound.figures)):
            yield str(bound)
