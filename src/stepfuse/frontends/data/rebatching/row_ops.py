"""The ops that do for many rows at once what they do for one, with the rows along a first axis."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.graph.model import Node


class Operand(NamedTuple):
    tensor: Any
    is_batched: bool  # Otherwise it is the same for all rows.

    @property
    def row_shape(self) -> tf.TensorShape:
        return self.tensor.shape[1:] if self.is_batched else self.tensor.shape


Outputs = Sequence[Any] | None
_Rule = Callable[[Node, list[Operand]], Outputs]


def copied(node: Node, inputs: Sequence[Any], **changes: Any) -> Sequence[Any]:
    """The outputs of a copy of the node, in the graph that is being traced."""
    attributes = {name: it for name, it in node.definition.attr.items() if name[0] != "_"}
    graph = tf.compat.v1.get_default_graph()
    inputs = [*map(tf.convert_to_tensor, inputs)]
    return graph.create_op(node.definition.op, inputs, attrs=attributes | changes).outputs


def for_all_rows(node: Node, operands: list[Operand]) -> Outputs:
    """The node's outputs for every row, or None if it has to be run on each."""
    are_ranked = all(each.tensor.shape.rank is not None for each in operands)
    return _RULES[node.op](node, operands) if node.op in _RULES and are_ranked else None


def _as_it_is(node: Node, operands: list[Operand], **changes: Any) -> Outputs:
    return copied(node, [each.tensor for each in operands], **changes)


def _only(operands: list[Operand], index: int) -> bool:
    return all(each.is_batched == (at == index) for at, each in enumerate(operands))


def _integer(value: int) -> Any:
    return tf.compat.v1.AttrValue(i=value)


def _moved(axis: int) -> int:
    return axis + (axis >= 0)


def _elementwise(node: Node, operands: list[Operand]) -> Outputs:
    rank = max(each.row_shape.rank for each in operands)
    are_aligned = all(each.row_shape.rank == rank for each in operands if each.is_batched)
    may_differ = "incompatible_shape_error" in node.definition.attr and (
        not node.definition.attr["incompatible_shape_error"].b
    )
    return _as_it_is(node, operands) if are_aligned and not may_differ else None


def _with_scalars(node: Node, operands: list[Operand]) -> Outputs:
    """One operand is taken element by element. The others hold at most one value each."""
    at = int(node.op == "LookupTableFindV2")
    are_single = all(it.is_batched or it.row_shape.num_elements() in (0, 1) for it in operands)
    if node.op != "DecodeCSV":
        are_single = all(it.is_batched or it.row_shape.rank == 0 for it in operands)
    return _as_it_is(node, operands) if _only(operands, at) and are_single else None


def _parse_example(node: Node, operands: list[Operand]) -> Outputs:
    shapes = [tf.TensorShape(shape) for shape in node.definition.attr["dense_shapes"].list.shape]
    is_dense = len(shapes) == len(node.dtypes) and all(it.is_fully_defined() for it in shapes)
    is_unnamed = operands[1].row_shape.num_elements() == 0
    is_single = _only(operands, 0) and operands[0].row_shape.rank == 0
    return _as_it_is(node, operands) if is_dense and is_unnamed and is_single else None


def _along_attribute(node: Node, operands: list[Operand]) -> Outputs:
    axis = _integer(_moved(node.definition.attr["axis"].i))
    fits = _only(operands, 0) if node.op == "OneHot" else all(it.is_batched for it in operands)
    return _as_it_is(node, operands, axis=axis) if fits else None


def _along_last_operand(node: Node, operands: list[Operand]) -> Outputs:
    *parts, last = operands
    axis = None if last.is_batched else tf.get_static_value(last.tensor)
    if axis is None or axis.ndim or not all(each.is_batched for each in parts):
        return None
    return _as_it_is(
        node, [*parts, Operand(tf.constant(_moved(int(axis)), last.tensor.dtype), False)]
    )


def _reshape(node: Node, operands: list[Operand]) -> Outputs:
    rows, shape = (each.tensor for each in operands)
    if not _only(operands, 0) or shape.shape.rank != 1:
        return None
    return [tf.reshape(rows, tf.concat([tf.shape(rows, shape.dtype)[:1], shape], 0))]


def _strided_slice(node: Node, operands: list[Operand]) -> Outputs:
    bounds = [tf.get_static_value(each.tensor) for each in operands[1:]]
    if not _only(operands, 0) or any(each is None for each in bounds):
        return None
    masks = {name: it.i << 1 for name, it in node.definition.attr.items() if name.endswith("mask")}
    masks |= {name: masks.get(name, 0) | 1 for name in ("begin_mask", "end_mask")}
    vectors = [tf.constant([1, *each], operands[1].tensor.dtype) for each in bounds]
    changes = {name: _integer(mask) for name, mask in masks.items()}
    return copied(node, [operands[0].tensor, *vectors], **changes)


def _ensure_shape(node: Node, operands: list[Operand]) -> Outputs:
    shape = tf.TensorShape([None]).concatenate(tf.TensorShape(node.definition.attr["shape"].shape))
    return [tf.ensure_shape(operands[0].tensor, shape)]


_ELEMENTWISE = """
    Abs Add AddV2 AsString Bucketize Cast DecodeRaw Equal Exp Floor FloorDiv FloorMod Greater
    GreaterEqual Identity IsNan Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum
    Minimum Mul Neg NotEqual RealDiv Round SelectV2 Sqrt Square StaticRegexFullMatch
    StaticRegexReplace StringLength StringLower StringStrip StringToHashBucketFast
    StringToHashBucketStrong StringToNumber StringUpper Sub
"""
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(("DecodeCSV", "LookupTableFindV2", "RegexReplace", "Substr"), _with_scalars),
    **dict.fromkeys(("OneHot", "Pack", "Unpack"), _along_attribute),
    **dict.fromkeys(("ConcatV2", "ExpandDims"), _along_last_operand),
    "EnsureShape": _ensure_shape,
    "ParseExampleV2": _parse_example,
    "Reshape": _reshape,
    "StridedSlice": _strided_slice,
}
