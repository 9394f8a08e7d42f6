"""Runs a partitioned function from Python: native regions directly, and the rest in small calls.

A call of TensorFlow takes several times as long as a small region. This way there is none for a
branch that only returns, as where a step prints now and then.
"""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.derived import DerivedFunction
from stepfuse.backend.fallback import Fallback
from stepfuse.backend.program import checked, direct_call
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import private
from stepfuse.devices import host_calls
from stepfuse.graph.model import CALL, Function, Node, Value, reachable
from stepfuse.partition.executor import Executor, is_plumbing
from stepfuse.partition.regions import Region, left_outside
from stepfuse.partition.rewriter import CompiledRegion, entered_callees

MOST_TENSORFLOW_CALLS = 2  # Each wakes a thread, so with more, one graph is faster.
_Regions = Mapping[Function, Sequence[CompiledRegion]]


class _NeedsOneGraph(Exception):
    pass


def call_for(entry: Function, regions: _Regions) -> Call | None:
    """None if the function has to be one graph, or is faster so."""
    with contextlib.suppress(_NeedsOneGraph):
        _require_no_handles(entry.results)
        executor, least_calls = _Builder(regions).build(entry)
        if least_calls <= MOST_TENSORFLOW_CALLS:
            return functools.partial(_as_tensorflow_would, executor, entry.name.encode())
    return None


def _as_tensorflow_would(executor: Executor, name: bytes, inputs: Tensors) -> list[Tensor]:
    """Each result is a new tensor, as a tape tells tensors apart by identity."""
    outputs = [*map(private.copy_nograd, executor(inputs))]
    for callback in private.eager_context().op_callbacks:
        callback(name, tuple(inputs), (), tuple(outputs), None)
    return outputs


class _Builder:
    def __init__(self, regions: _Regions) -> None:
        self._regions = regions
        self._built: dict[Function, tuple[Executor, int]] = {}

    def build(self, function: Function) -> tuple[Executor, int]:
        """Also returns the fewest calls of TensorFlow that it can make."""
        if function not in self._built:
            calls = {each.region: _native_call(each) for each in self._regions.get(function, ())}
            inner_calls = 0
            for node in filter(self._is_entered, left_outside(function, list(calls))):
                built = {name: self.build(callee) for name, [callee] in node.callees.items()}
                inner_calls += min(count for _, count in built.values())
                arms = {name: executor for name, (executor, _) in built.items()}
                region = Region.of_nodes(function, [node], node.inputs)
                calls[region] = arms.get("f") or functools.partial(_branch, arms)
            executor = Executor(function, calls, _tensorflow_call, skips_plumbing=True)
            self._built[function] = executor, executor.calls_between + inner_calls
        return self._built[function]

    def _is_entered(self, node: Node) -> bool:
        """Whether Python makes the call or takes the branch."""
        callees = entered_callees(node)
        is_simple_if = "then_branch" in node.callees and node.inputs[0].dtype == tf.bool
        is_seeded = any(callee.seeded for callee in callees)  # Each caller has its own kernels.
        is_possible = (node.op.endswith(CALL) or is_simple_if) and not is_seeded
        holds_regions = any(map(self._regions.get, reachable(callees, _entered_from)))
        if holds_regions and not is_possible:
            raise _NeedsOneGraph
        has_free_arm = any(all(map(is_plumbing, callee.nodes)) for callee in callees)
        return is_possible and (holds_regions or has_free_arm)


def _tensorflow_call(body: Function) -> Call:
    _require_no_handles(body.results)
    return DerivedFunction(body)


def _native_call(compiled: CompiledRegion) -> Call:
    body, constants = compiled.region.body, ops.constants(compiled.constants)
    run = direct_call(compiled.program_set, len(body.results), None, 0)
    replay = DerivedFunction(body)

    def native(given: Tensors) -> list[Tensor]:
        return checked(run([*constants, *given]))

    call: Call = host_calls.of_region(native, body, replay) if ops.gpu() else native
    return functools.partial(Fallback().run, call, replay)


def _branch(arms: Mapping[str, Call], inputs: Tensors) -> list[Tensor]:
    test: Any = np.asarray(inputs[0])
    holds = test.size if test.ndim else test
    return arms["then_branch" if holds else "else_branch"](inputs[1:])


def _entered_from(function: Function) -> list[Function]:
    return [callee for node in function.nodes for callee in entered_callees(node)]


def _require_no_handles(values: list[Value]) -> None:
    """Some handles, such as those of stacks, live only as long as one call of TensorFlow."""
    for dtype in (tf.as_dtype(value.dtype) for value in values):
        if dtype in (tf.resource, tf.variant) or dtype != dtype.base_dtype:
            raise _NeedsOneGraph
