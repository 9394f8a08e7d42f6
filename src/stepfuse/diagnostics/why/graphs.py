"""Finds, for a kernel that the profiler named, the op that it came from and the user's line."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepfuse.compat import private
from stepfuse.diagnostics.lines import Line, is_user_source

_LOOPS = {"While", "StatelessWhile"}
_BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase"}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
# How TensorFlow names the nodes of a loop or branch that it inlines, and the functions that it
# derives for a gradient.
_INLINED = re.compile(r"(?:body|cond|then|else|branch\d+)/_\d+/")
_DERIVED = re.compile(r"(?:_rewritten|_grad_\d+)+$")
_GRADIENT = re.compile(r"(?:^|/)gradient(?:_tape|s)(?:_\d+)?/")
_RECURRING = {"rnn", "inner_loop", "dynamic_rnn"}


@dataclass(frozen=True)
class Region:
    """A loop or a branch in the source. Its gradient, and every copy of it, are the same region."""

    is_loop: bool
    line: Line
    is_layer: bool  # It is inside a library's layer, and the line is the one that made the layer.


@dataclass(frozen=True)
class Origin:
    branch: tuple[Any, ...]  # If it is in a branch, the ops that lead to that: one copy of it.
    regions: tuple[Region, ...]  # Outermost first.
    line: Line | None
    is_penalty: bool
    is_gradient: bool


class GraphIndex:
    def __init__(self, graph: Any, layer_lines: dict[str, Line]) -> None:
        self._graph = graph
        self._layer_lines = layer_lines
        self._library: dict[str, Any] = {}
        self._ops: dict[Any, dict[str, Any]] = {}  # By graph, then by name.
        self._callees: dict[Any, list[Any]] = {}
        self._forward: dict[str, Any] = {}  # The loop or branch op that runs each function.
        self._paths: dict[str, tuple[Any, ...]] = {}  # To an op of each name, at any depth.
        self._penalties: set[Any] = set()
        self._own_line = functools.cache(_line_in_trace)
        self._region = functools.cache(self._find_region)
        self._version1_region = functools.cache(self._find_version1_region)
        self._calls_in = functools.cache(self._count_calls)
        self._add(graph, ())

    @property
    def op_types(self) -> set[str]:
        return {op.type for ops in self._ops.values() for op in ops.values()}

    @property
    def penalty_op_count(self) -> int:
        return sum(op.type != "Const" for op in self._penalties)

    def origin(self, kernel_name: str) -> Origin | None:
        name = kernel_name.partition(":")[0].removeprefix(private.SEND_PREFIX).removeprefix("Func/")
        # Grappler puts the name of a pass before that of a node which the pass rewrote.
        name = re.sub(r"(?:ArithmeticOptimizer/(?:[A-Za-z]+_)+?|ConstantFolding\w*/)", "", name)
        path = self._descend(self._graph, name) or self._paths.get(name)
        if not path:
            return None
        op, tests = path[-1], _version1_tests(path[0])
        regions = tuple(
            filter(None, (*map(self._version1_region, tests), *map(self._region, path)))
        )
        depth = next((at + 1 for at, each in enumerate(path) if each.type in _BRANCHES), 0)
        branch = tuple(test for test in tests if test.type != "LoopCond")[:1] or path[:depth]
        is_gradient = bool(_GRADIENT.search(name))
        line = None if is_gradient else self._own_line(op)
        line = line or (regions[-1].line if regions else self._layer_line(name))
        return Origin(branch, regions, line, op in self._penalties, is_gradient)

    def _add(self, graph: Any, callers: tuple[Any, ...]) -> None:
        self._library.update(private.functions(graph))
        ops = self._ops[graph] = {op.name: op for op in graph.get_operations()}
        for name, op in ops.items():
            self._paths.setdefault(name, (*callers, op))
            if self._is_penalty(op):
                self._penalties.add(op)
            for function in _function_names(op):
                if not _GRADIENT.search(name):
                    self._forward.setdefault(_DERIVED.sub("", function), op)
                if function in self._library:
                    callee = self._library[function].graph
                    self._callees.setdefault(op, []).append(callee)
                    if callee not in self._ops:
                        self._add(callee, (*callers, op))

    def _descend(self, graph: Any, name: str) -> tuple[Any, ...]:
        """The op of this name, after the ops that call it. Inlining joins their names."""
        ops = self._ops[graph]
        for prefix, rest in _splits(name):
            # A node that is named like one of its function's outputs is given a number.
            if prefix not in ops and ops.get(prefix.rpartition("_")[0]) in self._callees:
                prefix = prefix.rpartition("_")[0]
            if prefix in ops:
                inner = rest[match.end() :] if (match := _INLINED.match(rest)) else rest
                paths = [self._descend(each, inner) for each in self._callees.get(ops[prefix], ())]
                return (ops[prefix], *max(paths, key=_name_length, default=()))
        return ()

    def _is_penalty(self, op: Any) -> bool:
        if _GRADIENT.search(op.name) or op.type == "AddN":
            sources = (tensor.op for tensor in op.inputs)
            return any(source in self._penalties and source.type != "AddN" for source in sources)
        return op.type == "L2Loss" or _was_made_in(private.REGULARIZING, op)

    def _find_region(self, op: Any) -> Region | None:
        if op.type in _CALLS:
            return self._branch_called_by(op)
        if op.type not in _LOOPS | _BRANCHES or self._reads_batches(op):
            return None
        forward = self._forward.get(_DERIVED.sub("", _function_names(op)[0]), op)
        own_line = self._own_line(forward)
        if op.type in _BRANCHES:
            return own_line and Region(False, own_line, is_layer=False)
        line = own_line or self._layer_line(forward.name)
        is_layer = _was_made_in(_RECURRING, forward)
        return line and Region(True, (is_layer and self._layer_line(op.name)) or line, is_layer)

    def _find_version1_region(self, test: Any) -> Region | None:
        line, is_loop = self._own_line(test), test.type == "LoopCond"
        return line and Region(is_loop, line, is_loop and _was_made_in(_RECURRING, test))

    def _branch_called_by(self, op: Any) -> Region | None:
        """A function that is called again and again to take a branch counts as that branch."""
        name = _function_names(op)[0]
        if op not in self._callees or self._calls_in(op.graph)[name] < 2:
            return None
        inner = self._ops[self._callees[op][0]].values()
        return next((self._region(each) for each in inner if each.type in _BRANCHES), None)

    def _count_calls(self, graph: Any) -> Counter[str]:
        calls = (op for op in self._ops[graph].values() if op.type in _CALLS)
        return Counter(_function_names(op)[0] for op in calls)

    def _reads_batches(self, op: Any) -> bool:
        """Whether this is a loop over a dataset, which is no fault."""
        return op.type.startswith("IteratorGetNext") or any(
            self._reads_batches(inner)
            for callee in self._callees.get(op, ())
            for inner in self._ops[callee].values()
        )

    def _layer_line(self, name: str) -> Line | None:
        """The line that made the innermost layer among the op's name scopes."""
        for scope in reversed(name.split("/")[:-1]):
            # Some versions of Keras number the scope of a layer that it has entered before.
            for layer in (scope, scope.rpartition("_")[0]):
                if layer in self._layer_lines:
                    return self._layer_lines[layer]
        return None


def _version1_tests(op: Any) -> list[Any]:
    """An op for each version 1 loop and conditional around this one, outermost first."""
    tests = []
    context = private.get_control_flow_context(op)
    while context:
        if context.IsWhileContext():
            forward = context.grad_state.forward_context if context.grad_state else context
            tests.append(forward.pivot.op)
        elif context.IsCondContext():
            tests.append(context.pred.op)
        context = context.outer_context
    return tests[::-1]


def _line_in_trace(op: Any) -> Line | None:
    """The user's innermost line that made the op, unless it only called a library's function."""
    frames = list(op.traceback or ())
    traces = (at for at, frame in enumerate(frames) if frame.name == "func_graph_from_py_func")
    for frame in reversed(frames[next(traces, 0) :]):
        if is_user_source(frame.filename):
            return Line(frame.filename, frame.lineno)
    return None


def _was_made_in(functions: set[str], op: Any) -> bool:
    return any(frame.name in functions for frame in op.traceback or ())


def _function_names(op: Any) -> list[str]:
    if op.type not in _LOOPS | _BRANCHES | _CALLS:
        return []
    attributes = sorted(op.node_def.attr.items())
    functions = (each for _, value in attributes for each in (value.func, *value.list.func))
    return [function.name for function in functions if function.name]


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to cut the name at a slash, the longest first part first."""
    parts = name.split("/")
    for cut in range(len(parts), 0, -1):
        yield "/".join(parts[:cut]), "/".join(parts[cut:])


def _name_length(path: tuple[Any, ...]) -> int:
    return sum(len(op.name) for op in path)
