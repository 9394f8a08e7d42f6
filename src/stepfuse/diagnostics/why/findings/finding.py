"""A finding, and the words that findings share."""

from dataclasses import dataclass

from stepfuse.backend import core
from stepfuse.diagnostics.why.lines import Line
from stepfuse.graph import version1

# Ops that only join a graph to its caller or to its input pipeline.
_PLUMBING = ("Placeholder", "Iterator", "Optional")


@dataclass(frozen=True)
class Finding:
    kind: str
    line: Line
    seconds: float
    is_measured: bool  # Otherwise the seconds are an estimate.
    evidence: str  # Figures after "about" are estimates.
    advice: str
    with_stepfuse: str  # Whether `stepfuse run` removes the cost.


def compiles(op_types: set[str], outcome: str = "removes this cost") -> str:
    working = (op for op in op_types if not op.startswith(_PLUMBING))
    lacking = sorted(op for op in working if not version1.is_compiled(op, core.lowered_ops()))
    if lacking:
        return f"removes part of it at most: {', '.join(lacking[:3])} stays in TensorFlow"
    return outcome


def duration(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.1f} s"


def about(count: float) -> str:
    """An estimated count, to two figures."""
    return f"about {max(1.0, float(f'{count:.2g}')):,.0f}"
