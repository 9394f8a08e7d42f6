"""Rewrites penalties on variables, and their gradients, into as few of TensorFlow's ops as can be.

A value is followed for as long as it is one number in every element, or a sum of multiples of
variables or of their norms. Where it stops being that, it is computed afresh from that sum.
"""

import copy
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from stepfuse.graph.model import Function, Node, Value, reachable

_FLOATS = {tf.float32.as_datatype_enum, tf.float64.as_datatype_enum}
_LARGEST_STACKED = 1 << 18  # Elements. Copying more takes a GPU longer than a launch.
_SPREADING = {"Identity", "Reshape", "Tile", "BroadcastTo", "Unpack"}


class _Term(NamedTuple):
    op: str  # "" for the variable itself, or else what is applied to it.
    read: Value


_Sum = dict[_Term, float]  # The factor of each term.
_SQUARES, _NORM = "Square", "L2Loss"  # The norm is half the sum of the squares.


def merge_penalties(function: Function) -> bool:
    """Edits the function's nodes. Returns whether it had a penalty."""
    return _Merger(function).merge()


class _Merger:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._numbers: dict[Value, float] = {}
        self._sums: dict[Value, _Sum] = {}
        self._first_reads: dict[Any, Value] = {}
        self._made: dict[Any, Value] = {}
        self._nodes: list[Node] = []

    def merge(self) -> bool:
        function = self._function
        for node in function.nodes:
            self._follow(node)
        penalized = {term.read for each in self._sums.values() for term in each if term.op == _NORM}
        if not penalized:
            return False
        results = {value.node for value in function.results}
        for node in function.nodes:
            if node in results or Value(node, 0) not in self._sums:
                node.inputs = [self._afresh(value, penalized) for value in node.inputs]
            node.controls = [self._first_read(control) for control in node.controls]
            self._nodes.append(node)
        self._drop_effects_of_later_reads()
        effects = set(function.definition.control_ret.values())
        live = reachable([*results, *(node for node in self._nodes if node.name in effects)])
        function.nodes = [node for node in self._nodes if node in live]
        return True

    def _drop_effects_of_later_reads(self) -> None:
        """TensorFlow lists reads among the ops that must run. The first of equal reads will do."""
        function = self._function
        function.definition = copy.deepcopy(function.definition)
        first = {node.name: self._first_read(node).name for node in function.nodes}
        effects = function.definition.control_ret
        for key in list(effects):
            effects[key] = first[effects[key]]

    def _first_read(self, node: Node) -> Node:
        if node.op == "ReadVariableOp" and (terms := self._sums.get(Value(node, 0))):
            return next(iter(terms)).read.node
        return node

    def _follow(self, node: Node) -> None:
        if not node.dtypes or node.dtypes[0] not in _FLOATS:
            return
        value = Value(node, 0)
        if node.op == "ReadVariableOp":
            # Reads that wait for the same writes see the same value.
            first = self._first_reads.setdefault((*node.inputs, *node.controls), value)
            self._sums[value] = {_Term("", first): 1.0}
        # A square's gradient waits for the gradient before it, which is no effect if constant.
        elif not all(Value(control, 0) in self._numbers for control in node.controls):
            return
        elif (number := self._number(node)) is not None:
            self._numbers.update((Value(node, at), number) for at in range(len(node.dtypes)))
        elif terms := self._sum(node):
            self._sums[value] = terms

    def _number(self, node: Node) -> float | None:
        if node.op == "Const" and _shape(Value(node, 0)) in ((), (1,)):
            return tf.make_ndarray(node.definition.attr["value"].tensor).item()
        numbers = [self._numbers.get(value) for value in node.inputs]
        if node.op in _SPREADING:
            return numbers[0]
        if node.op == "Fill":
            return numbers[1]
        if node.op == "Mul" and numbers[0] is not None and numbers[1] is not None:
            return numbers[0] * numbers[1]
        return None

    def _sum(self, node: Node) -> _Sum | None:
        if not node.inputs or (shape := _shape(Value(node, 0))) is None:
            return None
        first = node.inputs[0]
        terms = self._sums.get(first, {})
        if node.op == "Mul":
            for one, other in (node.inputs, node.inputs[::-1]):
                if one in self._sums and other in self._numbers and _shape(one) == shape:
                    return _scaled(self._sums[one], self._numbers[other])
        elif node.op == _SQUARES or node.op == _NORM:
            if [(term.op, factor) for term, factor in terms.items()] == [("", 1.0)]:
                return {_Term(node.op, next(iter(terms)).read): 1.0}
        elif node.op == "Sum" and shape == ():
            if terms and all(term.op == _SQUARES for term in terms):
                return {_Term(_NORM, term.read): 2 * factor for term, factor in terms.items()}
            return self._total(first.node.inputs if first.node.op == "Pack" else [first])
        elif node.op in ("AddV2", "Add", "AddN") and shape == ():
            return self._total(node.inputs)
        return None

    def _total(self, values: list[Value]) -> _Sum | None:
        """Of scalars. Those that are no penalty stay terms of their own."""
        total: _Sum = defaultdict(float)
        for value in values:
            if _shape(value) != ():
                return None
            if self._numbers.get(value) != 0:
                for term, factor in self._sums.get(value, {_Term("", value): 1.0}).items():
                    total[term] += factor
        return total if any(term.op == _NORM for term in total) else None

    def _afresh(self, value: Value, penalized: set[Value]) -> Value:
        terms = self._sums.get(value)
        if not terms or penalized.isdisjoint(term.read for term in terms):
            return value
        by_factor = defaultdict(list)
        for term, factor in terms.items():
            by_factor[factor].append(term)
        return self._add(
            [
                self._times(factor, self._add(self._values(each)))
                for factor, each in by_factor.items()
            ]
        )

    def _values(self, terms: list[_Term]) -> list[Value]:
        """Values with the same sum as the terms. Small variables of one shape share a norm."""
        values, alike = [], defaultdict(list)
        for op, read in terms:
            if op == _NORM and (shape := _shape(read)) and math.prod(shape) <= _LARGEST_STACKED:
                alike[shape].append(read)
            else:
                values.append(self._make(op, [read]) if op else read)
        for reads in alike.values():
            operands = [self._make("Pack", reads)] if len(reads) > 2 else reads
            values += [self._make(_NORM, [operand]) for operand in operands]
        return values

    def _add(self, values: list[Value]) -> Value:
        return values[0] if len(values) == 1 else self._make("AddN", values)

    def _times(self, factor: float, value: Value) -> Value:
        if factor == 1:
            return value
        if (factor, value.dtype) not in self._made:
            constant = self._new_node("Const", [], value)
            number = np.array(factor, tf.as_dtype(value.dtype).as_numpy_dtype)
            constant.definition.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(number))
            self._made[factor, value.dtype] = Value(constant, 0)
        return self._make("Mul", [value, self._made[factor, value.dtype]])

    def _make(self, op: str, inputs: list[Value]) -> Value:
        if (key := (op, *inputs)) not in self._made:
            self._made[key] = Value(self._new_node(op, inputs, inputs[0]), 0)
        return self._made[key]

    def _new_node(self, op: str, inputs: list[Value], like: Value) -> Node:
        name = f"stepfuse_penalty/{op}_{len(self._nodes)}"
        definition = tf.compat.v1.NodeDef(name=name, op=op)
        definition.attr["dtype" if op == "Const" else "T"].type = like.dtype
        if op in ("AddN", "Pack"):
            definition.attr["N"].i = len(inputs)
        output = {"AddN": "sum", "Mul": "z", _SQUARES: "y"}.get(op, "output")
        node = Node(name, op, definition, like.node.source, False, [like.dtype])
        node.references, node.inputs = [f"{name}:{output}:0"], inputs
        self._nodes.append(node)
        return node


def _scaled(terms: _Sum, factor: float) -> _Sum:
    return {term: each * factor for term, each in terms.items()}


def _shape(value: Value) -> tuple[int, ...] | None:
    """The value's static shape, or None unless tracing knew all of it."""
    tensor = value.traced()
    return tuple(tensor.shape) if tensor is not None and tensor.shape.is_fully_defined() else None
