"""Reads from a graph how often its loops go round."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.diagnostics.lines import Line, is_user_source
from stepfuse.graph.cost import FREE_OPS, OpCounter
from stepfuse.graph.model import Function, Node, Value

_Known = dict[Value, Any]  # None stands for a value that is not constant.
_FOLDS: dict[str, Any] = {
    "Identity": np.asarray, "Squeeze": np.squeeze, "AddV2": np.add, "Sub": np.subtract,
    "Mul": np.multiply, "Less": np.less, "LessEqual": np.less_equal, "Greater": np.greater,
    "GreaterEqual": np.greater_equal, "NotEqual": np.not_equal, "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or, "Maximum": np.maximum, "Minimum": np.minimum,
}  # fmt: skip
# These take their bound from the data, so one trip is no mistake.
_OVER_DATA = {"map_fn", "scan", "foldl", "foldr", "rnn", "for_loop", "pfor", "dynamic_rnn"}


def runs_by_node(function: Function, runs: float = 1.0) -> dict[str, float]:
    """An estimate for one call, by the profiler's name for each kernel."""
    found = {}
    for node in function.nodes:
        if node.op not in FREE_OPS and not node.callees:
            found[f"{node.name}:{node.op}"] = runs
        for callee in node.functions():
            found |= runs_by_node(callee, runs * OpCounter().iterations(node))
    return found


def short_loops(function: Function, given: list[Any] | None = None) -> Iterator[tuple[Line, int]]:
    """The script's own loops whose constant bounds give one trip or none, with that count."""
    known: _Known = dict(zip(function.arguments, given or (), strict=False))
    for node in (node for node in function.nodes if node.callees):
        inputs = [_value(value, known) for value in node.inputs]
        if "body" in node.callees:
            [body], count = node.callees["body"], _few_trips(node, inputs)
            if count is not None and (line := _own_line(node)):
                yield line, count
            steps = zip(inputs, body.arguments, body.results, strict=True)
            inputs = [value if _source(new) == old else None for value, old, new in steps]
        for callee in node.functions():
            yield from short_loops(callee, inputs[len(inputs) - len(callee.arguments) :])


def _few_trips(loop: Node, values: list[Any]) -> int | None:
    [condition], [body] = loop.callees["cond"], loop.callees["body"]
    for count in (0, 1):
        [goes_on] = _results(condition, values)
        if goes_on is None:
            return None
        if not goes_on:
            return count
        values = _results(body, values)
    return None


def _results(function: Function, values: list[Any]) -> list[Any]:
    known = dict(zip(function.arguments, values, strict=False))
    return [_value(result, known) for result in function.results]


def _value(value: Value, known: _Known, depth: int = 40) -> Any:
    """Of a scalar."""
    node = value.node
    if value in known or not depth or node.op not in (*_FOLDS, "Const", "Cast"):
        return known.get(value)
    if node.op == "Const":
        tensor = node.definition.attr["value"].tensor
        is_number = not tensor.tensor_shape.dim and tensor.dtype != tf.string
        return tf.make_ndarray(tensor) if is_number else None
    operands = [_value(each, known, depth - 1) for each in node.inputs]
    if any(each is None for each in operands):
        known[value] = None
    elif node.op == "Cast":
        known[value] = np.asarray(operands[0]).astype(tf.as_dtype(value.dtype).as_numpy_dtype)
    else:
        with np.errstate(all="ignore"):
            known[value] = _FOLDS[node.op](*operands)
    return known[value]


def _source(value: Value) -> Value:
    while value.node.op == "Identity":
        value = value.node.inputs[0]
    return value


def _own_line(loop: Node) -> Line | None:
    for frame in reversed([*(getattr(loop.operation(), "traceback", None) or ())]):
        if frame.name in _OVER_DATA or frame.name == "func_graph_from_py_func":
            return None
        if is_user_source(frame.filename):
            return Line(frame.filename, frame.lineno)
    return None
