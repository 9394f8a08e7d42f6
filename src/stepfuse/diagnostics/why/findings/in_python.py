"""Costs of driving TensorFlow from Python: `eager`, `library_loop`, `per_call` and `retrace`."""

from collections.abc import Iterator

from stepfuse.diagnostics.lines import Line, outermost_loop
from stepfuse.diagnostics.roles import Role
from stepfuse.diagnostics.why.costs import OVERHEAD_USES, Costs, Home, Use
from stepfuse.diagnostics.why.findings.finding import (
    Finding,
    about,
    duration,
    grouped,
    largest,
    mostly_in,
    own_line,
)
from stepfuse.diagnostics.why.forecast import Forecast
from stepfuse.diagnostics.why.record import KerasCalls, Maker, Sample, Traces

_MOSTLY = 0.8
_ONE_CALL = (
    "Pass all the rows in one call. If they come one at a time, call "
    "tf.function(model) on each, made once outside the loop."
)
_OUTSIDE = "Keep printing, NumPy and Python state outside it: inside, they would run only once."
_TRACED_ANEW = {
    Maker.SCRIPT: (
        "its arguments stayed alike, but it was wrapped in a new tf.function each time.",
        "Make the tf.function once, outside the loop.",
    ),
    Maker.KERAS: (
        "each new model, and each `compile`, has graphs of its own.",
        "Keep one compiled model, and give it other weights with set_weights or load_weights.",
    ),
    Maker.DATASET: (
        "each new dataset traces its functions again.",
        "Make the dataset once, outside the loop.",
    ),
    Maker.LIBRARY: (
        "the library makes a new graph each time that this line calls it.",
        "Call it less often, or inside a function that is decorated with @tf.function.",
    ),
}


def find(costs: Costs, forecast: Forecast) -> Iterator[Finding]:
    homes = costs.by_home
    for calls, samples in grouped(homes[Home.PER_CALL], lambda it: it.keras_calls).items():
        assert calls
        yield _keras_calls(costs, forecast, calls, samples)
    for loop, samples in grouped(homes[Home.EAGER], _loop_of).items():
        yield _eager(costs, forecast, loop, samples)
    for loop, samples in grouped(homes[Home.LIBRARY_LOOP], _library_line).items():
        yield _library_loop(costs, forecast, loop, samples)
    in_steps = [it for it in homes[Home.STEP] if it.traces and it.traces.is_repeated]
    for traces, samples in grouped(homes[Home.RETRACE] + in_steps, lambda it: it.traces).items():
        if traces and traces.stack:
            yield _retrace(traces, costs.split(samples), forecast.saved(samples, [Use.TRACING]))


def _keras_calls(
    costs: Costs, forecast: Forecast, calls: KerasCalls, samples: list[Sample]
) -> Finding:
    """The functions that Keras makes at each call are part of that call's cost."""
    uses = costs.split(samples)
    seconds = sum(uses.values())
    first_traces_s = uses[Use.TRACING] - sum(
        traces.later_s
        for traces in costs.record.traces.values()
        if traces.stack == calls.stack and traces.is_repeated
    )
    seconds -= max(0.0, first_traces_s)
    advice = "Gather the batches and pass them in one call"
    advice += ", compiled with steps_per_execution=32." if calls.steps_per_execution == 1 else "."
    return Finding(
        "per_call",
        calls.stack[0],
        seconds - uses[Use.ARITHMETIC],
        False,
        f"{calls.method} was called {calls.count:,} times, at {duration(seconds / calls.count)} a "
        f"call, for about {duration(uses[Use.ARITHMETIC] / calls.count)} of arithmetic.",
        _ONE_CALL if calls.method.startswith("predict") else advice,
        forecast.saved(samples, [use for use in Use if use is not Use.ARITHMETIC]),
    )


def _loop_of(sample: Sample) -> Line:
    """The loop that repeats this sample's eager ops."""
    is_keras = sample.keras_calls
    return is_keras.stack[0] if is_keras else outermost_loop(sample.stack) or sample.stack[0]


def _library_line(sample: Sample) -> Line:
    return sample.library_loop[1] if sample.library_loop else sample.stack[0]


def _one_at_a_time(costs: Costs, samples: list[Sample]) -> tuple[float, str]:
    """The overhead of these eager ops, and words for them."""
    record, uses = costs.record, costs.split(samples)
    total, lost = sum(uses.values()), sum(uses[use] for use in OVERHEAD_USES)
    ops = "ops"
    if record.eager_ops_seen and record.eager_seen_s:
        in_ops_s = uses[Use.DISPATCH] + uses[Use.ARITHMETIC]
        ops = f"{about(in_ops_s * record.eager_ops_seen / record.eager_seen_s)} ops"
    words = f"ran {ops} one at a time, in {duration(total)}"
    return lost, f"{words}; about {lost / total:.0%} of it is overhead"


def _eager(costs: Costs, forecast: Forecast, loop: Line, samples: list[Sample]) -> Finding:
    (lost, spent), saving = _one_at_a_time(costs, samples), forecast.saved(samples, OVERHEAD_USES)
    if calls := samples[0].keras_calls:
        advice = "Compile the model without run_eagerly, and leave run_functions_eagerly off."
        if not calls.is_told_to_run_eagerly:
            advice = "Keras cannot trace this model. Move what stops it into the input pipeline."
        return Finding("eager", loop, lost, False, f"Its steps {spent}.", advice, saving)
    in_layers = [sample for sample in samples if sample.has(Role.LAYER)]
    if costs.seconds(in_layers) > _MOSTLY * costs.seconds(samples):
        evidence = f"The loop at {loop} calls a model eagerly, which {spent}."
        line = largest(costs, in_layers, own_line)
        return Finding("per_call", line, lost, False, evidence, _ONE_CALL, saving)
    advice = "Move the step into a function decorated with @tf.function."
    if any(it.function and _loop_of(it) == loop for it in costs.by_home[Home.STEP]):
        advice = "The loop calls a traced function already. Move these ops into it."
    evidence = f"The loop at {loop} {spent}.{mostly_in(costs, samples)}"
    line = largest(costs, samples, own_line)
    return Finding("eager", line, lost, False, evidence, f"{advice} {_OUTSIDE}", saving)


def _library_loop(costs: Costs, forecast: Forecast, line: Line, samples: list[Sample]) -> Finding:
    lost, spent = _one_at_a_time(costs, samples)
    call = largest(costs, samples, lambda it: (it.library_loop or it.call.split(" > "))[0])
    return Finding(
        "library_loop",
        line,
        lost,
        False,
        f"{call or 'The library'} {spent}.",
        f"If the library allows it, make this call inside a @tf.function. {_OUTSIDE}",
        forecast.saved(samples, OVERHEAD_USES),
    )


def _retrace(traces: Traces, uses: dict[Use, float], saving: float) -> Finding:
    name = f"{traces.name} ({traces.definition})" if traces.definition else traces.name
    if traces.changes.total() * 2 < traces.count or traces.maker is not Maker.SCRIPT:
        cause, advice = _TRACED_ANEW[traces.maker]
    else:
        argument = traces.changes.most_common(1)[0][0]
        before, after = traces.examples[argument]
        cause = f"its argument `{argument}` kept changing, last from {before} to {after}."
        if "TensorSpec" in after:
            advice = "Give tf.function an input_signature with None for the extents that vary."
        else:
            advice = f"Pass `{argument}` as a tensor: each new Python value is traced anew."
    evidence = f"{name} was traced {traces.count:,} times: {cause}"
    return Finding("retrace", traces.stack[0], uses[Use.TRACING], True, evidence, advice, saving)
