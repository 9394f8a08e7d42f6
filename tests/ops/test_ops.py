"""Holds every table of cases against TensorFlow."""

import functools
import re
from pathlib import Path

import pytest
import tensorflow as tf

from ops.batch import TABLES, Batch
from stepfuse.backend import core
from stepfuse.backend.fallback import NativeFailure
from stepfuse.graph.complex_numbers import COMPLEX_FORM, rule_name

LOWERED = {name for name in core.lowered_ops() if not name.startswith("_")}
COMPLEX_FORMS = {name for name in core.lowered_ops() if name.startswith(COMPLEX_FORM)}


def raises(error, run, inputs):
    try:
        run(inputs)
    except error:
        return True
    return False


@functools.cache
def batch_of(table, dynamic):
    return Batch(TABLES[table], dynamic)


@pytest.mark.parametrize("extents", ["fixed", "run-time"])
@pytest.mark.parametrize("table", TABLES)
def test_results_and_failures_are_tensorflows(table, extents):
    batch = batch_of(table, extents == "run-time")
    faults = list(batch.disagreements())
    for label, inputs in batch.bad_inputs():
        if not raises(NativeFailure, batch.compiled.native, inputs):
            faults.append(f"{label} does not fail natively")
        if not raises(tf.errors.OpError, batch.compiled.stock, inputs):
            faults.append(f"{label} does not fail on stock")
    assert not faults, "\n".join(faults)


def test_every_op_has_a_case():
    functions = [batch_of(table, False).compiled.function.function for table in TABLES]
    covered = {rule_name(node) for function in functions for node in function.walk()}
    # Stock is no oracle for these: it has no real Conj, and FakeParam's value is arbitrary.
    assert (LOWERED | COMPLEX_FORMS) - covered <= {"Conj", "FakeParam"}


def test_the_page_lists_every_op():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    for part, names in (("ops", LOWERED), ("complex", COMPLEX_FORMS)):
        listed = page.split(f"<!-- {part} -->")[1].split("<!-- end -->")[0]
        expected = {name.removeprefix(COMPLEX_FORM) for name in names}
        assert set(re.findall(r"`(\w+)`", listed)) == expected, "run tools/op_page.py"


def test_a_dtype_without_a_kernel_fails_as_on_stock(compiled):
    with compiled(native=False, declines=True) as seen, pytest.raises(tf.errors.OpError):
        tf.function(lambda x: tf.einsum("i,j", x, x + x))(tf.ones(3, "int16"))
    assert [decline.reason for decline in seen.declined] == ["unsupported_dtype"]
