"""Turns a function of one row into a function of a batch of rows.

Parsing, and whatever else TensorFlow can do to a whole batch, comes first. The rest is a loop over
the rows, which is only of use once it is compiled.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.data.rebatching.row_ops import Operand, copied, for_all_rows
from stepfuse.graph.model import Function, Node, Value


class _Step(NamedTuple):
    """A node, with calls inlined. Values are numbered as they are made."""

    node: Node
    inputs: list[int]
    outputs: list[int]
    is_awaited: bool  # It checks something, so it runs even if no result needs it.


class Vectorized:
    """Call it, while tracing, with a batch for each argument of `concrete`."""

    def __init__(self, concrete: Any, function: Function) -> None:
        self.has_loop = False
        self._concrete, self._steps = concrete, list[_Step]()
        self._value_count = len(function.arguments)
        self._results = self._inline(function, [*range(len(function.arguments))])

    def _inline(self, function: Function, arguments: list[int]) -> list[int]:
        numbers = dict(zip(function.arguments, arguments, strict=True))
        awaited = {each for node in function.nodes for each in node.controls}
        for node in function.nodes:
            inputs = [numbers[value] for value in node.inputs]
            if node.op.endswith("PartitionedCall") and not self._is_kept_whole(node, awaited):
                outputs = self._inline(node.callees["f"][0], inputs)
            else:
                outputs = [*range(self._value_count, self._value_count + len(node.dtypes))]
                self._value_count += len(outputs)
                if node.op != "NoOp":
                    self._steps.append(_Step(node, inputs, outputs, node in awaited))
            numbers.update(zip(node.outputs(), outputs, strict=True))
        return [numbers[value] for value in function.results]

    @staticmethod
    def _is_kept_whole(call: Node, awaited: set[Node]) -> bool:
        return call.callees["f"][0].uses_xla or (call in awaited and not call.is_stateful)

    def __call__(self, *batches: Any) -> tuple[Any, ...]:
        graph = tf.compat.v1.get_default_graph()
        for callee in private.functions(self._concrete.graph).values():
            private.add_function_recursive(graph, callee)
        captures = [Operand(graph.capture(each), False) for each in self._concrete.captured_inputs]
        known = dict(enumerate([*(Operand(batch, True) for batch in batches), *captures]))
        awaited: list[Any] = []
        rest = [step for step in self._steps if not _hoist(step, known, awaited)]
        if rest:
            self._loop(rest, known, batches[0])
        count = tf.shape(batches[0])[0]
        with tf.control_dependencies(awaited):
            pairs = zip(self._results, self._concrete.outputs, strict=True)
            return tuple(_batch(known[number], count, row.shape) for number, row in pairs)

    def _loop(self, steps: list[_Step], known: dict[int, Operand], rows: Any) -> None:
        """Adds to `known` the results that these steps make."""
        self.has_loop = True
        wanted = {
            number: row.dtype
            for number, row in zip(self._results, self._concrete.outputs, strict=True)
            if number not in known
        }
        read = {number for step in steps for number in step.inputs if number in known}

        def of_row(index: Any) -> list[Any]:
            values = {at: _row(known[at], index) for at in sorted(read)}
            awaited: list[Any] = []
            for step in steps:
                outputs = copied(step.node, [values[number] for number in step.inputs])
                values.update(
                    zip(step.outputs, map(_shaped, outputs, step.node.outputs()), strict=True)
                )
                awaited += outputs[:1] if step.is_awaited else []
            with tf.control_dependencies(awaited):
                return [tf.identity(each) for each in (index, *map(values.get, wanted))]

        indices = tf.range(tf.shape(rows)[0])
        _, *stacked = tf.map_fn(of_row, indices, fn_output_signature=[tf.int32, *wanted.values()])
        known.update(zip(wanted, (Operand(each, True) for each in stacked), strict=True))


def _hoist(step: _Step, known: dict[int, Operand], awaited: list[Any]) -> bool:
    """Runs the step outside the loop, if it can be."""
    node = step.node
    if not all(number in known for number in step.inputs) or node.callees:
        return False
    operands = [known[number] for number in step.inputs]
    is_batched = any(each.is_batched for each in operands)
    outputs = (
        for_all_rows(node, operands) if is_batched else copied(node, [it.tensor for it in operands])
    )
    if outputs is None:
        return False
    for number, tensor, value in zip(step.outputs, outputs, node.outputs(), strict=True):
        known[number] = Operand(_shaped(tensor, value, is_batched), is_batched)
    awaited += outputs[:1] if step.is_awaited else []
    return True


def _shaped(tensor: Any, original: Value, is_batched: bool = False) -> Any:
    """With what `set_shape` had told the original. That is checked, since here more rests on it."""
    shape = getattr(original.traced(), "shape", tf.TensorShape(None))
    shape = tf.TensorShape([None] * is_batched).concatenate(shape)
    return tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)


def _row(operand: Operand, index: Any) -> Any:
    return tf.gather(operand.tensor, index) if operand.is_batched else operand.tensor


def _batch(operand: Operand, count: Any, row_shape: tf.TensorShape) -> Any:
    tensor = operand.tensor
    if not operand.is_batched:
        tensor = tf.tile(tensor[None], [count] + [1] * row_shape.rank)
    return tf.ensure_shape(tensor, [None, *row_shape])
