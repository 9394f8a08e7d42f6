"""Whether a step has enough arithmetic: `small_step` and `compute_bound`."""

import math
from collections import defaultdict
from collections.abc import Iterator

from stepfuse.diagnostics.why.costs import Costs, Use
from stepfuse.diagnostics.why.findings import in_graph
from stepfuse.diagnostics.why.findings.finding import Finding, about, compiles, duration
from stepfuse.diagnostics.why.findings.in_python import is_per_call
from stepfuse.diagnostics.why.lines import Line, Stack, line_passing
from stepfuse.diagnostics.why.record import Activity, Function, Sample

_LEAST_STEPS = 20
_LEAST_OVERHEAD = 0.55  # To be a finding, as a multiple of the time in arithmetic.
_GPU_LAUNCH_S = 10e-6
_REGION_SHARE = 0.4  # With this much of a graph in a loop or branch, that is the thing to mend.
_PAYS = 4  # A step pays for its overhead with this many times as much arithmetic.
_MOST_GROWTH = 32


def find_small(costs: Costs) -> Iterator[Finding]:
    by_origin = defaultdict(list)
    for sample in costs.record.samples:
        if sample.stack and _is_in_step(sample):
            by_origin[sample.stack].append(sample)
    for stack, samples in by_origin.items():
        if calls := [sample for sample in samples if sample.function]:
            busiest = max(calls, key=costs.record.samples.__getitem__)
            assert busiest.function
            yield from _small_step(costs, stack, samples, busiest.function)


def _is_in_step(sample: Sample) -> bool:
    if sample.keras_calls:
        return not is_per_call(sample.keras_calls) and not sample.in_step
    return sample.activity is Activity.GRAPH or sample.in_function


def _small_step(
    costs: Costs, stack: Stack, samples: list[Sample], function: Function
) -> Iterator[Finding]:
    cost, uses = costs.functions[function], costs.split(samples)
    in_regions_s = sum(finding.seconds for finding in in_graph.find_in_regions(cost))
    overhead, arithmetic = uses[Use.DISPATCH] + uses[Use.PYTHON], uses[Use.ARITHMETIC]
    if (
        function.calls < _LEAST_STEPS
        or overhead < _LEAST_OVERHEAD * arithmetic
        or in_regions_s > _REGION_SHARE * cost.seconds * (1 - cost.shares[Use.TRACING])
    ):
        return
    here = [sample for sample in samples if sample.function is function]
    steps = function.calls * costs.seconds(here) / cost.seconds
    ops = sum(node.runs_per_call for node in cost.nodes)
    fused = _ops_under_xla(function)
    what = f"{about(fused)} ops, compiled by XLA" if fused else f"{about(ops)} ops"
    evidence = (
        f"Each of {round(steps):,} steps ran {what}: about "
        f"{duration(arithmetic / steps)} of arithmetic under {duration(overhead / steps)} of "
        "overhead."
    )
    arithmetic = max(arithmetic, overhead / _MOST_GROWTH)
    if function.batch_size:
        size = _grown(function.batch_size, _PAYS * overhead / arithmetic)
        launches = steps * ops * _GPU_LAUNCH_S
        gpu = _grown(function.batch_size, _PAYS * (overhead + launches) / arithmetic)
        evidence += f" A step would pay for that from a batch of about {size:,}, "
        evidence += f"and for a GPU from about {gpu:,}."
        advice = f"Raise the batch size from {function.batch_size:,} to {size:,} or more, and "
        advice += "retune the learning rate. To keep the batch, "
    else:
        advice = "Do more in each call: "
    if samples[0].keras_calls:
        advice += "compile with steps_per_execution=32."
    else:
        advice += "run many steps in one call, with a loop inside the graph."
    line = line_passing("batch_size", stack) or stack[0]
    lost = overhead - in_regions_s
    outcome = compiles(cost.op_types) + _placement(function)
    yield Finding("small_step", line, lost, False, evidence, advice, outcome)


def _ops_under_xla(function: Function) -> float:
    """The profiler sees all that XLA has compiled as one kernel, so these are the graph's."""
    from stepfuse.devices.placement import uses_xla
    from stepfuse.graph import cost, model

    if not hasattr(source := function.profile.source, "structured_outputs"):
        return 0
    graph = model.read(source)
    return cost.OpCounter().count(graph.nodes) if uses_xla(graph) else 0


def _placement(function: Function) -> str:
    from stepfuse.devices import placement

    source = function.profile.source
    chosen = placement.predict(source) if hasattr(source, "structured_outputs") else None
    if not chosen:
        return ""
    return f". It runs this step on the {chosen.device.upper()}: {chosen.because}"


def _grown(batch_size: int, factor: float) -> int:
    return 2 ** math.ceil(math.log2(batch_size * factor))


def find_busy(costs: Costs) -> Iterator[Finding]:
    arithmetic = costs.uses[Use.ARITHMETIC]
    samples = [sample for sample in costs.record.samples if sample.stack]
    if arithmetic <= costs.running_s / 2 or not samples:
        return
    hottest = max(samples, key=lambda sample: costs.split([sample])[Use.ARITHMETIC])
    line, busiest = hottest.stack[0], hottest.function
    ops, by_line = defaultdict[str, float](float), defaultdict[Line, float](float)
    for cost in costs.functions.values():
        for node in cost.nodes:
            ops[node.kernel.op] += node.arithmetic_s
            by_line[(node.origin and node.origin.line) or line] += node.arithmetic_s
    evidence = f"About {arithmetic / costs.running_s:.0%} of the running time is arithmetic"
    if largest := sorted((op for op in ops if ops[op]), key=lambda op: -ops[op])[:3]:
        evidence += ": " + ", ".join(f"{op} {ops[op] / arithmetic:.0%}" for op in largest)
    yield Finding(
        "compute_bound",
        max(by_line, key=by_line.__getitem__, default=line),
        arithmetic,
        False,
        evidence + ".",
        "There is little overhead to remove. Use a smaller model or input, or a faster device.",
        "can only trim it, by fusing ops" + (_placement(busiest) if busiest else ""),
    )
