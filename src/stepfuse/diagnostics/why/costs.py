"""Turns the record into seconds: by what they were spent on, by line and by graph node."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field

from stepfuse.diagnostics.why.graphs import GraphIndex, Origin
from stepfuse.diagnostics.why.lines import Line, outermost_loop
from stepfuse.diagnostics.why.record import (
    EMPTY_KERNEL_S,
    Activity,
    Function,
    Kernel,
    Record,
    Sample,
)

# Dispatch is what is left of a call after its arithmetic, within these bounds. Beyond them the time
# is in kernels that the profiler missed: ones longer than its window, or compiled by XLA.
_SLOWEST_NODE_S, _SLOWEST_CALL_S, _SLOWEST_EAGER_OP_S = 50e-6, 3e-3, 1e-3
# Typical costs, by which a call's dispatch is shared out.
_SCHEDULING_S, _CALL_S = 1e-6, 50e-6


class Use(enum.Enum):
    ARITHMETIC = "arithmetic"
    DISPATCH = "dispatch of ops"
    PYTHON = "Python"
    INPUT = "waiting for input"
    TRACING = "tracing"
    START_UP = "start-up"


Shares = dict[Use, float]

_USES = {
    Activity.START_UP: Use.START_UP,
    Activity.TRACING: Use.TRACING,
    Activity.DATASET: Use.DISPATCH,
    Activity.LIBRARY: Use.PYTHON,
    Activity.SCRIPT: Use.PYTHON,
    Activity.INPUT: Use.INPUT,
}


@dataclass(frozen=True)
class Node:
    """A graph node over the whole run, estimated from the profiler's windows."""

    kernel: Kernel
    origin: Origin | None
    runs_per_call: float
    dispatch_s: float
    arithmetic_s: float

    @property
    def seconds(self) -> float:
        return self.dispatch_s + self.arithmetic_s


@dataclass
class FunctionCost:
    seconds: float
    shares: Shares
    nodes: list[Node] = field(default_factory=list)
    op_types: set[str] = field(default_factory=set)
    penalty_op_count: int = 0
    preparing_s: float = 0.0  # Tracing the graph and optimizing it.


class Costs:
    def __init__(self, record: Record) -> None:
        self.record = record
        self._eager_shares = _eager_shares(record)
        sampled: dict[Function, float] = defaultdict(float)
        for sample, seconds in record.samples.items():
            if sample.function:
                sampled[sample.function] += seconds
        self.functions = {
            function: _function_cost(function, seconds, record)
            for function, seconds in sampled.items()
        }
        self.uses = self.split(list(record.samples))
        self.total_s = sum(self.uses.values())
        later_traces_s = sum(
            traces.later_s for traces in record.traces.values() if traces.is_repeated
        )
        once_s = self.uses[Use.START_UP] + max(0.0, self.uses[Use.TRACING] - later_traces_s)
        once_s += self.seconds([sample for sample in record.samples if _is_one_off(sample)])
        self.running_s = self.total_s - once_s  # The time that a longer training has more of.

    def split(self, samples: list[Sample]) -> Shares:
        """The seconds of these samples, by use."""
        uses = dict.fromkeys(Use, 0.0)
        for sample in samples:
            for use, share in self._shares(sample).items():
                if use is Use.INPUT and sample.keras_calls and sample.keras_calls.on_arrays:
                    use = (
                        Use.DISPATCH
                    )  # Keras only slices the arrays: there is no pipeline to mend.
                uses[use] += share * self.record.samples[sample]
        return uses

    def seconds(self, samples: list[Sample]) -> float:
        return sum(self.record.samples[sample] for sample in samples)

    def by_line(self) -> dict[Line, float]:
        """The time of a graph's op goes to the line that made it, not the line that ran it."""
        lines: dict[Line, float] = defaultdict(float)
        kept = {}
        for function, cost in self.functions.items():
            kept[function] = 1.0
            for node in cost.nodes:
                if node.origin and node.origin.line:
                    lines[node.origin.line] += node.seconds
                    kept[function] -= node.seconds / cost.seconds
        for sample, seconds in self.record.samples.items():
            if sample.stack and sample.activity is not Activity.START_UP:
                lines[sample.stack[0]] += seconds * (
                    kept[sample.function] if sample.function else 1
                )
        return lines

    def _shares(self, sample: Sample) -> Shares:
        if sample.function:
            return self.functions[sample.function].shares
        if sample.activity is Activity.DISPATCH:
            return self._eager_shares
        return {_USES[sample.activity]: 1.0}


def dispatch_weight(kernel: Kernel) -> float:
    return kernel.runs * (min(kernel.seconds, EMPTY_KERNEL_S) + _SCHEDULING_S)


def arithmetic_weight(kernel: Kernel) -> float:
    return kernel.runs * max(0.0, kernel.seconds - EMPTY_KERNEL_S)


def _is_one_off(sample: Sample) -> bool:
    """Whether it is the script's own work outside any loop, such as loading its data."""
    is_repeated = sample.keras_calls or outermost_loop(sample.stack)
    return sample.activity is Activity.SCRIPT and not is_repeated


def _eager_shares(record: Record) -> Shares:
    if not record.eager_seen_s:
        return {Use.DISPATCH: 1.0}
    left_s = max(0.0, record.eager_seen_s - record.eager_arithmetic_seen_s)
    dispatch = min(left_s, record.eager_ops_seen * _SLOWEST_EAGER_OP_S) / record.eager_seen_s
    return {Use.DISPATCH: dispatch, Use.ARITHMETIC: 1 - dispatch}


def _function_cost(function: Function, seconds: float, record: Record) -> FunctionCost:
    set_up = min(1.0, function.set_up_s / function.total_s) if function.total_s else 0.0
    shares = {use: share * (1 - set_up) for use, share in _running_shares(function).items()}
    cost = FunctionCost(seconds, shares | {Use.TRACING: set_up})
    cost.preparing_s = function.tracing_s + seconds * set_up
    profile = function.profile
    if profile.kernels:
        index = GraphIndex(profile.source.graph, record.layer_lines)
        kernels = profile.kernels.values()
        dispatch = sum(map(dispatch_weight, kernels)) + profile.calls * _CALL_S
        arithmetic = sum(map(arithmetic_weight, kernels)) or 1.0
        cost.op_types, cost.penalty_op_count = index.op_types, index.penalty_op_count
        cost.nodes = [
            Node(
                kernel,
                index.origin(name),
                kernel.runs / profile.calls,
                seconds * shares[Use.DISPATCH] * dispatch_weight(kernel) / dispatch,
                seconds * shares[Use.ARITHMETIC] * arithmetic_weight(kernel) / arithmetic,
            )
            for name, kernel in profile.kernels.items()
        ]
    return cost


def _running_shares(function: Function) -> Shares:
    profile = function.profile
    if not profile.seconds:
        return {Use.ARITHMETIC: 1.0}  # With no evidence, we blame nothing.
    # Profiling slows a call, but not its arithmetic.
    call_s = max(0.0, function.total_s - function.set_up_s) / function.calls
    unwatched_s = min(profile.seconds, call_s * profile.calls) or profile.seconds
    waiting = profile.input_s / profile.seconds
    runs = sum(kernel.runs for kernel in profile.kernels.values())
    most = (runs * _SLOWEST_NODE_S + profile.calls * _SLOWEST_CALL_S) / profile.seconds
    dispatch = max(0.0, min(1 - waiting - profile.arithmetic_s / unwatched_s, most))
    return {Use.INPUT: waiting, Use.DISPATCH: dispatch, Use.ARITHMETIC: 1 - waiting - dispatch}
