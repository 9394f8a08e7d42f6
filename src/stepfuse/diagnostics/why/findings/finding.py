"""A finding, and the words that findings share."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from stepfuse.diagnostics.lines import Line
from stepfuse.diagnostics.why.costs import Costs
from stepfuse.diagnostics.why.record import Function, Sample

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")
_REMOVED, _NOTICEABLE = 0.7, 0.1


@dataclass(frozen=True)
class Finding:
    kind: str
    line: Line
    seconds: float
    is_measured: bool  # Otherwise the seconds are an estimate.
    evidence: str  # Figures after "about" are estimates.
    advice: str
    saving: float  # Of those seconds, what `stepfuse run` is estimated to save.
    function: Function | None = None  # The one that `run` would compile for it.

    @property
    def promised_s(self) -> float:
        saving = min(self.saving, self.seconds)
        return saving if saving > _NOTICEABLE * self.seconds else 0.0

    @property
    def with_stepfuse(self) -> str:
        """The end of a sentence that begins with `stepfuse run`."""
        prospect = self.function and self.function.prospect
        if self.promised_s > _REMOVED * self.seconds:
            words = f"removes this cost, which saves about {duration(self.promised_s)}"
        else:
            words = "does not help here"
            words = f"saves about {duration(self.promised_s)} of it" if self.promised_s else words
            words += f": {prospect.obstacle}" if prospect and prospect.obstacle else ""
        return f"{words}. {prospect.placement}" if prospect and prospect.placement else words


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def largest(costs: Costs, samples: Iterable[Sample], key: Callable[[Sample], _Key]) -> _Key:
    """The key under which these samples have most of their time."""
    groups = grouped(samples, key)
    return max(groups, key=lambda each: costs.seconds(groups[each]))


def own_line(sample: Sample) -> Line:
    return sample.stack[0]


def mostly_in(costs: Costs, samples: list[Sample]) -> str:
    """A sentence that names the library call which holds the most time at the costliest line."""
    here = grouped(samples, own_line)[largest(costs, samples, own_line)]
    call = largest(costs, here, lambda sample: sample.call)
    return f" The costliest call is {call}." if call else ""


def duration(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.1f} s"


def about(count: float) -> str:
    """An estimated count, to two figures."""
    return f"about {max(1.0, float(f'{count:.2g}')):,.0f}"
