"""Whether a step has enough arithmetic: `small_step`, `kernel` and `compute_bound`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from stepfuse.diagnostics.lines import Line, line_passing
from stepfuse.diagnostics.roles import Activity
from stepfuse.diagnostics.why.costs import OVERHEAD_USES, Costs, Home, Node, Use
from stepfuse.diagnostics.why.findings import in_graph
from stepfuse.diagnostics.why.findings.finding import Finding, about, duration, grouped, largest
from stepfuse.diagnostics.why.forecast import Forecast
from stepfuse.diagnostics.why.record import Function, KerasCalls, Sample

_LEAST_STEPS = 20
_LEAST_OVERHEAD = 0.55  # For a step to be small, as a multiple of the time in arithmetic.
_GPU_LAUNCH_S = 10e-6
_REGION_SHARE = 0.4  # With this much of a graph in a loop or branch, that is the thing to mend.
_PAYS = 4  # A step pays for its overhead with this many times as much arithmetic.
_MOST_GROWTH = 32
_ONE_KERNEL = 0.25  # Of all arithmetic.
_EPOCH_SHARE = 0.4
_LARGE_SHARE = 0.25
_FEWER_CALLS = "Make fewer calls, each on more data."
_EAGER_HOMES = Home.EAGER, Home.LIBRARY_LOOP, Home.PER_CALL


def find(costs: Costs, forecast: Forecast) -> Iterator[Finding]:
    busy = [it for home in _EAGER_HOMES for it in costs.by_home[home]]
    for samples in grouped(costs.by_home[Home.STEP], lambda sample: sample.stack).values():
        calls = [sample for sample in samples if sample.function]
        if calls and (function := largest(costs, calls, lambda sample: sample.function)):
            yield _overhead(costs, forecast, samples, function)
            busy += samples
    if costs.split(busy)[Use.ARITHMETIC] > max(_LARGE_SHARE * costs.running_s, 0.0):
        yield from _arithmetic(costs, forecast, busy)


def _overhead(
    costs: Costs, forecast: Forecast, samples: list[Sample], function: Function
) -> Finding:
    cost, uses, stack = costs.functions[function], costs.split(samples), samples[0].stack
    in_regions_s = sum(it.seconds for it in in_graph.find_in_regions(function, cost, forecast))
    overhead, arithmetic = sum(uses[use] for use in OVERHEAD_USES), uses[Use.ARITHMETIC]
    lost = max(0.0, overhead - in_regions_s)
    saving = forecast.saved(samples, OVERHEAD_USES) * lost / (overhead or 1.0)
    starting = costs.seconds([it for it in samples if it.activity is Activity.DATASET])
    is_mostly_starting = starting > _EPOCH_SHARE * overhead
    if is_busy := overhead < _LEAST_OVERHEAD * arithmetic:
        lost = 0.0  # What is left over from so much arithmetic is within the profile's error.
    if (
        is_busy
        or function.calls < _LEAST_STEPS
        or in_regions_s > _REGION_SHARE * cost.seconds * (1 - cost.shares[Use.TRACING])
    ):
        call = largest(costs, samples, lambda sample: sample.call)
        evidence = f"{call} spent this on calling its graphs and on dispatching their ops."
        if is_mostly_starting:
            evidence = (
                f"{call} spent {duration(starting)} of this on starting passes over its data."
            )
        return Finding(
            "library_call", stack[0], lost, False, evidence, _FEWER_CALLS, saving, function
        )
    line = line_passing("batch_size", stack) or stack[0]
    evidence, size = _small_step(costs, samples, function, overhead, arithmetic)
    advice = _advice(samples[0].keras_calls, function, size)
    if is_mostly_starting:
        evidence += f" {duration(starting)} of the overhead went to starting passes over the data."
        if not (keras_calls := samples[0].keras_calls) or keras_calls.method == "fit":
            advice = "Make fewer, longer epochs: repeat the data, and pass steps_per_epoch."
        elif keras_calls.count > 1:
            advice = _FEWER_CALLS
    return Finding("small_step", line, lost, False, evidence, advice, saving, function)


def _small_step(
    costs: Costs, samples: list[Sample], function: Function, overhead: float, arithmetic: float
) -> tuple[str, int | None]:
    """The evidence, and the size of batch that would pay for the overhead."""
    groups = grouped((it for it in samples if it.function), lambda it: it.function or function)
    steps = sum(
        each.calls * costs.seconds(here) / costs.functions[each].seconds
        for each, here in groups.items()
    )
    ops = sum(node.runs_per_call for node in costs.functions[function].nodes)
    what = f"{about(ops)} ops" if ops else "its ops"
    if function.prospect and function.prospect.uses_xla:  # The profiler sees one kernel.
        what = f"{about(function.prospect.op_count)} ops, compiled by XLA"
    evidence = (
        f"Each of {round(steps):,} steps ran {what}: about {duration(arithmetic / steps)} of "
        f"arithmetic under {duration(overhead / steps)} of overhead."
    )
    if not function.batch_size:
        return evidence, None
    arithmetic, launches = max(arithmetic, overhead / _MOST_GROWTH), steps * ops * _GPU_LAUNCH_S
    size = _grown(function.batch_size, _PAYS * overhead / arithmetic)
    gpu = _grown(function.batch_size, _PAYS * (overhead + launches) / arithmetic)
    evidence += f" A step would pay for that from a batch of about {size:,}, "
    return f"{evidence}and for a GPU from about {gpu:,}.", size


def _advice(calls: KerasCalls | None, function: Function, size: int | None) -> str:
    trains = calls.method == "fit" if calls else function.prospect and function.prospect.trains
    retune, sentences = ", and retune the learning rate" if trains else "", []
    if size:
        sentences += [f"Raise the batch size from {function.batch_size:,} to {size:,}{retune}."]
    lead = "To keep the batch," if size else "Do more in each call:"
    if not calls:
        sentences += [f"{lead} run many steps in one call, with a loop inside the graph."]
    elif calls.steps_per_execution == 1:
        sentences += [f"{lead} compile with steps_per_execution=32."]
    return " ".join(sentences) or "Use larger batches."


def _grown(batch_size: int, factor: float) -> int:
    return 2 ** math.ceil(math.log2(batch_size * factor))


def _arithmetic(costs: Costs, forecast: Forecast, samples: list[Sample]) -> Iterator[Finding]:
    """Each unusual kind of op that stands out, and then the rest."""
    spent = {sample: costs.split([sample])[Use.ARITHMETIC] for sample in samples}
    hottest, total = max(spent, key=spent.__getitem__), sum(spent.values())
    seconds, saving = total, forecast.saved(samples, [Use.ARITHMETIC])
    functions = dict.fromkeys(sample.function for sample in samples if sample.function)
    owners = {id(node): it for it in functions for node in costs.functions[it].nodes}
    by_op = _by([node for it in functions for node in costs.functions[it].nodes], _op_of)
    for op, nodes in [*by_op.items()]:
        if _sum(nodes) > _ONE_KERNEL * total and not (nodes[0].kernel.is_product or "Xla" in op):
            yield (found := _kernel(forecast, by_op.pop(op), owners[id(nodes[0])]))
            seconds, saving = seconds - found.seconds, saving - found.saving
    evidence = f"About {seconds / costs.work_s:.0%} of the time after the imports is arithmetic"
    if top := [(op, _sum(it)) for op, it in by_op.items() if _sum(it) > seconds / 50][:3]:
        evidence += ": " + ", ".join(f"{op} {each / seconds:.0%}" for op, each in top)
    elif hottest.call:
        evidence += f", most of it in {hottest.call}"
    nodes = [node for it in by_op.values() for node in it] if hottest.function else []
    yield Finding(
        "compute_bound",
        _line_of(nodes, hottest.stack[0]),
        seconds,
        False,
        f"{evidence}.",
        "That is the work itself. Use a smaller model or input, or a faster device.",
        saving,
        hottest.function,
    )


def _kernel(forecast: Forecast, nodes: list[Node], function: Function) -> Finding:
    kernel = max(nodes, key=lambda node: node.arithmetic_s).kernel
    is_kept = function.prospect is None or kernel.op in function.prospect.foreign_ops
    return Finding(
        "kernel",
        _line_of(nodes, function.stack[0]),
        _sum(nodes),
        False,
        f"One kind of op stands out: {kernel.op}, at about {duration(kernel.seconds)} a run"
        + (f" on inputs of {kernel.shapes}." if kernel.shapes else "."),
        "Give it less data, or run it less often.",
        0.0 if is_kept else _sum(nodes) * forecast.share_saved(function, Use.ARITHMETIC),
        function,
    )


def _op_of(node: Node) -> str:
    return node.kernel.op


def _line_of(nodes: list[Node], fallback: Line) -> Line:
    return next(iter(_by(nodes, lambda it: (it.origin and it.origin.line) or fallback)), fallback)


def _by(nodes: list[Node], key: Callable[[Node], Any]) -> dict[Any, list[Node]]:
    """The group with the most arithmetic first."""
    return dict(sorted(grouped(nodes, key).items(), key=lambda item: -_sum(item[1])))


def _sum(nodes: list[Node]) -> float:
    return sum(node.arithmetic_s for node in nodes)
