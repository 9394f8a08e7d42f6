"""Costs of driving TensorFlow from Python: `eager`, `per_call` and `retrace`."""

from collections import defaultdict
from collections.abc import Iterator

from stepfuse.diagnostics.why.costs import Costs, Use
from stepfuse.diagnostics.why.findings.finding import Finding, about, duration
from stepfuse.diagnostics.why.lines import Line, outermost_loop
from stepfuse.diagnostics.why.record import Activity, KerasCalls, Sample, Traces

_LEAST_CALLS = 5
_FEW_STEPS = 8
_MOSTLY = 0.8
_REMOVED = "removes this cost"
_ONE_CALL = (
    "Pass all the rows in one call. If they come one at a time, call "
    "tf.function(model) on each, made once outside the loop."
)
_ONE_FIT = "Gather the batches and pass them in one call, compiled with steps_per_execution=32."


def find(costs: Costs) -> Iterator[Finding]:
    repeated, eager = defaultdict(list), defaultdict(list)
    for sample in costs.record.samples:
        if sample.activity is Activity.START_UP or not sample.stack:
            continue
        if sample.keras_calls and is_per_call(sample.keras_calls):
            repeated[sample.keras_calls].append(sample)
        elif loop := _eager_loop(sample):
            eager[loop].append(sample)
    yield from (_keras_calls(costs, calls, samples) for calls, samples in repeated.items())
    yield from (_eager(costs, loop, samples) for loop, samples in eager.items())
    # The functions that Keras makes at each call are part of that call's cost.
    stacks = {calls.stack for calls in repeated}
    for traces in costs.record.traces.values():
        if traces.is_repeated and traces.stack and traces.stack not in stacks:
            yield _retrace(traces)


def is_per_call(calls: KerasCalls) -> bool:
    return calls.count >= _LEAST_CALLS and calls.steps <= _FEW_STEPS * calls.count


def _keras_calls(costs: Costs, calls: KerasCalls, samples: list[Sample]) -> Finding:
    uses = costs.split(samples)
    seconds = sum(uses.values())
    first_traces_s = uses[Use.TRACING] - sum(
        traces.later_s
        for traces in costs.record.traces.values()
        if traces.stack == calls.stack and traces.is_repeated
    )
    seconds -= max(0.0, first_traces_s)
    return Finding(
        "per_call",
        calls.stack[0],
        seconds - uses[Use.ARITHMETIC],
        False,
        f"{calls.method} was called {calls.count:,} times, at {duration(seconds / calls.count)} a "
        f"call, for about {duration(uses[Use.ARITHMETIC] / calls.count)} of arithmetic.",
        _ONE_CALL if calls.method.startswith("predict") else _ONE_FIT,
        _REMOVED,
    )


def _eager_loop(sample: Sample) -> Line | None:
    """The loop that repeats this sample's eager ops, if it has any."""
    if sample.activity not in (Activity.DISPATCH, Activity.LIBRARY) or sample.in_function:
        return None
    if sample.keras_calls:
        return sample.keras_calls.stack[0] if sample.in_step else None
    return outermost_loop(sample.stack)


def _eager(costs: Costs, loop: Line, samples: list[Sample]) -> Finding:
    record, uses = costs.record, costs.split(samples)
    total, lost = sum(uses.values()), uses[Use.DISPATCH] + uses[Use.PYTHON]
    ops = "ops"
    if record.eager_ops_seen and record.eager_seen_s:
        in_ops_s = uses[Use.DISPATCH] + uses[Use.ARITHMETIC]
        ops = f"{about(in_ops_s * record.eager_ops_seen / record.eager_seen_s)} ops"
    spent = (
        f"ran {ops} one at a time, in {duration(total)}; about {lost / total:.0%} of it is overhead"
    )
    if samples[0].keras_calls:
        advice = "Compile the model without run_eagerly, and leave run_functions_eagerly off."
        return Finding("eager", loop, lost, False, f"Its steps {spent}.", advice, "leaves it")
    in_layers = [sample for sample in samples if sample.in_layer]
    if costs.seconds(in_layers) > _MOSTLY * total:
        evidence = f"The loop at {loop} calls a model eagerly, which {spent}."
        line = _hottest(costs, in_layers)
        return Finding("per_call", line, lost, False, evidence, _ONE_CALL, _REMOVED)
    return Finding(
        "eager",
        _hottest(costs, samples),
        lost,
        False,
        f"The loop at {loop} {spent}.",
        "Move the step into a function decorated with @tf.function. Keep printing, NumPy and "
        "Python state outside it: inside, they would run only once.",
        "removes this cost, except in statements that need a Python value",
    )


def _hottest(costs: Costs, samples: list[Sample]) -> Line:
    lines: dict[Line, float] = defaultdict(float)
    for sample in samples:
        lines[sample.stack[0]] += costs.record.samples[sample]
    return max(lines, key=lines.__getitem__)


def _retrace(traces: Traces) -> Finding:
    name = f"{traces.name} ({traces.definition})" if traces.definition else traces.name
    evidence = f"{name} was traced {traces.count:,} times: "
    if traces.changes.total() * 2 < traces.count:
        evidence += "its arguments stayed alike, but it was wrapped in a new tf.function each time."
        advice = (
            "Make the tf.function, or the model or dataset that has it, once, outside the loop."
        )
    else:
        argument = traces.changes.most_common(1)[0][0]
        before, after = traces.examples[argument]
        evidence += f"its argument `{argument}` kept changing, last from {before} to {after}."
        if "TensorSpec" in after:
            advice = "Give tf.function an input_signature with None for the extents that vary."
        else:
            advice = f"Pass `{argument}` as a tensor: each new Python value is traced anew."
    outcome = "removes this cost if the function is pure"
    return Finding("retrace", traces.stack[0], traces.later_s, True, evidence, advice, outcome)
