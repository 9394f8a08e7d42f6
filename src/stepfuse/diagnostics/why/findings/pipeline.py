"""Waiting for batches: `input_pipeline`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stepfuse.diagnostics.why.costs import Costs, Use, arithmetic_weight, dispatch_weight
from stepfuse.diagnostics.why.findings.finding import Finding, compiles
from stepfuse.diagnostics.why.findings.in_python import is_per_call
from stepfuse.diagnostics.why.graphs import GraphIndex
from stepfuse.diagnostics.why.lines import Line
from stepfuse.diagnostics.why.record import Record, Stage

# Stages whose time is that of their function, or of waiting for another thread.
_PASSIVE = re.compile("Root|Model|Prefetch|Parallel|Map|Filter|Generator|Interleave")
_LEAVES_IT = "leaves it"


class _Cause(NamedTuple):
    weight: float
    line: Line
    words: str
    advice: str
    with_stepfuse: str


def find(costs: Costs) -> Iterator[Finding]:
    record = costs.record
    samples = [
        sample
        for sample in record.samples
        if sample.stack and not (sample.keras_calls and is_per_call(sample.keras_calls))
    ]
    waits = {sample: costs.split([sample])[Use.INPUT] for sample in samples}
    if not (seconds := sum(waits.values())):
        return
    longest = max(waits, key=waits.__getitem__)
    advice = "End the pipeline with .prefetch(tf.data.AUTOTUNE), and .cache() what does not change."
    unknown = _Cause(0.0, longest.stack[0], "No one stage stands out.", advice, _LEAVES_IT)
    cause = _python_cause(record, seconds) or max(
        (unknown, *_dataset_causes(record), *_function_causes(record)), key=lambda each: each.weight
    )
    evidence = f"{longest.stack[0]} waited for batches {seconds / costs.running_s:.0%} of the time."
    yield Finding(
        "input_pipeline",
        cause.line,
        seconds,
        not longest.function,
        f"{evidence} {cause.words}",
        cause.advice,
        cause.with_stepfuse,
    )


def _python_cause(record: Record, waited_s: float) -> _Cause | None:
    lines = record.other_threads_s
    if sum(lines.values()) < waited_s / 2:
        return None
    return _Cause(
        sum(lines.values()),
        max(lines, key=lines.__getitem__),
        "The slow stage is a Python generator or py_function, most of all this line.",
        "Prepare the data once, or write the stage with TensorFlow ops in Dataset.map. A Keras "
        "PyDataset can take workers= and use_multiprocessing=True.",
        _LEAVES_IT,
    )


def _dataset_causes(record: Record) -> Iterator[_Cause]:
    for kind, seconds in record.dataset_seen_s.items():
        line = record.dataset_lines.get(re.sub(r"V\d+$|Impl$", "", kind))
        if line and not _PASSIVE.search(kind):
            advice = "Put .cache() after it if its output fits in memory, and .prefetch() last."
            yield _Cause(seconds, line, f"The slowest stage is {kind}.", advice, _LEAVES_IT)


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
        "Write the function on whole tensors and apply it after .batch(), with "
        "num_parallel_calls=tf.data.AUTOTUNE. If it draws nothing at random, .cache() its result.",
        compiles(index.op_types, "removes the function's overhead"),
    )
