"""Turns the record into seconds: by what they were spent on, by line and by graph node."""

import enum
import functools
from collections import defaultdict
from dataclasses import dataclass, field

from stepfuse.diagnostics.lines import Line, outermost_loop
from stepfuse.diagnostics.roles import Activity, Role
from stepfuse.diagnostics.why.graphs import GraphIndex, Origin
from stepfuse.diagnostics.why.record import (
    EMPTY_KERNEL_S,
    Function,
    Kernel,
    Kernels,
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


class Home(enum.Enum):
    """The family of findings that a sample's time goes to."""

    IMPORT, PER_CALL, CALLBACK, ADAPT, MODEL, RETRACE, TRACING = range(7)
    INPUT, METRIC, STEP, LIBRARY_LOOP, EAGER, PYTHON, OTHER = range(7, 14)
    COLLECTION, FREEING = range(14, 16)


Shares = dict[Use, float]
OVERHEAD_USES = Use.DISPATCH, Use.PYTHON

_USES = {
    Activity.IMPORT: Use.START_UP,
    Activity.MODEL: Use.START_UP,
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
    penalty_op_count: int = 0
    preparing_s: float = 0.0  # Tracing the graph and optimizing it.


class Costs:
    def __init__(self, record: Record) -> None:
        self.record, self.is_whole = record, not record.was_cut_short
        self.home = functools.cache(_home)
        self.by_home: dict[Home, list[Sample]] = {home: [] for home in Home}
        for sample in record.samples:
            self.by_home[self.home(sample)].append(sample)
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
        self.work_s = self.total_s - self.seconds(self.by_home[Home.IMPORT])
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
                    use = Use.DISPATCH  # Keras only slices the arrays: no pipeline is to mend.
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
            if sample.stack and sample.activity is not Activity.IMPORT:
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


def _home(sample: Sample) -> Home:
    activity, calls = sample.activity, sample.keras_calls
    if activity is Activity.IMPORT or not sample.stack:
        return Home.IMPORT
    if sample.has(Role.COLLECTING | Role.FREEING):
        return Home.COLLECTION if sample.has(Role.COLLECTING) else Home.FREEING
    if calls and calls.is_per_call:
        return Home.PER_CALL
    if sample.callback or sample.has(Role.ADAPT):
        return Home.CALLBACK if sample.callback else Home.ADAPT
    if activity is Activity.TRACING:
        return Home.RETRACE if sample.traces and sample.traces.is_repeated else Home.TRACING
    if activity in (Activity.MODEL, Activity.SCRIPT):
        return Home.MODEL if activity is Activity.MODEL else Home.PYTHON
    if sample.function or (sample.has(Role.FUNCTION) and not sample.has(Role.STEP)):
        return Home.STEP
    if activity is Activity.INPUT and not (calls and calls.on_arrays):
        return Home.INPUT
    return _eager_home(sample)


def _eager_home(sample: Sample) -> Home:
    if sample.keras_calls and sample.has(Role.STEP):
        return Home.EAGER
    if sample.has(Role.METRIC):
        return Home.METRIC
    if sample.keras_calls or sample.library_loop:
        return Home.STEP if sample.keras_calls else Home.LIBRARY_LOOP
    if outermost_loop(sample.stack):
        return Home.EAGER
    runs_ops = sample.activity is Activity.DISPATCH or sample.has(Role.LAYER)
    return Home.LIBRARY_LOOP if runs_ops and sample.has(Role.PACKAGE) else Home.OTHER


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
    is_fed = function.prospect and function.prospect.reads_iterator and function.total_s
    filling = function.first_extra_s / function.total_s - set_up if is_fed else 0.0
    shares = {use: it * (1 - set_up - filling) for use, it in _running_shares(function).items()}
    shares[Use.INPUT] = shares.get(Use.INPUT, 0.0) + filling
    cost = FunctionCost(seconds, shares | {Use.TRACING: set_up})
    cost.preparing_s = function.tracing_s + seconds * set_up
    profile = function.profile
    named, calls = (profile.kernels, profile.calls) if profile.kernels else (_unseen(function), 1.0)
    if named:
        index = GraphIndex((profile.source or function.source).graph, record.layer_lines)
        kernels = named.values()
        dispatch = sum(map(dispatch_weight, kernels)) + calls * _CALL_S
        arithmetic = sum(map(arithmetic_weight, kernels)) or 1.0
        cost.penalty_op_count = index.penalty_op_count
        cost.nodes = [
            Node(
                kernel,
                index.origin(name),
                kernel.runs / calls,
                seconds * shares[Use.DISPATCH] * dispatch_weight(kernel) / dispatch,
                seconds * shares[Use.ARITHMETIC] * arithmetic_weight(kernel) / arithmetic,
            )
            for name, kernel in named.items()
        ]
    return cost


def _unseen(function: Function) -> Kernels:
    """For a function that no window has caught, the ops of its graph stand for its kernels."""
    kernels, prospect = Kernels(), function.prospect
    for name, runs in prospect.runs.items() if prospect and not prospect.uses_xla else ():
        kernels.add(name, "", EMPTY_KERNEL_S)
        kernels[name].runs = round(runs)
    return kernels


def _running_shares(function: Function) -> Shares:
    profile, prospect = function.profile, function.prospect
    call_s = max(0.0, function.total_s - function.first_extra_s) / function.calls
    if not profile.seconds:
        ops = prospect.op_count if prospect and not prospect.uses_xla else 0
        dispatch = min(1.0, (ops * EMPTY_KERNEL_S + _CALL_S) / (call_s or 1.0))
        return {Use.DISPATCH: dispatch, Use.ARITHMETIC: 1 - dispatch}
    # Profiling slows a call, but not its arithmetic.
    unwatched_s = min(profile.seconds, call_s * profile.calls) or profile.seconds
    waiting = profile.input_s / profile.seconds
    runs = sum(kernel.runs for kernel in profile.kernels.values())
    most = (runs * _SLOWEST_NODE_S + profile.calls * _SLOWEST_CALL_S) / profile.seconds
    dispatch = max(0.0, min(1 - waiting - profile.arithmetic_s / unwatched_s, most))
    return {Use.INPUT: waiting, Use.DISPATCH: dispatch, Use.ARITHMETIC: 1 - waiting - dispatch}
