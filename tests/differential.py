"""Holds compiled functions against stock TensorFlow."""

import re

import numpy as np
import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from stepfuse.backend.fallback import NativeFailure
from stepfuse.diagnostics import report
from stepfuse.jit.function import NativeFunction
from stepfuse.settings import settings

TOLERANCES = {np.dtype("float32"): 2e-5, np.dtype("float64"): 1e-11}


class Compiled:
    """A function traced once, which can be run as one native program or on stock.

    With `dynamic=True`, every input's first extent is known only at run time.
    """

    def __init__(self, function, inputs, dynamic=False):
        specs = [tf.TensorSpec.from_tensor(tf.constant(value)) for value in inputs]
        places = [place for place, spec in enumerate(specs) if dynamic and spec.shape.rank]
        for place in places:
            specs[place] = tf.TensorSpec([None, *specs[place].shape[1:]], specs[place].dtype)
        self.traced = function  # It may own the variables.
        self.concrete = tf.function(function).get_concrete_function(*specs)
        self.function = NativeFunction(self.concrete)
        self.function.any_length = places

    def operands(self, inputs):
        return [*map(tf.constant, inputs), *self.concrete.captured_inputs]

    def program_or_none(self, inputs):
        report.declined.clear()
        always, settings.always = settings.always, True
        try:
            return self.function.program_for(self.operands(inputs))
        finally:
            settings.always = always

    def program(self, inputs):
        program = self.program_or_none(inputs)
        assert program is not None, f"not compiled: {report.declined}"
        return program

    def native(self, inputs):
        return self.program(inputs).run(self.operands(inputs))

    def stock(self, inputs):
        return self.function.stock(self.operands(inputs))

    def plan(self, inputs):
        return self.program(inputs).binary.compilation.plan_text.decode()

    def figure(self, inputs, name):
        """One of those in the plan's first line."""
        return int(re.search(rf" {name}=(\d+)", self.plan(inputs))[1])

    def effects(self, run, inputs):
        """The outputs and the variables after a run, which is then undone."""
        variables = self.concrete.variables
        before = [variable.numpy() for variable in variables]
        results = [tensor.numpy() for tensor in (*run(inputs), *variables)]
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        return results

    def check(self, inputs, tolerance=None):
        found = self.effects(self.native, inputs)
        expected = self.effects(self.stock, inputs)
        for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            assert_agree(ours, theirs, tolerance, f"result {position}")


def assert_agree(ours, theirs, tolerance=None, label=""):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
    if theirs.dtype not in TOLERANCES:
        np.testing.assert_array_equal(ours, theirs, err_msg=label)
        return
    tolerance = TOLERANCES[theirs.dtype] if tolerance is None else tolerance
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=label)


def check(function, *inputs, dynamic=False, tolerance=None):
    """Assert that the function compiles whole, and that its outputs and variables are stock's."""
    compiled = Compiled(function, inputs, dynamic)
    compiled.check(inputs, tolerance)
    return compiled


def check_failure(function, good, bad, dynamic=False):
    """Assert that inputs which stock refuses fail natively too, changing nothing."""
    compiled = check(function, *good, dynamic=dynamic)
    before = [variable.numpy() for variable in compiled.concrete.variables]
    with np.testing.assert_raises(NativeFailure):
        compiled.native(bad)
    for variable, value in zip(compiled.concrete.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)
    with np.testing.assert_raises(tf.errors.OpError):
        compiled.stock(bad)
    compiled.check(good)


def with_gradients(function, *sources):
    def differentiated(x, *others):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x, *others)
            loss = tf.reduce_sum(tf.sin(result))
        return result, [tf.convert_to_tensor(g) for g in tape.gradient(loss, [x, *sources])]

    return differentiated


def uses_onednn():
    """TensorFlow decides this by the processor, unless TF_ENABLE_ONEDNN_OPTS is set."""
    return _pywrap_util_port.IsMklEnabled()


def random(*shape, dtype="float32", seed=0):
    """Floats near zero, small integers, or booleans."""
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return generator.normal(size=shape).astype(dtype)
    lowest = -9 if np.dtype(dtype).kind == "i" else 0
    return generator.integers(lowest, 2 if dtype == "bool" else 10, shape).astype(dtype)
