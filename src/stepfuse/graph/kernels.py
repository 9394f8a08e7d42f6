"""Describes TensorFlow's kernel for a node, so that a program can call out to it.

docs/graph-text.md lays out the compiler's question and our answer.
"""

import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.graph import dtypes
from stepfuse.graph.model import READING_A_TABLE, Node

UNKNOWN = -1  # As an extent or a rank. Lower extents are the question's symbols.
_OPERAND_DTYPES = dtypes.PLAIN | dtypes.COMPLEX
# Attributes of ops that keep state, or run Python, whatever their definition says.
_NOT_PURE = frozenset({"seed", "shared_name", "token"})
_NOT_KERNELS = frozenset({"Const", "Placeholder", "PlaceholderV2"})
_STAND_INS = (101, 1009)  # Sizes for the first symbol, which no op is likely to make up.

Shape = tuple[int, ...] | None


class _Operand(NamedTuple):
    dtype: int
    extents: tuple[int, ...]
    values: tuple[int, ...] | None  # Of a few integers that the compiler knows.


@functools.cache
def registered(op: str) -> list[Any]:
    return list(private.kernels_for_op(op).kernel)


def is_callable(node: Node, beside_gpu: bool) -> bool:
    """Whether its CPU kernel, run at any time and any number of times, gives stock's result."""
    operands = [value.dtype for value in node.inputs[node.op in READING_A_TABLE :]]
    if not (node.dtypes and _OPERAND_DTYPES.issuperset([*operands, *node.dtypes])) or node.callees:
        return False
    beside_gpu &= dtypes.STRING not in (*operands, *node.dtypes)  # No GPU computes with them.
    return private.KERNEL_LABEL not in node.definition.attr and may_be_callable(node.op, beside_gpu)


@functools.cache
def may_be_callable(op: str, beside_gpu: bool) -> bool:
    """As far as its name tells. A GPU's kernel may give another, equally right, answer."""
    definition = private.op_def_registry.get(op)
    if definition is None or op in _NOT_KERNELS:
        return False
    is_pure = not definition.is_stateful and _NOT_PURE.isdisjoint(it.name for it in definition.attr)
    devices = {kernel.device_type for kernel in registered(op)}
    runs_on_the_cpu = devices == {"CPU"} if beside_gpu else "CPU" in devices
    return runs_on_the_cpu and (is_pure or op in READING_A_TABLE)


def describe(node: Node, question: Sequence[int]) -> list[int]:
    attributes = node.definition.attr
    names = sorted(name for name in attributes if name[0] != "_")
    values = tuple((name, attributes[name].SerializeToString()) for name in names)
    operands = tuple(_operands(node, iter(question)))
    fields = [node.op.encode(), *(it for name, value in values for it in (name.encode(), value))]
    definition = [*(word for field in fields for word in _words(field)), 0]
    answer = [len(definition), *definition, *(operand.dtype for operand in operands)]
    for dtype, shape in zip(node.dtypes, _result_shapes(node, values, operands), strict=True):
        answer += [dtype, UNKNOWN] if shape is None else [dtype, len(shape), *shape]
    return answer


def _operands(node: Node, question: Iterator[int]) -> Iterator[_Operand]:
    for value in node.inputs:
        extents = tuple(next(question) for _ in range(next(question)))
        count = next(question)
        values = tuple(next(question) for _ in range(count))
        yield _Operand(value.dtype, extents, values if count >= 0 else None)


def _words(field: bytes) -> tuple[int, ...]:
    count = len(field) // 8 + 1
    return len(field), *struct.unpack(f"{count}q", field.ljust(8 * count, b"\0"))


def _result_shapes(node: Node, attributes: Any, operands: tuple[_Operand, ...]) -> list[Shape]:
    """Only guesses, which each call checks."""
    traced = [_traced_shape(value.traced()) for value in node.outputs()]
    if node.op == "LookupTableFindV2":  # Only the table knows the shape of one value.
        _, keys, default = (operand.extents for operand in operands)
        return [keys + (default if traced[0] is None else traced[0][len(keys) :])]
    inferred = _inferred(node.op, attributes, operands) or traced
    return [*map(_merged, inferred, traced)]


def _traced_shape(tensor: Any) -> Shape:
    if tensor is None:
        return None
    readers = [] if tensor.shape.rank is not None else tensor.consumers()
    ensured = (reader.outputs[0] for reader in readers if reader.type == "EnsureShape")
    return _extents(next(ensured, tensor).shape)


def _extents(shape: tf.TensorShape) -> Shape:
    return None if shape.rank is None else tuple(UNKNOWN if n is None else n for n in shape)


def _merged(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(b if a == UNKNOWN else a for a, b in zip(first, second, strict=True))


@functools.lru_cache(maxsize=1024)
def _inferred(op: str, attributes: Any, operands: tuple[_Operand, ...]) -> list[Shape] | None:
    """By TensorFlow's shape function. An extent that follows a symbol's size is that symbol."""
    shapes = _shapes_for(op, attributes, operands, {})
    symbols = {extent for operand in operands for extent in operand.extents if extent < 0}
    if not (shapes and symbols and any(UNKNOWN in shape for shape in shapes if shape)):
        return shapes
    sizes = [{symbol: first - 2 * symbol for symbol in symbols} for first in _STAND_INS]
    small, large = (_shapes_for(op, attributes, operands, each) for each in sizes)
    if not (small and large):
        return shapes
    by_sizes = {(sizes[0][symbol], sizes[1][symbol]): symbol for symbol in symbols}
    followed = (
        tuple(by_sizes.get(pair, UNKNOWN) for pair in zip(one or (), other or (), strict=False))
        for one, other in zip(small, large, strict=True)
    )
    return [shape and _merged(shape, guess) for shape, guess in zip(shapes, followed, strict=True)]


def _shapes_for(
    op: str, attributes: Any, operands: tuple[_Operand, ...], sizes: dict[int, int]
) -> list[Shape] | None:
    graph = tf.Graph()
    given = {name: tf.compat.v1.AttrValue.FromString(value) for name, value in attributes}
    try:
        inputs = [_stand_in(graph, operand, sizes) for operand in operands]
        return [_extents(each.shape) for each in graph.create_op(op, inputs, attrs=given).outputs]
    except (ValueError, TypeError):
        return None


def _stand_in(graph: tf.Graph, operand: _Operand, sizes: dict[int, int]) -> tf.Tensor:
    value = tf.compat.v1.AttrValue
    if operand.values is not None and tf.as_dtype(operand.dtype).is_integer:
        array = np.array(operand.values, tf.as_dtype(operand.dtype).as_numpy_dtype)
        tensor = tf.make_tensor_proto(array.reshape(operand.extents))
        op, attributes = "Const", {"value": value(tensor=tensor)}
    else:
        shape = tf.TensorShape([n if n >= 0 else sizes.get(n) for n in operand.extents])
        op, attributes = "Placeholder", {"shape": value(shape=shape.as_proto())}
    attributes["dtype"] = value(type=operand.dtype)
    return graph.create_op(op, [], attrs=attributes).outputs[0]
