"""A traced function as plain nodes, pruned and ordered as TensorFlow would run them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.diagnostics.report import Location, running_line
from stepfuse.user_code import is_user_file

ARGUMENT = "_Argument"
CALL = "PartitionedCall"
FETCHED = "_fetched"  # The attribute of an op whose result a session fetches.
READING_A_VARIABLE = {"ReadVariableOp", "ResourceGather", "VariableShape", "VarIsInitializedOp"}
READING_A_TABLE = {"LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2"}
READING_A_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}


@dataclass(eq=False, slots=True)
class Node:
    name: str
    op: str
    definition: Any  # The NodeDef, or for an argument its index.
    source: Any  # The AtomicFunction that it belongs to.
    is_stateful: bool = False
    dtypes: list[int] = field(default_factory=list)
    references: list[str] = field(default_factory=list)  # How a FunctionDef names each output.
    inputs: list["Value"] = field(default_factory=list)
    controls: list["Node"] = field(default_factory=list)
    callees: dict[str, list["Function"]] = field(default_factory=dict)  # By attribute.

    def outputs(self) -> list["Value"]:
        return [Value(self, at) for at in range(len(self.dtypes))]

    def all_dtypes(self) -> list[int]:
        """Of its outputs, and then of its inputs."""
        return self.dtypes + [value.dtype for value in self.inputs]

    def predecessors(self) -> list["Node"]:
        return [value.node for value in self.inputs] + self.controls

    def functions(self) -> list["Function"]:
        return [function for functions in self.callees.values() for function in functions]

    def seeds(self) -> tuple[int, int] | None:
        """The seed attributes, if its kernel holds a random stream. Both zero means unseeded."""
        if "seed2" not in self.definition.attr:
            return None
        return self.definition.attr["seed"].i, self.definition.attr["seed2"].i

    def operation(self) -> Any:
        """The tf.Operation that was traced, or None if its graph is gone."""
        try:
            if self.op == ARGUMENT:
                return self.source.graph.inputs[self.definition].op
            return self.source.graph.get_operation_by_name(self.name)
        except (AttributeError, LookupError, ReferenceError):
            return None

    def location(self) -> Location:
        """The user's file and line that made this node."""
        return location_of(self.operation())


def location_of(operation: Any) -> Location:
    frames = getattr(operation, "traceback", None) or ()
    indices = [(frame.filename, frame.lineno) for frame in frames]
    return next((index for index in reversed(indices) if is_user_file(index[0])), (None, None))


class Value(NamedTuple):
    node: Node
    output: int

    @property
    def dtype(self) -> int:
        return self.node.dtypes[self.output]

    def traced(self) -> Any:
        """The symbolic tensor that was traced, or None if its graph is gone."""
        outputs = getattr(self.node.operation(), "outputs", ())
        return outputs[self.output] if self.output < len(outputs) else None

    @property
    def reference(self) -> str:
        return self.node.references[self.output]


@dataclass(eq=False)
class Function:
    """A function, or a region of one. `nodes` respects data and control inputs."""

    definition: Any  # The FunctionDef that the nodes come from.
    arguments: list[Value]
    nodes: list[Node]
    results: list[Value]

    @property
    def name(self) -> str:
        return self.definition.signature.name

    @property
    def short_name(self) -> str:
        """The Python function's name, without what TensorFlow adds to it."""
        return re.sub(r"^__(inference|forward)_|_\d+$", "", self.name)

    def location(self) -> Location:
        """The user's first line in it, or else the one that has called it."""
        return next((at for at in map(Node.location, self.nodes) if at[0]), None) or running_line()

    @property
    def uses_xla(self) -> bool:
        return is_set(self.definition.attr, private.MUST_USE_XLA)

    @functools.cached_property
    def random_seeds(self) -> list[tuple[int, int]]:
        """The seeds of each stateful random op, once for each call site."""
        seeds = []
        for node in self.nodes:
            if own := node.seeds():
                seeds.append(own)
            for callee in node.functions():
                seeds += callee.random_seeds
        return seeds

    @property
    def seeded(self) -> bool:
        return any(map(any, self.random_seeds))

    @functools.cached_property
    def written_indices(self) -> set[int]:
        """The indices of the arguments that, if they are variables, it may change."""
        used = {value for node in self.nodes for value in _may_write(node)}
        return {index for index, value in enumerate(self.arguments) if value in used}

    @property
    def written_variables(self) -> list[int]:
        """Those of the `written_indices` whose arguments are resources, but not tables."""
        written = self.written_indices - self.table_indices
        return [at for at in written if self.arguments[at].dtype == tf.resource]

    @functools.cached_property
    def table_indices(self) -> set[int]:
        """The indices of the arguments that it reads as lookup tables."""
        tables: set[Value] = set()
        for node in reversed(self.nodes):
            if node.op in READING_A_TABLE:
                tables.add(node.inputs[0])
            elif tables and (node.op == "Identity" or "body" in node.callees):
                tables.update(node.inputs[it.output] for it in node.outputs() if it in tables)
            for callee in node.functions():
                if (first := len(node.inputs) - len(callee.arguments)) >= 0:
                    tables.update(node.inputs[first + at] for at in callee.table_indices)
        return {index for index, value in enumerate(self.arguments) if value in tables}

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, once."""
        pending, seen = [self], {self}
        while pending:
            for node in pending.pop().nodes:
                yield node
                pending += [callee for callee in node.functions() if callee not in seen]
                seen.update(node.functions())


def _may_write(node: Node) -> list[Value]:
    if node.op.endswith(CALL) and len(callees := node.functions()) == 1:
        return [node.inputs[index] for index in callees[0].written_indices]
    return [] if node.op in READING_A_VARIABLE else node.inputs


def is_set(attributes: Any, name: str) -> bool:
    return name in attributes and attributes[name].b


def reachable(
    roots: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]] = Node.predecessors
) -> set[Any]:
    found = set(roots)
    pending = list(found)
    while pending:
        for node in neighbours(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def atomic_of(traced: Any) -> Any:
    is_concrete = isinstance(traced, private.ConcreteFunction)
    return private.inference_function(traced) if is_concrete else traced


def read(traced: Any) -> Function:
    """Read a ConcreteFunction or an AtomicFunction, and all that it calls."""
    atomic = atomic_of(traced)
    return _Reader(atomic.graph).function(atomic)


class _OpSchema(NamedTuple):
    is_stateful: bool
    outputs: list[tuple[str, int, str, str, str]]
    function_attributes: list[str]


def _schema_of(signature: Any) -> _OpSchema:
    outputs = [
        (output.name, output.type, output.type_attr, output.number_attr, output.type_list_attr)
        for output in signature.output_arg
    ]
    functions = [attribute.name for attribute in signature.attr if "func" in attribute.type]
    return _OpSchema(signature.is_stateful, outputs, functions)


@functools.cache
def _registered_schema(op: str) -> _OpSchema:
    return _schema_of(private.op_def_registry.get(op))


class _Reader:
    def __init__(self, graph: Any) -> None:
        self._library = private.functions(graph)
        self._read: dict[str, Function] = {}

    def function(self, atomic: private.AtomicFunction) -> Function:
        definition = atomic.cached_definition
        arguments = [
            Node(arg.name, ARGUMENT, index, atomic, dtypes=[arg.type], references=[arg.name])
            for index, arg in enumerate(definition.signature.input_arg)
        ]
        nodes = {entry.name: self._node(entry, atomic) for entry in definition.node_def}
        values = {
            reference: Value(node, output)
            for node in (*arguments, *nodes.values())
            for output, reference in enumerate(node.references)
        }
        for node in nodes.values():
            for reference in node.definition.input:
                if reference[0] != "^":
                    node.inputs.append(values[reference])
                elif reference[1:] in nodes:
                    node.controls.append(nodes[reference[1:]])
        results = [values[definition.ret[arg.name]] for arg in definition.signature.output_arg]
        effects = [nodes[name] for name in definition.control_ret.values()]
        live = reachable([value.node for value in results] + effects)
        listed = [*arguments, *(node for node in nodes.values() if node in live)]
        ordered = in_order(listed, Node.predecessors)[len(arguments) :]
        for node in ordered:
            self._add_callees(node)
        return Function(definition, [Value(node, 0) for node in arguments], ordered, results)

    def _callee(self, name: str) -> Function:
        if name not in self._read:
            self._read[name] = self.function(self._library[name])
        return self._read[name]

    def _node(self, definition: Any, atomic: private.AtomicFunction) -> Node:
        name, op, attributes = definition.name, definition.op, definition.attr
        if op in self._library:
            op, schema = CALL, _schema_of(self._library[op].cached_definition.signature)
        else:
            schema = _registered_schema(op)
        node = Node(name, op, definition, atomic, schema.is_stateful)
        for output, dtype, dtype_attribute, count_attribute, list_attribute in schema.outputs:
            if list_attribute:
                dtypes = list(attributes[list_attribute].list.type)
            else:
                count = attributes[count_attribute].i if count_attribute else 1
                dtypes = [dtype or attributes[dtype_attribute].type] * count
            node.dtypes += dtypes
            node.references += [f"{name}:{output}:{index}" for index in range(len(dtypes))]
        return node

    def _add_callees(self, node: Node) -> None:
        if node.definition.op != node.op:
            node.callees["f"] = [self._callee(node.definition.op)]
            return
        for name in _registered_schema(node.op).function_attributes:
            attribute = node.definition.attr[name]
            targets = [attribute.func] if attribute.HasField("func") else attribute.list.func
            node.callees[name] = [
                self._callee(target.name) for target in targets if target.name in self._library
            ]


def in_order(nodes: list[Any], predecessors: Callable[[Any], list[Any]]) -> list[Any]:
    """Keep the order of tracing, but move ahead the inputs that a gradient added afterwards."""
    ordered, started = [], set()
    for first in nodes:
        stack = [(first, False)]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                ordered.append(node)
            elif node not in started:
                started.add(node)
                stack.append((node, True))
                stack += [(other, False) for other in predecessors(node) if other not in started]
    return ordered
