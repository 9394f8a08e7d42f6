"""Writes a function as the graph text of docs/graph-text.md."""

from typing import Any

from stepfuse.compat import private
from stepfuse.graph.attributes import attribute_text, counted, is_large
from stepfuse.graph.complex_numbers import rule_name
from stepfuse.graph.dtypes import ENCODED, RESOURCE, STRING
from stepfuse.graph.model import ARGUMENT, FETCHED, READING_A_SHAPE, Function, Node, Value, is_set
from stepfuse.graph.signature import Signature
from stepfuse.graph.support import calls_xla

_INPUT = "_Input"
_COMMUTATIVE = {"Add", "AddV2", "Mul"}

# A node's op, itself as the origin, and the rest of its line.
_Line = tuple[str, Node, str]


class Export:
    """One function's text. A program's inputs are `constants`, then the arguments in `used`."""

    def __init__(self, entry: Function) -> None:
        self.constants: list[Any] = []  # TensorProtos of strings, or too large for the text.
        self.origins: list[Node] = []
        self._constant_indices: dict[bytes, int] = {}
        self._attribute_texts: dict[bytes, str] = {}
        self._numbers: dict[object, int] = {}
        self._callees: list[str] = []

        read = {value for node in entry.nodes for value in node.inputs}.union(entry.results)
        self.used = [index for index, value in enumerate(entry.arguments) if value in read]
        self.tables = {at for at, index in enumerate(self.used) if index in entry.table_indices}
        self._result_dtypes = [value.dtype for value in entry.results]
        self._arguments = [entry.arguments[index] for index in self.used]
        self.origins += [value.node for value in self._arguments]
        self._entry = self._body_text(*self._body(entry, self._arguments))

    def text(self, signature: Signature) -> bytes:
        """The whole text, given the types of the arguments in `used`."""
        lines = [
            f"input tensor {tensor.dtype} {counted([a.size for a in tensor.tensor_shape.dim])}"
            for tensor in self.constants
        ]
        indices: list[int] = []
        for entry in signature:
            if entry.same_as is not None:
                indices.append(indices[entry.same_as])
                continue
            indices.append(len(lines))
            kind = "variable" if entry.is_variable else "tensor"
            lines.append(f"input {kind} {entry.dtype} {counted(entry.extents)}")
        if not ENCODED.union([RESOURCE]).isdisjoint(self._result_dtypes):
            lines.append(f"outputs {counted(self._result_dtypes)}")
        lines += [*self._callees, "function"]
        lines += [f"node {_INPUT} {at} {_from_outside(index)}" for at, index in enumerate(indices)]
        return "\n".join([*lines, self._entry, ""]).encode()

    def _number(self, function: Function) -> int:
        """Export a callee. Equal bodies are written once, unless they hold random streams."""
        if function not in self._numbers:
            lines, results = self._body(function, function.arguments)
            lines[:0] = [
                (ARGUMENT, value.node, _from_outside(index))
                for index, value in enumerate(function.arguments)
            ]
            content = (results, *((op, rest) for op, _, rest in lines))
            key = function if function.random_seeds else content
            if key not in self._numbers:
                self._numbers[key] = len(self._callees)
                self._callees.append("function\n" + self._body_text(lines, results))
            self._numbers[function] = self._numbers[key]
        return self._numbers[function]

    def _body(self, function: Function, arguments: list[Value]) -> tuple[list[_Line], str]:
        names = {value: f"{number}:0" for number, value in enumerate(arguments)}
        lines: list[_Line] = []
        indices: dict[object, int] = {}
        strings = _computed_with(function, STRING)
        for node in function.nodes:
            if node.op == "NoOp":
                continue
            inputs = [names[value] for value in node.inputs]
            op, rest = self._line(node, inputs, node in strings)
            key = node if node.is_stateful or node.callees else _equal_to_grappler(op, rest, inputs)
            if (index := indices.setdefault(key, len(lines))) == len(lines):
                lines.append((op, node, rest))
            for output in range(len(node.dtypes)):
                names[Value(node, output)] = f"{len(arguments) + index}:{output}"
        return lines, counted([names[value] for value in function.results])

    def _line(self, node: Node, inputs: list[str], gives_strings: bool) -> tuple[str, str]:
        if node.op == "Const":
            tensor = node.definition.attr["value"].tensor
            if gives_strings or is_large(tensor):
                return _INPUT, _from_outside(self._lift(tensor))
        rest = f"{len(node.dtypes)} {counted(inputs)} {counted(self._attributes(node))}"
        return rule_name(node), rest

    def _body_text(self, lines: list[_Line], results: str) -> str:
        first = len(self.origins)
        self.origins += [node for _, node, _ in lines]
        texts = [f"node {op} {at} {rest}" for at, (op, _, rest) in enumerate(lines, first)]
        return "\n".join([*texts, f"return {results}"])

    def _lift(self, tensor: Any) -> int:
        index = self._constant_indices.setdefault(tensor.SerializeToString(), len(self.constants))
        if index == len(self.constants):
            self.constants.append(tensor)
        return index

    def _attributes(self, node: Node) -> list[str]:
        attributes = node.definition.attr
        texts = [
            f"{name} functions {counted([self._number(callee) for callee in callees])}"
            for name, callees in node.callees.items()
        ]
        holders = [attributes, *(callee.definition.attr for callee in node.functions())]
        if node.callees and any(is_set(holder, private.NO_INLINE) for holder in holders):
            texts.append("_noinline ints 1 1")
        if "f" in node.callees and calls_xla(node):
            texts.append("_xla ints 1 1")
        if is_set(attributes, FETCHED):
            texts.append(f"{FETCHED} ints 1 1")
        if node.op in READING_A_SHAPE and _has_known_shapes(node):
            texts.append("_known_shape ints 1 1")
        if not ENCODED.isdisjoint(node.all_dtypes()):
            texts.append(f"_dtypes ints {counted(node.all_dtypes())}")
        for name in sorted(attributes):
            if name[0] == "_" or name in node.callees or name == "config_proto":
                continue
            value = attributes[name]
            if (key := value.SerializeToString()) not in self._attribute_texts:
                self._attribute_texts[key] = attribute_text(value)
            texts.append(f"{name} {self._attribute_texts[key]}")
        return texts


def _computed_with(function: Function, dtype: int) -> set[Node]:
    """The nodes that give such values for more than an assertion's message."""
    read = [value for node in function.nodes if node.op != "Assert" for value in node.inputs]
    return {value.node for value in read + function.results if value.dtype == dtype}


def _equal_to_grappler(op: str, rest: str, inputs: list[str]) -> object:
    """It merges equal ops before it counts the readers of any."""
    return (op, *sorted(inputs)) if op in _COMMUTATIVE else (op, rest)


def _has_known_shapes(node: Node) -> bool:
    operation = node.operation()
    return operation is not None and all(each.shape.is_fully_defined() for each in operation.inputs)


def _from_outside(index: int) -> str:
    return f"1 0 1 index ints 1 {index}"
