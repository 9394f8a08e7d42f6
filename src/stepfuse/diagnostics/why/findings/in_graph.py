"""Costs inside a traced function: `graph_loop`, `short_loop`, `branch` and `regularizer`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rich import filesize

from stepfuse.diagnostics.lines import Line
from stepfuse.diagnostics.why.costs import Costs, FunctionCost, Node, Use
from stepfuse.diagnostics.why.findings.finding import Finding, about, duration
from stepfuse.diagnostics.why.forecast import Forecast
from stepfuse.diagnostics.why.graphs import Region
from stepfuse.diagnostics.why.record import Function

_LEAST_RUNS = 4  # A branch taken fewer times in a step is no cause of anything.
_SMALL_INPUT_BYTES = 32 << 10  # A kernel that reads less takes longer to set up than to compute.
_ELEMENT_BYTES = {"double": 8, "int64": 8, "half": 2, "bfloat16": 2, "uint8": 1, "bool": 1}


def find(costs: Costs, forecast: Forecast) -> Iterator[Finding]:
    for function, cost in costs.functions.items():
        yield from find_in_regions(function, cost, forecast)
        yield from _with_savings(_find_penalty(costs, function, cost), function, forecast)
    for line, count in costs.record.short_loops.items():
        yield Finding(
            "short_loop",
            line,
            0.0,
            True,
            f"By its constant bounds this loop {'runs once' if count else 'never runs'}. If it was "
            "meant to do more, the script is fast because it skips that work.",
            "Check the bounds. The arguments of tf.range are the start, the limit and the step.",
            0.0,
        )


def find_in_regions(function: Function, cost: FunctionCost, forecast: Forecast) -> list[Finding]:
    return _with_savings(_regions(cost), function, forecast)


def _with_savings(
    found: Iterator[Finding], function: Function, forecast: Forecast
) -> list[Finding]:
    """They are mostly dispatch."""
    findings = [*found]
    share = forecast.share_saved(function, Use.DISPATCH) if findings else 0.0
    return [replace(it, saving=share * it.seconds, function=function) for it in findings]


def _regions(cost: FunctionCost) -> Iterator[Finding]:
    """One finding for each nest of loops, and each branch that is in no loop."""
    nests = defaultdict(list)
    for node in cost.nodes:
        if node.origin and (regions := node.origin.regions):
            nests[next((each for each in regions if each.is_loop), regions[0])].append(node)
    for region, nodes in nests.items():
        if region.is_loop:
            yield _loop(nodes)
        elif (runs := _branch_runs(nodes)) >= _LEAST_RUNS:
            yield _branch(region, nodes, runs, cost)


def _loop(nodes: list[Node]) -> Finding:
    loops = defaultdict(list)
    for node in nodes:
        assert node.origin
        loops[[region for region in node.origin.regions if region.is_loop][-1]].append(node)
    worst, *others = sorted(loops, key=lambda loop: -_lost_s(loops[loop]))
    evidence = f"This loop {_describe_loop(loops[worst])}."
    if others:
        evidence += f" The one at {others[0].line} {_describe_loop(loops[others[0]])}."
    if worst.is_layer:
        advice = "Give the layer a larger batch, or unroll=True if its sequences are short."
    else:
        advice = (
            "Work on whole tensors: build all indices at once for a single gather or scatter, use "
            "tf.where for a condition, or wrap the body in tf.vectorized_map."
        )
    seconds = _lost_s(nodes)
    return Finding("graph_loop", worst.line, seconds, False, evidence, advice, 0.0)


def _describe_loop(nodes: list[Node]) -> str:
    tests = [node.runs_per_call for node in nodes if node.kernel.op == "LoopCond"]
    iterations = max(tests or [node.runs_per_call for node in nodes])
    words = (
        f"ran {about(iterations)} times a step, {about(_runs(nodes) / iterations)} ops each time"
    )
    gathers = [node for node in nodes if "Gather" in node.kernel.op]
    scatters = [node for node in nodes if "Scatter" in node.kernel.op]
    counts = [
        f"{count} {name}{'s' * (count > 1)}"
        for name, group in (("gather", gathers), ("scatter", scatters))
        if group and (count := max(1, round(_runs(group) / iterations)))
    ]
    if counts:
        words += f", with {' and '.join(counts)}"
    copies = [node for node in scatters if node.kernel.op.startswith("TensorScatter")]
    sizes = [size for node in copies for size in _input_bytes(node.kernel.shapes)[:1]]
    if size := max(sizes, default=0):
        words += f" that can copy {filesize.decimal(size)}"
    return words


def _lost_s(nodes: list[Node]) -> float:
    """Overhead, and the copying that working on whole tensors would not need."""
    return sum(
        node.seconds
        if re.search("Gather|Scatter|TensorList", node.kernel.op)
        else _overhead_s(node)
        for node in nodes
    )


def _branch_runs(nodes: list[Node]) -> float:
    """Over every copy of the branch. Each has some node that runs whichever side is taken."""
    copies = defaultdict[object, float](float)
    for node in nodes:
        if node.origin and node.origin.branch and not node.origin.is_gradient:
            copies[node.origin.branch] = max(copies[node.origin.branch], node.runs_per_call)
    return sum(copies.values())


def _branch(region: Region, nodes: list[Node], runs: float, cost: FunctionCost) -> Finding:
    """It is in no loop, so the graph has a copy of it for each time that it is taken."""
    preparing_s = cost.preparing_s * len(nodes) / len(cost.nodes)
    return Finding(
        "branch",
        region.line,
        sum(map(_overhead_s, nodes)) + preparing_s,
        False,
        f"This branch was taken {about(runs)} times a step, in {about(_runs(nodes))} ops. Its "
        f"copies took about {duration(preparing_s)} to trace and optimize.",
        "Compute both sides for the whole batch, and choose between them with tf.where.",
        0.0,
    )


def _overhead_s(node: Node) -> float:
    """What one op over the whole batch would spare."""
    is_small = 0 < sum(_input_bytes(node.kernel.shapes)) < _SMALL_INPUT_BYTES
    return node.seconds if is_small else node.dispatch_s


def _find_penalty(costs: Costs, function: Function, cost: FunctionCost) -> Iterator[Finding]:
    nodes = [node for node in cost.nodes if node.origin and node.origin.is_penalty]
    if not nodes or not function.stack:
        return
    own_lines = Counter(node.origin.line for node in nodes if node.origin and node.origin.line)
    lines: Counter[Line] = costs.record.regularized_lines or own_lines
    seconds = sum(node.seconds for node in nodes)
    yield Finding(
        "regularizer",
        max(lines, key=lines.__getitem__, default=function.stack[0]),
        seconds,
        False,
        f"The penalty and its gradient add {cost.penalty_op_count:,} ops to each step, and about "
        f"{duration(seconds / function.calls)} on this device: {seconds / cost.seconds:.0%} of it.",
        "For L2, drop the regularizer and give the optimizer weight_decay (with plain SGD, twice "
        "the factor trains alike). The reported loss then leaves the penalty out.",
        0.0,
    )


def _runs(nodes: list[Node]) -> float:
    return sum(node.runs_per_call for node in nodes)


def _input_bytes(shapes: str) -> list[int]:
    return [
        _ELEMENT_BYTES.get(dtype, 4) * math.prod(map(int, re.findall(r"\d+", extents)))
        for dtype, extents in re.findall(r"(\w+)\[([\d,]*)\]", shapes)
    ]
