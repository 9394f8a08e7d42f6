"""`--verify`: runs some calls on stock TensorFlow too, on copies of the variables, and compares."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops, variables
from stepfuse.backend.fallback import Fallback, NativeFailure
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import private
from stepfuse.diagnostics import explain, report
from stepfuse.graph.dtypes import PLAIN
from stepfuse.graph.model import READING_A_TABLE, Function, Node

FIRST_CALLS = 3  # Later, each call whose number is a power of two or a multiple of `PERIOD`.
PERIOD = 1024
REPEATED_STEPS = 2  # Of a call that runs many. Over more, rounding differences would grow.
# Relative to the tensor's largest element, and absolute. Sums are taken in another order.
TOLERANCES = {"float32": (5e-3, 1e-5), "float64": (1e-8, 1e-12)}
TOLERANCES |= {"float16": (2e-2, 1e-4), "bfloat16": (1e-1, 1e-3)}
_CHANGE_FACTOR = 10
_REPEATABLE = (
    "Variable",
    "Resource",
    "VarIsInitialized",
    "Assert",
    "CheckNumerics",
    *READING_A_TABLE,
)


class Verifier:
    """Checks the native calls of one function. After a mismatch, none is made again."""

    def __init__(self, function: Function, stock: Call) -> None:
        self._function, self.stock = function, stock
        self.verdict = explain.Verdict(function.short_name, function.location())
        explain.verdicts.append(self.verdict)
        self._calls: Counter[object] = Counter()  # By program.
        self._unrepeatable = next(filter(_has_other_effects, function.walk()), None)
        # Regions in its callees are checked along with it.
        explain.covered.update(each.name for node in function.walk() for each in node.functions())
        explain.covered.add(function.name)
        if self._unrepeatable:
            self.verdict.unchecked_because = f"{self._unrepeatable.op} cannot be run twice"

    def is_due(self, program: object) -> bool:
        self._calls[program] += 1
        count = self._calls[program]
        is_sampled = count <= FIRST_CALLS or count.bit_count() == 1 or count % PERIOD == 0
        return is_sampled and not self._unrepeatable

    def run(self, native: Call, inputs: Tensors, program: object = None) -> list[Tensor]:
        if self.verdict.mismatch:
            raise NativeFailure
        return self.check(native, self.stock, inputs) if self.is_due(program) else native(inputs)

    def run_split(self, native: Call, inputs: Tensors) -> list[Tensor]:
        """For a graph with native regions, which raises TensorFlow's own errors."""
        return Fallback().run(functools.partial(self.run, native), self.stock, inputs)

    def check(self, native: Call, stock: Call, inputs: Tensors) -> list[Tensor]:
        handles = variables.handles_among(inputs, self._function.table_indices)
        try:
            before = {key: variables.value_of(handle) for key, handle in handles.items()}
        except (tf.errors.OpError, AttributeError, IndexError):
            self.verdict.unchecked_because = "it uses a resource that cannot be copied"
            return native(inputs)
        copies = {key: variables.copy(handle) for key, handle in handles.items()}
        try:
            with private.context.eager_mode():  # A session runs in graph mode.
                expected = stock([copies.get(id(tensor), tensor) for tensor in inputs])
        except tf.errors.OpError:
            raise NativeFailure from None  # The replay raises it for the script.
        outputs = native(inputs)
        self.compare_outputs(outputs, expected)
        wanted = {key: variables.value_of(copy) for key, copy in copies.items()}
        for index, handle in enumerate(inputs):
            if (key := id(handle)) in handles and _is_plain(before[key]):
                found = compare(variables.value_of(handle), wanted[key], before[key])
                self._note(*found, functools.partial(self._variable, index, handle))
        if not self.verdict.mismatch:
            return outputs
        for key, handle in handles.items():
            variables.assign(handle, wanted[key])
        return expected

    def compare_outputs(self, outputs: Tensors, expected: Sequence[Any]) -> None:
        self.verdict.checks += 1
        for index, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
            if _is_plain(theirs):
                self._note(*compare(ours, theirs), functools.partial(self._output, index))

    def _note(
        self, difference: float, is_close: bool, describe: Callable[[], tuple[str, Node]]
    ) -> None:
        verdict = self.verdict
        verdict.largest = max(verdict.largest, difference)
        if not is_close and not verdict.mismatch:
            name, node = describe()
            where = explain.words_for(node.location())
            verdict.mismatch = f"{name}, from {where}, differs by {difference:.1e}"
            report.warn(f"{verdict.mismatch}; TensorFlow runs {verdict.name} from here on")

    def _output(self, index: int) -> tuple[str, Node]:
        node = self._function.results[index].node
        while node.op == "Identity":
            node = node.inputs[0].node
        return f"output {index} ({node.name})", node

    def _variable(self, index: int, handle: tf.Tensor) -> tuple[str, Node]:
        argument = self._function.arguments[index]
        users = [node for node in self._function.nodes if argument in node.inputs]
        writers = [node for node in users if node.op != "ReadVariableOp"]
        name = private.handle_name(handle) or argument.node.name
        return f"variable {name}", (writers or users or [argument.node])[-1]


class VerifiedProgram(Runner):
    def __init__(self, program: Runner, verifier: Verifier) -> None:
        self._program, self._verifier, self.binary = program, verifier, program.binary

    def run(self, inputs: Tensors) -> list[Tensor]:
        return self._verifier.run(self._program.run, inputs, self.binary)

    def repeat(self, inputs: Tensors, counter: int, steps: int) -> list[Tensor]:
        def after(given: Tensors, done: int) -> list[Tensor]:
            count = ops.constant(np.int64(int(given[counter]) + done))
            return [*given[:counter], count, *given[counter + 1 :]]

        verifier, checked = self._verifier, min(steps, REPEATED_STEPS)
        if verifier.verdict.mismatch:
            raise NativeFailure
        if not verifier.is_due(self.binary):
            return self._program.repeat(inputs, counter, steps)
        outputs = verifier.check(
            lambda given: self._program.repeat(given, counter, checked),
            lambda given: [verifier.stock(after(given, done)) for done in range(checked)][-1],
            inputs,
        )
        if checked < steps:
            rest = functools.partial(self.repeat, counter=counter, steps=steps - checked)
            if (
                outputs := (fallback := Fallback()).run(rest, None, after(inputs, checked))
            ) is None:
                raise NativeFailure(checked + fallback.completed)
        return outputs


def compare(ours: Any, theirs: Any, before: Any = None) -> tuple[float, bool]:
    """The largest difference, relative to the largest of `theirs`, and whether it is rounding.

    `before` is given for a variable, which is judged by how it changed.
    """
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return np.inf, False
    if theirs.dtype.name not in TOLERANCES:
        is_equal = np.array_equal(ours, theirs)
        return float(not is_equal), is_equal
    finite = np.isfinite(theirs) & np.isfinite(ours)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf, False
    relative, absolute = TOLERANCES[theirs.dtype.name]
    wanted = theirs[finite].astype(float)
    errors = np.abs(ours[finite] - wanted)
    largest, difference = np.abs(wanted).max(initial=0), errors.max(initial=0)
    is_close = difference <= relative * largest + absolute
    if before is not None and np.shape(before) == theirs.shape:
        # Over the whole tensor: Adam turns a last bit of a gradient near zero into a full step.
        change = np.nan_to_num(wanted - np.asarray(before)[finite])
        allowed = _CHANGE_FACTOR * relative * np.abs(change) + absolute * (1 + np.abs(wanted) / 10)
        is_close = np.linalg.norm(errors) <= np.linalg.norm(allowed)
    return float(difference / (largest + absolute / relative)), bool(is_close)


def _is_plain(tensor: tf.Tensor) -> bool:
    return tf.as_dtype(tensor.dtype).as_datatype_enum in PLAIN


def _has_other_effects(node: Node) -> bool:
    return (
        node.is_stateful and not node.callees and not any(word in node.op for word in _REPEATABLE)
    )
