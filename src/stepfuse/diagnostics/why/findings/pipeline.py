"""Waiting for batches: `input_pipeline`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stepfuse.diagnostics.lines import Line
from stepfuse.diagnostics.why.costs import (
    OVERHEAD_USES,
    Costs,
    Home,
    Use,
    arithmetic_weight,
    dispatch_weight,
)
from stepfuse.diagnostics.why.findings.finding import Finding
from stepfuse.diagnostics.why.forecast import Forecast
from stepfuse.diagnostics.why.graphs import GraphIndex
from stepfuse.diagnostics.why.record import Link, Record, Stage

# Stages whose time is that of their function, or of waiting for another thread.
_PASSIVE = re.compile("Root|Model|Prefetch|Parallel|Map|Filter|Generator|Interleave")
_IN_MEMORY = re.compile("TensorSlice|Range|Zip")
# A map that is waited for so much of the time is at work all along, and sets the steps' pace.
_SETS_THE_PACE = 0.2
_PREFETCH = "end the pipeline with .prefetch(tf.data.AUTOTUNE)"
_STORE = "Do the work once, store the result with Dataset.save, and train from that."


class _Cause(NamedTuple):
    weight: float
    line: Line
    words: str
    advice: str
    is_a_function: bool = False


def find(costs: Costs, forecast: Forecast) -> Iterator[Finding]:
    record, samples = costs.record, costs.by_home[Home.INPUT] + costs.by_home[Home.STEP]
    waits = {sample: costs.split([sample])[Use.INPUT] for sample in samples}
    if not (seconds := sum(waits.values())):
        return
    longest = max(waits, key=waits.__getitem__)
    has = set().union(*(link.kinds for link in record.links.values()))
    advice = _advice(
        {_PREFETCH: "Prefetch" in has, ".cache() what does not change": "Cache" in has}
    )
    unknown = _Cause(0.0, longest.stack[0], "No one stage stands out.", advice)
    cause = _python_cause(record, seconds) or max(
        (unknown, *_dataset_causes(record), *_function_causes(record)), key=lambda each: each.weight
    )
    evidence = f"{longest.stack[0]} waited for batches {seconds / costs.work_s:.0%} of the time."
    beside = costs.split([sample for sample in samples if sample.stack == longest.stack])
    overhead = sum(beside[use] for use in OVERHEAD_USES)
    saving = forecast.saved(samples, [Use.INPUT])
    if cause.is_a_function and seconds > _SETS_THE_PACE * overhead:
        evidence += " The seconds include the steps' overhead, which the wait would only replace."
        saving, seconds = saving * (1 + overhead / seconds), seconds + overhead
    is_measured = not (longest.function or cause.is_a_function)
    evidence = f"{evidence} {cause.words}"
    yield Finding(
        "input_pipeline", cause.line, seconds, is_measured, evidence, cause.advice, saving
    )


def _advice(steps: dict[str, bool]) -> str:
    """Those that the script has not taken."""
    words = "; ".join(step for step, is_taken in steps.items() if not is_taken)
    return f"{words[0].upper()}{words[1:]}." if words else _STORE


def _python_cause(record: Record, waited_s: float) -> _Cause | None:
    lines = record.other_threads_s
    if sum(lines.values()) < waited_s / 2:
        return None
    return _Cause(
        sum(lines.values()),
        max(lines, key=lines.__getitem__),
        "The slow stage is a Python generator or py_function, most of all this line.",
        "Prepare the data once, or write the stage with TensorFlow ops in Dataset.map.",
        True,
    )


def _dataset_causes(record: Record) -> Iterator[_Cause]:
    for kind, seconds in record.dataset_seen_s.items():
        link = record.links.get(re.sub(r"V\d+$|Impl$", "", kind))
        if link and not _PASSIVE.search(kind):
            caching = "put .cache() after it if its output fits in memory"
            is_cached = "Cache" in link.after or "Shuffle" in kind or kind.endswith("Cache")
            advice = _advice({caching: is_cached, _PREFETCH: "Prefetch" in link.after})
            if _IN_MEMORY.match(kind):
                advice = "tf.data handles each row on its own. Slice whole batches from the arrays."
            yield _Cause(seconds, link.line, f"The slowest stage is {kind}.", advice)


def _function_causes(record: Record) -> Iterator[_Cause]:
    for stage in record.stages.values():
        yield _function_cause(record, stage)


def _function_cause(record: Record, stage: Stage) -> _Cause:
    index = GraphIndex(stage.source.graph, {})
    lines: dict[Line, float] = {}
    for name, kernel in record.pipeline_kernels.items():
        if origin := index.origin(name):
            line = origin.regions[0].line if origin.regions else origin.line or stage.line
            lines[line] = lines.get(line, 0) + dispatch_weight(kernel) + arithmetic_weight(kernel)
    hottest = max(lines, key=lines.__getitem__, default=stage.line)
    return _Cause(
        sum(lines.values()),
        stage.line,
        f"The slowest stage is this {stage.name}, and its costliest line is {hottest}.",
        _map_advice(stage.link or Link("", stage.line, frozenset()), index.op_types),
        True,
    )


def _map_advice(link: Link, op_types: set[str]) -> str:
    is_batched = any("Batch" in kind for kind in link.before)
    is_cached = "Cache" in link.after or any("Random" in op for op in op_types)
    steps = {
        "use TensorFlow's ops in place of py_function": "PyFunc" not in str(op_types),
        "write the function on whole tensors, and apply it after .batch()": is_batched,
        "write its loop as ops on whole tensors": not (is_batched and "While" in str(op_types)),
        "give it num_parallel_calls=tf.data.AUTOTUNE": link.kind not in ("Map", "Interleave"),
        "put .cache() after it if its result stays the same": is_cached,
    }
    return _advice(steps)
