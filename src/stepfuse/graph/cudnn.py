"""Replaces cuDNN's LSTM and GRU, which Keras chooses beside a GPU, with calls of plain loops.

The forward op hands its backward op a reserve, whose layout is ours here and secret in cuDNN. So an
op is replaced only where that reserve stays inside its function.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.graph import model
from stepfuse.graph.model import Function, Node

FORWARD, BACKWARD = OPS = "CudnnRNNV3", "CudnnRNNBackpropV3"
_RESERVES = slice(3, None)  # Among the forward op's outputs. They are the backward's last inputs.
_REQUIRED = {"input_mode": b"linear_input", "direction": b"unidirectional"}


def with_plain_loops(function: Function) -> Function:
    """The function itself if it has no such op, or else a new reading of it."""
    if not any(node.op in OPS for node in function.walk()):
        return function
    entry = model.read(function.nodes[-1].source)
    if entry.name != function.name:  # It is only a part of that one.
        return function
    for each in {entry, *(callee for node in entry.walk() for callee in node.functions())}:
        for forward in [node for node in each.nodes if node.op == FORWARD]:
            reserves = set(forward.outputs()[_RESERVES])
            users = [node for node in each.nodes if not reserves.isdisjoint(node.inputs)]
            stays_inside = reserves.isdisjoint(each.results) and all(map(_is_backward, users))
            if stays_inside and _is_plain(forward):
                for node in (forward, *users):
                    _replace(node)
    return entry


def _is_backward(node: Node) -> bool:
    return node.op == BACKWARD


def _is_plain(node: Node) -> bool:
    """One layer in one direction, as Keras makes them. The loops check the count of layers."""
    attributes = node.definition.attr
    is_usual = all(attributes[name].s == value for name, value in _REQUIRED.items())
    has_cell = attributes["rnn_mode"].s in (b"lstm", b"gru") and not attributes["num_proj"].i
    return is_usual and has_cell and node.dtypes[0] in (tf.float32, tf.float64)


def _replace(node: Node) -> None:
    attributes = node.definition.attr
    manner = attributes["rnn_mode"].s == b"lstm", attributes["time_major"].b, node.dtypes[0]
    node.callees = {"f": [model.read(_traced(node.op, *manner))]}
    node.op, node.is_stateful = model.CALL, False
    node.definition = type(node.definition)(name=node.name, op=node.op)


@functools.cache
def _traced(op: str, is_lstm: bool, is_time_major: bool, dtype: int) -> Any:
    def spec(rank: int | None, kind: Any = dtype) -> tf.TensorSpec:
        return tf.TensorSpec(None if rank is None else [None] * rank, kind)

    layer, state = _Layer(is_lstm, is_time_major), spec(3 if is_lstm else None)
    specs = [spec(3), spec(3), state, spec(1), spec(1, tf.int32)]
    if op == BACKWARD:
        specs += [*[spec(3), spec(3), state] * 2, spec(3), spec(1, tf.int8)]
    function = tf.function(layer.forward if op == FORWARD else layer.backward, autograph=False)
    return function.get_concrete_function(*specs)


class _Layer:
    """Inside, sequences are time-major, and a state is the list of `h` and, for an LSTM, `c`."""

    def __init__(self, is_lstm: bool, is_time_major: bool) -> None:
        self._is_lstm, self._is_time_major = is_lstm, is_time_major
        self._gate_count, self._layer_axis = 4 if is_lstm else 3, 0 if is_time_major else 1

    def forward(self, rows: Any, h: Any, c: Any, packed: Any, lengths: Any) -> list[Any]:
        rows, state = self._turned(rows), self._opened(h, c)
        kernel, recurrent, bias, recurrent_bias = self._unpacked(packed, rows, h)
        inputs = tf.matmul(rows, kernel, transpose_b=True) + bias

        def step(time: Any, state: list[Any]) -> tuple[list[Any], list[Any]]:
            fed_back = tf.matmul(state[0], recurrent, transpose_b=True) + recurrent_bias
            output, after = self._cell(inputs[time], fed_back, state, time < lengths[:, None])
            return after, [output, tf.concat([inputs[time], fed_back, *state], 1)]

        fit = tf.reduce_all((lengths > 0) & (lengths <= tf.shape(rows)[0]))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=fit, data=[lengths])]):
            state, (outputs, reserve) = _scan(step, state, tf.shape(rows)[0])
        return [self._turned(outputs), *self._closed(state, c), reserve, tf.zeros([0], tf.int8)]

    def backward(self, rows: Any, h: Any, c: Any, packed: Any, lengths: Any, *rest: Any) -> Any:
        output_slopes, h_slope, c_slope, reserve = rest[3:7]
        rows, output_slopes = self._turned(rows), self._turned(output_slopes)
        kernel, recurrent, _, _ = self._unpacked(packed, rows, h)
        slopes, last, width = self._opened(h_slope, c_slope), tf.shape(rows)[0] - 1, tf.shape(h)[2]
        sizes = [self._gate_count * width] * 2 + [width] * len(slopes)

        def step(count: Any, slopes: list[Any]) -> tuple[list[Any], list[Any]]:
            saved = tf.split(reserve[time := last - count], sizes, 1)
            output, after = self._cell(saved[0], saved[1], saved[2:], time < lengths[:, None])
            found = tf.gradients([output, *after], saved, [output_slopes[time], *slopes])
            return [found[2] + tf.matmul(found[1], recurrent), *found[3:]], found[:2]

        slopes, gates = _scan(step, slopes, last + 1)
        gates = [tf.reverse(each, [0]) for each in gates]
        factors = rows, tf.split(reserve, sizes, 2)[2]
        parts = [_summed_products(*pair) for pair in zip(gates, factors, strict=True)]
        parts += [tf.reduce_sum(each, [0, 1]) for each in gates]
        packed_slope = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
        return [self._turned(tf.matmul(gates[0], kernel)), *self._closed(slopes, c), packed_slope]

    def _cell(self, given: Any, fed_back: Any, state: list[Any], is_live: Any) -> tuple[Any, Any]:
        """The output and the next state. Past a row's length, those are zero and unchanged.

        The order of the gates is the one in which Keras packs them for this build of TensorFlow.
        """
        build = tf.sysconfig.get_build_info()
        if self._is_lstm:
            entry, forget, *others = tf.split(given + fed_back, 4, 1)
            candidate, leave = others[::-1] if build.get("is_rocm_build") else others
            c = tf.sigmoid(forget) * state[1] + tf.sigmoid(entry) * tf.tanh(candidate)
            after = [tf.sigmoid(leave) * tf.tanh(c), c]
        else:
            xs, hs = tf.split(given, 3, 1), tf.split(fed_back, 3, 1)
            gates = [tf.sigmoid(xs[at] + hs[at]) for at in (0, 1)]
            reset, update = gates if build.get("is_cuda_build") else gates[::-1]
            after = [update * state[0] + (1 - update) * tf.tanh(xs[2] + reset * hs[2])]
        kept = [tf.where(is_live, *pair) for pair in zip(after, state, strict=True)]
        return tf.where(is_live, after[0], tf.zeros([], given.dtype)), kept

    def _unpacked(self, packed: Any, rows: Any, h: Any) -> list[Any]:
        features, width = tf.shape(rows)[2], tf.shape(h)[2]
        gates = self._gate_count * width
        shapes = [gates, features], [gates, width], [gates], [gates]
        parts = tf.split(packed, [*map(tf.reduce_prod, shapes)])
        return [*map(tf.reshape, parts, shapes)]

    def _turned(self, sequences: Any) -> Any:
        return sequences if self._is_time_major else tf.transpose(sequences, [1, 0, 2])

    def _opened(self, h: Any, c: Any) -> list[Any]:
        return [tf.squeeze(each, [self._layer_axis]) for each in [h, c][: 1 + self._is_lstm]]

    def _closed(self, state: list[Any], unused: Any) -> list[Any]:
        closed = [tf.expand_dims(each, self._layer_axis) for each in state]
        return closed if self._is_lstm else [*closed, tf.zeros_like(unused)]


def _scan(step: Callable[..., Any], state: list[Any], count: Any) -> tuple[Any, Any]:
    """`step` gives the next state and two rows. Returns the last state and the rows, stacked."""

    def body(at: Any, state: Any, stacks: Any) -> Any:
        state, rows = step(at, state)
        return (
            at + 1,
            state,
            [it.write(at, row) for it, row in zip(stacks, rows, strict=True)],
        )

    stacks = [tf.TensorArray(state[0].dtype, count, element_shape=[None, None]) for _ in range(2)]
    _, state, stacks = tf.while_loop(lambda at, *_: at < count, body, (0, state, stacks))
    return state, [stack.stack() for stack in stacks]


def _summed_products(slopes: Any, factors: Any) -> Any:
    left, right = (tf.reshape(each, [-1, tf.shape(each)[2]]) for each in (slopes, factors))
    return tf.matmul(left, right, transpose_a=True)
