"""Counts the ops that TensorFlow would dispatch in one call, and their arithmetic."""

import functools
import math
from collections.abc import Iterable

import tensorflow as tf

from stepfuse.graph.model import Function, Node

USUAL_ITERATIONS = 100
FREE_OPS = frozenset({"Const", "Identity", "IdentityN", "NoOp"})
_DATASET_LOOPS = ("ReduceDataset", "ScanDataset")
_INDEX_DTYPES = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
# For each op, where its forward result and its weights are among its tensors.
_MULTIPLIED = dict.fromkeys(("MatMul", "BatchMatMulV2", "BatchMatMulV3"), (2, 1))
_MULTIPLIED |= dict.fromkeys(("Conv2D", "Conv3D", "Conv2DBackpropInput"), (2, 1))
_MULTIPLIED["Conv2DBackpropFilter"] = 2, 3
_OPERATIONS_TO_RANK = 32  # For each element, as the compiler estimates it.


class OpCounter:
    """`unknown_iterations` stands for the length of a loop whose bound is not a constant."""

    def __init__(self, unknown_iterations: int = USUAL_ITERATIONS) -> None:
        self._unknown_iterations = unknown_iterations
        self._counts: dict[Function, float] = {}

    def count(self, nodes: Iterable[Node]) -> float:
        return sum(self._of_node(node) for node in nodes if node.op not in FREE_OPS)

    def iterations(self, node: Node) -> int:
        """A loop's bound is usually the largest integer that enters it or its condition."""
        if "body" not in node.callees:
            return 1
        near = [value.node for value in node.inputs]
        near += [inner for condition in node.callees["cond"] for inner in condition.nodes]
        bound = max(map(_scalar_integer, near), default=0)
        return bound if bound > 1 else self._unknown_iterations

    def _of_function(self, function: Function) -> float:
        if function not in self._counts:
            self._counts[function] = self.count(function.nodes)
        return self._counts[function]

    def _of_node(self, node: Node) -> float:
        if not node.callees:
            return 1
        counts = [self._of_function(callee) for callee in node.functions()]
        # Each value that enters a loop or a branch passes through ops of its own.
        plumbing = 0 if "f" in node.callees else len(node.inputs)
        if node.op in _DATASET_LOOPS:
            return self._unknown_iterations * sum(counts)
        if "body" in node.callees:
            return self.iterations(node) * (plumbing + sum(counts))
        return plumbing + sum(counts) / max(len(counts), 1)


def inlined_size(function: Function) -> int:
    """In nodes, with a copy of each callee for each call, as TensorFlow optimizes it."""

    @functools.cache
    def size(inner: Function) -> int:
        return sum(1 + sum(map(size, node.functions())) for node in inner.nodes)

    return size(function)


def _scalar_integer(node: Node) -> int:
    if node.op != "Const" or node.dtypes[0] not in _INDEX_DTYPES:
        return 0
    tensor = node.definition.attr["value"].tensor
    return 0 if tensor.tensor_shape.dim else max((*tensor.int_val, *tensor.int64_val, 0))


def least_operations(nodes: Iterable[Node], unknown_extent: int = 1) -> float:
    """The arithmetic of the matmuls, convolutions and top-k's that run in every call, each once.

    `unknown_extent` stands for any that tracing did not know.
    """
    total = 0.0
    for node in nodes:
        if "f" in node.callees:
            total += sum(least_operations(each.nodes, unknown_extent) for each in node.callees["f"])
        elif (node.op in _MULTIPLIED or node.op == "TopKV2") and (operation := node.operation()):
            tensors = [*operation.inputs, *operation.outputs]
            shapes = [[n or unknown_extent for n in each.shape or ()] for each in tensors]
            total += _operations(operation, shapes)
    return total


def _operations(operation: tf.Operation, shapes: list[list[int]]) -> float:
    """`shapes` are those of its inputs and then its outputs."""
    if operation.type == "TopKV2":
        return _OPERATIONS_TO_RANK * math.prod(shapes[0])
    result, weights = (shapes[at] for at in _MULTIPLIED[operation.type])
    if "MatMul" not in operation.type:
        return 2 * math.prod(result) * math.prod(weights[:-1])
    is_transposed = operation.get_attr("transpose_b" if operation.type == "MatMul" else "adj_y")
    return 2 * math.prod(result) * math.prod(weights[-1:] if is_transposed else weights[-2:-1])
