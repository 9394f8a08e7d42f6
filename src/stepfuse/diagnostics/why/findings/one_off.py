"""Costs that a longer training has no more of: `tracing`, `model_setup` and `adapt`."""

from collections.abc import Iterator

from stepfuse.diagnostics.why.costs import Costs, Home, Use
from stepfuse.diagnostics.why.findings.finding import (
    Finding,
    duration,
    grouped,
    largest,
    mostly_in,
    own_line,
)
from stepfuse.diagnostics.why.forecast import Forecast
from stepfuse.diagnostics.why.record import Sample


def find(costs: Costs, forecast: Forecast) -> Iterator[Finding]:
    if not costs.is_whole:
        return
    homes = costs.by_home
    first = [it for it in homes[Home.STEP] if not (it.traces and it.traces.is_repeated)]
    if homes[Home.TRACING] or first:
        yield _tracing(costs, forecast, homes[Home.TRACING] + first)
    if samples := homes[Home.MODEL]:
        yield _of_lines(
            costs,
            forecast,
            "model_setup",
            samples,
            "Models were built, saved or loaded",
            "Do that once and keep the model. To start it afresh, put its first weights back "
            "with set_weights.",
        )
    if samples := homes[Home.ADAPT]:
        yield _of_lines(
            costs,
            forecast,
            "adapt",
            samples,
            "Preprocessing layers were adapted to the data",
            "Each call is a pass over the data, a batch at a time. Give it a few large batches, or "
            "pass a vocabulary, mean or variance that you have stored.",
        )


def _of_lines(
    costs: Costs, forecast: Forecast, kind: str, samples: list[Sample], what: str, advice: str
) -> Finding:
    line, count = largest(costs, samples, own_line), len(grouped(samples, own_line))
    evidence = f"{what} {_where(count)}.{mostly_in(costs, samples)}"
    return Finding(
        kind, line, costs.seconds(samples), True, evidence, advice, forecast.saved(samples)
    )


def _where(line_count: int) -> str:
    return "at this line" if line_count == 1 else f"at {line_count} lines, most of all this one"


def _tracing(costs: Costs, forecast: Forecast, samples: list[Sample]) -> Finding:
    """A trace runs the model's own lines, so its line is the one that started it."""
    groups = grouped(samples, lambda it: ((it.traces and it.traces.stack) or it.stack)[0])
    lines = {line: costs.split(group)[Use.TRACING] for line, group in groups.items()}
    seconds = sum(lines.values())
    optimizing = costs.split([it for it in samples if it.function])[Use.TRACING]
    count = sum(it.count for it in costs.record.traces.values() if not it.is_repeated)
    return Finding(
        "tracing",
        max(lines, key=lines.__getitem__),
        seconds,
        False,
        f"Graphs were made {_where(sum(each > seconds / 20 for each in lines.values()))}: "
        f"{count:,} in all. About {duration(optimizing)} of this went to optimizing them at their "
        "first calls.",
        "This is paid once for each graph, however long it then runs. Each new model, and each "
        "new shape such as that of a short last batch, makes another.",
        forecast.saved(samples, [Use.TRACING]),
    )
