"""Finds the tables of cases, and runs cases as one program, since compiling is what costs."""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from differential import Compiled, assert_agree

from ops.table import Variable

TABLES = {
    f"{module.name}.{name.lower()}": cases
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith(("test_", "batch", "mutants"))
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
