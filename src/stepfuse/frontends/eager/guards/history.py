"""What a statement's earlier traces read, from which the next one learns what keeps changing."""

import itertools
from dataclasses import dataclass, field

from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager.graph_break import GraphBreak, TraceLater

Shape = tuple[int, ...]

# Libraries treat an axis of one apart, to broadcast or squeeze it, so that is never dynamic.
LEAST_DYNAMIC_SIZE = 2


@dataclass
class History:
    """By the expression that each thing was read from."""

    values: dict[str, set[int]] = field(default_factory=dict)
    shapes: dict[str, set[Shape]] = field(default_factory=dict)
    pinned: set[str] = field(default_factory=set)  # Objects that package code gets no replica of.
    forecasts: dict[Shape, Shape] = field(default_factory=dict)  # What a shape was a call ago.
    changing_numbers: set[float] = field(default_factory=set)  # Known to, in the next trace.
    has_forecast: bool = False
    is_last_trace_unused: bool = False

    def note_string(self, source: str, string: str | bytes) -> None:
        """A trace serves one string, so one that never comes back would waste every trace."""
        seen = self.values.setdefault(source, set())
        is_new = seen and hash(string) not in seen
        seen.add(hash(string))
        if is_new and self.is_last_trace_unused:
            if len(seen) == 2:
                raise TraceLater  # The strings may be taking turns.
            raise GraphBreak("a string differs at each visit", Reason.UNSTABLE_GUARDS)

    def expect_to_vary(self, source: str, shape: Shape) -> None:
        """As if its first extent had been seen to change."""
        self.shapes.setdefault(source, set()).add((shape[0] + 1, *shape[1:]))
        self.has_forecast = True

    def shapes_vary(self) -> bool:
        return any(len(seen) > 1 for seen in self.shapes.values())


class DynamicDimensions:
    """Chooses the dimensions that are dynamic in one trace."""

    def __init__(self, history: History, is_on: bool) -> None:
        self.sizes: set[int] = set()  # What those dimensions measure in the traced call.
        self.has_coincidence = False
        self._history, self._is_on = history, is_on
        self._earlier = set(history.shapes)

    def shape(self, source: str, actual: Shape) -> tuple[int | None, ...]:
        """With None for each dynamic dimension. A new input follows the others."""
        seen = self._history.shapes.setdefault(source, set())
        seen.add(actual)
        if actual in self._history.forecasts:
            seen.add(self._history.forecasts[actual])
            self._history.has_forecast = True
        if not self._is_on:
            return actual
        alike = [shape for shape in seen if len(shape) == len(actual)]
        shape = tuple(
            None if size >= LEAST_DYNAMIC_SIZE and self._is_open(source, size, sizes) else size
            for size, sizes in zip(actual, zip(*alike, strict=True), strict=True)
        )
        self.sizes.update(size for size, kept in zip(actual, shape, strict=True) if kept is None)
        self.has_coincidence |= any(
            actual[one] == actual[other] and any(sizes[one] != sizes[other] for sizes in alike)
            for one, other in itertools.combinations(range(len(actual)), 2)
            if shape[one] is None or shape[other] is None
        )
        return shape

    def alike(self, actual: Shape) -> tuple[int | None, ...]:
        """For what is made from things with dynamic dimensions."""
        return tuple(None if size in self.sizes else size for size in actual)

    def _is_open(self, source: str, size: int, seen: Shape) -> bool:
        return len(set(seen)) > 1 or (source not in self._earlier and size in self.sizes)
