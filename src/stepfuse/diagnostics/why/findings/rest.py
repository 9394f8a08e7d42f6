"""Time outside steps and their loops: `callback`, `metric`, `python`, `library_call` and others."""

from collections.abc import Iterator

from stepfuse.diagnostics.lines import line_passing, outermost_loop
from stepfuse.diagnostics.why.costs import Costs, Home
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

_MOSTLY = 0.5


def find(costs: Costs, forecast: Forecast) -> Iterator[Finding]:
    homes = costs.by_home
    for samples in grouped(
        homes[Home.CALLBACK], lambda it: it.callback and it.callback[0]
    ).values():
        yield _callback(costs, forecast, samples)
    for home, describe in _DESCRIBERS.items():
        loops = grouped(homes[home], lambda it: outermost_loop(it.stack) or it.stack[0])
        for samples in loops.values():
            if costs.is_whole or outermost_loop(samples[0].stack) or samples[0].keras_calls:
                line, seconds = largest(costs, samples, own_line), costs.seconds(samples)
                kind, evidence, advice = describe(costs, samples)
                yield Finding(kind, line, seconds, True, evidence, advice, forecast.saved(samples))


def _callback(costs: Costs, forecast: Forecast, samples: list[Sample]) -> Finding:
    name, line = largest(costs, samples, lambda sample: sample.callback or ("", None))
    evidence = f"The callback {name} took {duration(costs.seconds(samples))}."
    if line:
        evidence += mostly_in(costs, samples)
    if "Progbar" in name:
        advice = "Pass verbose=2, which prints once an epoch."
    elif "batch" in name:
        advice = "Do its work every few batches, or once an epoch."
    else:
        advice = "Do its work every few epochs, or once after training."
    line = line or line_passing("callbacks", samples[0].stack) or samples[0].stack[0]
    seconds, saving = costs.seconds(samples), forecast.saved(samples)
    return Finding("callback", line, seconds, True, evidence, advice, saving)


def _metric(costs: Costs, samples: list[Sample]) -> tuple[str, str, str]:
    return (
        "metric",
        f"Metrics ran as eager ops.{mostly_in(costs, samples)}",
        "Update them on larger batches or inside a traced step, and read `result` less often.",
    )


def _python(costs: Costs, samples: list[Sample]) -> tuple[str, str, str]:
    in_calls = costs.seconds([sample for sample in samples if sample.call])
    is_own = in_calls < _MOSTLY * costs.seconds(samples)
    loop = outermost_loop(samples[0].stack)
    where = f"in the loop at {loop}, most of all at this line" if loop else "at this line"
    evidence = f"Python ran outside TensorFlow {where}."
    if is_own and loop:
        return "python", evidence, "Work on whole arrays, or do it once and store the result."
    advice = "Do it less often or on less data, or store its result."
    return "python", evidence + ("" if is_own else mostly_in(costs, samples)), advice


def _library_call(costs: Costs, samples: list[Sample]) -> tuple[str, str, str]:
    return (
        "library_call",
        f"TensorFlow or Keras ran outside any graph for this line.{mostly_in(costs, samples)}",
        "Call it less often, or on less data.",
    )


def _collection(costs: Costs, samples: list[Sample]) -> tuple[str, str, str]:
    return (
        "collection",
        f"`gc.collect` went through all of Python's objects.{mostly_in(costs, samples)}",
        "Collect less often. Keras 3's clear_session collects too, unless given free_memory=False.",
    )


def _freeing(_costs: Costs, samples: list[Sample]) -> tuple[str, str, str]:
    calls = samples[0].keras_calls
    how = "pass a Dataset with" if calls and calls.on_arrays else "set"
    return (
        "epoch_end",
        "Keras waited for its dataset's iterators to be freed, which waits for their threads.",
        f"Make fewer passes over the data, or {how} `autotune.enabled = False` in its options.",
    )


_DESCRIBERS = {
    Home.METRIC: _metric,
    Home.PYTHON: _python,
    Home.OTHER: _library_call,
    Home.COLLECTION: _collection,
    Home.FREEING: _freeing,
}
