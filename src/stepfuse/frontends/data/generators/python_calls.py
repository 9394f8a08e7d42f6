"""Runs a `map` function from Python, so that its `py_function` is a plain call.

Values between its parts are tensors or arrays, whichever they came as.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Call, snapshot
from stepfuse.compat import private
from stepfuse.devices.placement import OnGpu
from stepfuse.frontends.data.generators.user_functions import PYTHON_OPS, UserFunction
from stepfuse.frontends.data.tables import captures_only_constants
from stepfuse.graph import model
from stepfuse.graph.model import Function, Node
from stepfuse.jit.parts import compilable
from stepfuse.jit.rewrites import Role
from stepfuse.partition.executor import Executor
from stepfuse.partition.regions import Region


def can_run(concrete: Any, function: Function) -> bool:
    """Seeded draws would have to start afresh for each iterator."""
    if function.seeded or not captures_only_constants(concrete):
        return False
    lacking = {each.node for each in ops.support().unsupported_ops(function)}
    calls = {node for node in function.nodes if node.op in PYTHON_OPS}
    return lacking <= calls and all(map(UserFunction.suits, calls))


def runner(concrete: Any) -> Call:
    """It raises only TensorFlow's errors."""
    function = model.read(concrete)
    steps = {
        Region.of_nodes(function, [node], node.inputs): _STEPS[node.op](node)
        for node in function.nodes
        if node.op in _STEPS
    }
    executor = Executor(function, steps, _between, skips_plumbing=True)
    captures = concrete.captured_inputs
    return (lambda row: executor([*row, *captures])) if captures else executor


def _between(body: Function) -> Call:
    call = compilable(body, role=Role.DATASET_FUNCTION, on_gpu=OnGpu.NEVER)
    return lambda values: call([*map(snapshot, values)])


def _ensure_shape(node: Node) -> Call:
    wanted = tf.TensorShape(node.definition.attr["shape"].shape)
    fits = functools.lru_cache(64)(wanted.is_compatible_with)

    def check(values: Any) -> Any:
        [value] = values
        shape = value.shape if type(value) is np.ndarray else private.shape_tuple(value)
        return values if fits(shape) else [tf.ensure_shape(value, wanted)]

    return check


def _python_call(node: Node) -> Call:
    call = UserFunction(node)
    stock = tf.py_function if call.takes_tensors else tf.numpy_function

    def step(values: Any) -> list[Any]:
        try:
            result = call(values)
        except BaseException as error:
            return _on_tensorflow(stock, functools.partial(_raise, error), call.dtypes)
        return call.converted(result) or _on_tensorflow(stock, lambda: result, call.dtypes)

    return step


def _on_tensorflow(stock: Any, outcome: Callable[[], Any], dtypes: list[tf.DType]) -> list[Any]:
    """A `map` meets what the user's function returned or raised, and does what it would have."""
    call = tf.autograph.experimental.do_not_convert(lambda _: (0, *stock(outcome, [], dtypes)))
    return list(next(private.OwnedIterator(tf.data.Dataset.range(1).map(call)))[1:])


def _raise(error: BaseException) -> None:
    raise error


_STEPS = {"EnsureShape": _ensure_shape} | dict.fromkeys(PYTHON_OPS, _python_call)
