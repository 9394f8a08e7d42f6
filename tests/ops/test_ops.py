"""Runs each table as one program, since compiling is what costs."""

import functools
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, assert_agree

from ops.table import Variable
from stepfuse.native import core
from stepfuse.native.program import NativeFailure

LOWERED = {name for name in core.lowered_ops() if not name.startswith("_")}
TABLES = {
    f"{module.name}.{name.lower()}": cases
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith("test_")
    for name, cases in vars(importlib.import_module(f"ops.{module.name}")).items()
    if name.isupper() and isinstance(cases, list)
}


class Batch:
    """Cases side by side in one function."""

    def __init__(self, cases, dynamic):
        self.cases = cases
        self.inputs = []
        self.operands = [[self._operand(value) for value in case.inputs] for case in cases]
        self.owners = []
        self.compiled = Compiled(self._run_all, self.inputs, dynamic)

    def _operand(self, value):
        """A variable, or a place among the function's inputs."""
        if isinstance(value, Variable):
            return tf.Variable(value.value)
        self.inputs.append(value)
        return len(self.inputs) - 1

    @tf.autograph.experimental.do_not_convert
    def _run_all(self, *inputs):
        results = []
        for case, operands in zip(self.cases, self.operands, strict=True):
            arguments = [inputs[x] if isinstance(x, int) else x for x in operands]
            variables = [x for x in operands if not isinstance(x, int)]
            if case.fixed:
                arguments = [
                    tf.ensure_shape(x, np.shape(value)) if tf.is_symbolic_tensor(x) else x
                    for x, value in zip(arguments, case.inputs, strict=True)
                ]
            found = tf.nest.flatten(case.function(*arguments))
            found = [x for x in found if tf.is_symbolic_tensor(x)] + [x.value() for x in variables]
            assert found, f"{describe(case)} has no result"
            self.owners += [(case, number) for number in range(len(found))]
            results += found
        return results

    def disagreements(self):
        compiled = self.compiled
        found = compiled.effects(compiled.native, self.inputs)
        expected = compiled.effects(compiled.stock, self.inputs)
        for (case, number), ours, theirs in zip(self.owners, found, expected, strict=False):
            try:
                assert_agree(ours, theirs, case.tolerance)
            except AssertionError as error:
                yield f"{describe(case)}, result {number}: {error}"

    def bad_inputs(self):
        for case, operands in zip(self.cases, self.operands, strict=True):
            for place, values in case.bad.items():
                for value in values:
                    inputs = list(self.inputs)
                    inputs[operands[place]] = np.asarray(value, case.inputs[place].dtype)
                    yield f"{describe(case)} with {value}", inputs


def describe(case):
    inputs = [x.value if isinstance(x, Variable) else x for x in case.inputs]
    return f"{case.line}({', '.join(f'{x.dtype}{list(x.shape)}' for x in inputs)})"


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
    covered = {node.op for function in functions for node in function.walk()}
    # Stock is no oracle for these: it has no real Conj, and FakeParam's value is arbitrary.
    assert LOWERED - covered <= {"Conj", "FakeParam"}


def test_the_page_lists_every_op():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    listed = page.split("<!-- ops -->")[1].split("<!-- end -->")[0]
    assert set(re.findall(r"`(\w+)`", listed)) == LOWERED, "run tools/op_page.py"


def test_a_dtype_without_a_kernel_fails_as_on_stock(compiled):
    with compiled(native=False, declines=True) as seen, pytest.raises(tf.errors.OpError):
        tf.function(lambda x: tf.einsum("i,j", x, x + x))(tf.ones(3, "int16"))
    assert [decline.reason for decline in seen.declined] == ["unsupported_dtype"]
