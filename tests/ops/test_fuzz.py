"""A differential fuzzer over the op tables. STEPFUSE_TEST_SEEDS=first:end runs other seeds.

Each seed makes one mutant of a table's case, and tries it on `DRAWS` sets of values. Native code
may fail where stock does not, since the call is then replayed. It may never give another result.
"""

import os

import numpy as np
import pytest
import tensorflow as tf

from ops.batch import TABLES, Batch, describe
from ops.mutants import Mutator
from stepfuse.backend.fallback import NativeFailure
from stepfuse.diagnostics import report

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_SEEDS", "0:25").split(":")))
DRAWS = 8
CASES = [case for table in TABLES.values() for case in table if case.fuzzed]
STRIDE = 7919  # A prime, so that consecutive seeds visit every case, and different tables first.
FAULTS = {"internal_error", "malformed_graph", "c_compiler"}
TOLERANCES = {"float32": 1e-4, "float64": 1e-9}


def runnable_mutant(case, mutator):
    """A mutant that stock traces, and runs on the table's values."""
    for _ in range(40):
        try:
            # When tf.scan raises, it leaves its settings in the variable scope.
            with tf.compat.v1.variable_scope("mutant"):
                batch = Batch([mutator.mutant(case)], dynamic=mutator.choose((False, True)))
        except Exception:  # Tracing refuses in many ways.
            continue
        if outcome(batch, batch.compiled.stock, batch.inputs) is not None:
            return batch
    return Batch([case], dynamic=False)


def outcome(batch, run, inputs):
    try:
        return batch.compiled.effects(run, inputs)
    except (NativeFailure, tf.errors.OpError):
        return None


def differences(batch, ours, theirs):
    """Where two results differ. Floats are held to the scale of the whole result."""
    if theirs.dtype.name not in TOLERANCES:
        return ours != theirs
    nodes = batch.compiled.function.function.walk()
    passes_float32 = any(tf.float32.as_datatype_enum in node.dtypes for node in nodes)
    tolerance = TOLERANCES["float32" if passes_float32 else theirs.dtype.name]
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    return ~np.isclose(ours, theirs, rtol=tolerance, atol=tolerance * scale / 10, equal_nan=True)


def unsteady(batch, inputs, expected, mutator):
    """For each result, where stock's own answer moves when its inputs' last bits do, or
    their denormals are zeros."""
    masks = [np.zeros(x.shape, bool) for x in expected]
    for _ in range(6):
        nudged = [mutator.nudged(x) for x in inputs]
        results = outcome(batch, batch.compiled.stock, nudged) or expected
        for mask, moved, theirs in zip(masks, results, expected, strict=True):
            if moved.shape == theirs.shape:
                mask |= differences(batch, moved, theirs)
    return masks


def faults(batch, inputs, found, mutator):
    expected = outcome(batch, batch.compiled.stock, inputs)
    if expected is None:
        yield f"stock refuses {inputs}"
        return
    masks = None
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            yield f"result {number} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        elif (wrong := differences(batch, ours, theirs)).any():
            masks = masks or unsteady(batch, inputs, expected, mutator)
            wrong = wrong & ~masks[number]
            if wrong.any():
                places = np.argwhere(wrong)[:3].tolist()
                yield f"result {number} at {places} is {ours[wrong][:3]}, not {theirs[wrong][:3]}"


@pytest.mark.parametrize("seed", SEEDS)
def test_mutant(seed, record_property):
    mutator = Mutator(seed)
    batch = runnable_mutant(CASES[seed * STRIDE % len(CASES)], mutator)
    if batch.compiled.program_or_none(batch.inputs) is None:
        assert not FAULTS & {decline.reason for decline in report.declined}, report.declined
        pytest.skip(f"{describe(batch.cases[0])}: {report.declined}")
    draws = [
        [mutator.values(x, batch.cases[0].tame) for x in batch.inputs] for _ in range(DRAWS - 1)
    ]
    ran = [
        (inputs, found)
        for inputs in (batch.inputs, *draws)
        if (found := outcome(batch, batch.compiled.native, inputs)) is not None
    ]
    record_property("native", len(ran))
    for inputs, found in ran:
        problems = list(faults(batch, inputs, found, mutator))
        assert not problems, f"{describe(batch.cases[0])}: {problems[:3]}"
    if not ran:
        pytest.skip(f"{describe(batch.cases[0])}: every draw is replayed on stock")
