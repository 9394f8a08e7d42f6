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
from stepfuse.frontends.data.tables import captures_only_constants
from stepfuse.graph import model
from stepfuse.graph.dtypes import NUMBERS
from stepfuse.graph.model import Function, Node
from stepfuse.jit.parts import compilable
from stepfuse.jit.rewrites import Role
from stepfuse.partition.executor import Executor
from stepfuse.partition.regions import Region

PYTHON_OPS = ("EagerPyFunc", "PyFunc")


def can_run(concrete: Any, function: Function) -> bool:
    """Seeded draws would have to start afresh for each iterator."""
    if function.seeded or not captures_only_constants(concrete):
        return False
    lacking = {each.node for each in ops.support().unsupported_ops(function)}
    calls = {node for node in function.nodes if node.op in PYTHON_OPS}
    return lacking <= calls and all(NUMBERS.issuperset(node.dtypes) for node in calls)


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
    function = private.py_functions.get(node.definition.attr["token"].s.decode())
    dtypes = [*map(tf.as_dtype, node.dtypes)]
    is_eager = node.op == "EagerPyFunc"
    user_function = private.func(function) if is_eager else function
    prepare, convert = (snapshot, _as_py_function) if is_eager else (_array, _as_numpy_function)
    stock = tf.py_function if is_eager else tf.numpy_function
    kinds = [(dtype, dtype.as_datatype_enum, np.dtype(dtype.as_numpy_dtype)) for dtype in dtypes]

    def call(values: Any) -> list[Any]:
        try:
            result = user_function(*map(prepare, values))
        except BaseException as error:
            return _on_tensorflow(stock, functools.partial(_raise, error), dtypes)
        results = result if isinstance(result, tuple | list) else [result]
        try:
            return [convert(value, *kind) for value, kind in zip(results, kinds, strict=True)]
        except Exception:
            return _on_tensorflow(stock, lambda: result, dtypes)

    return call


def _array(value: Any) -> Any:
    """What `numpy_function` gives the user's: an array, or the one item of a scalar."""
    array = np.array(value) if type(value) is np.ndarray else value.numpy()
    return array[()] if type(array) is np.ndarray and not array.ndim else array


def _as_py_function(value: Any, dtype: tf.DType, number: int, numpy_dtype: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == numpy_dtype:
        return value.copy()
    if type(value) is private.EagerTensor and private.datatype_enum(value) == number:
        return value
    if isinstance(value, tf.Variable):
        raise TypeError
    return tf.convert_to_tensor(value, dtype)


def _as_numpy_function(value: Any, _dtype: tf.DType, _number: int, numpy_dtype: Any) -> Any:
    if (array := np.array(value)).dtype != numpy_dtype:
        raise TypeError
    return array


def _on_tensorflow(stock: Any, outcome: Callable[[], Any], dtypes: list[tf.DType]) -> list[Any]:
    """A `map` meets what the user's function returned or raised, and does what it would have."""
    call = tf.autograph.experimental.do_not_convert(lambda _: (0, *stock(outcome, [], dtypes)))
    return list(next(private.OwnedIterator(tf.data.Dataset.range(1).map(call)))[1:])


def _raise(error: BaseException) -> None:
    raise error


_STEPS = {"EnsureShape": _ensure_shape} | dict.fromkeys(PYTHON_OPS, _python_call)
