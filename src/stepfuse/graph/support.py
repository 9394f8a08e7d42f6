"""Which nodes must stay with TensorFlow, and why."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.graph import dtypes, kernels
from stepfuse.graph.complex_numbers import is_large_constant, on_the_edge, rule_name
from stepfuse.graph.implementations import may_be_replaced
from stepfuse.graph.model import READING_A_TABLE, Function, Node, is_set

# The types for which TensorFlow lacks many kernels. Looking kernels up is too slow to do for all.
_RARE_DTYPES = (dtypes.NUMBERS | dtypes.SIXTEEN_BIT_FLOATS) - dtypes.COMMON
# The stateful ops that change nothing but variables, so that their effects can be taken back.
UNDOABLE = re.compile(
    "ReadVariableOp|Assign(Add|Sub)?VariableOp|Resource(Gather|Scatter|Apply|Sparse|Strided).*"
    "|VariableShape|RngReadAndSkip|Assert|CheckNumerics|If|While|Case|(Stateful)?PartitionedCall"
    "|CudnnRNN.*|" + "|".join(sorted(READING_A_TABLE))
)


class UnsupportedOp(NamedTuple):
    node: Node
    reason: Reason
    detail: str = ""

    def report(self) -> None:
        report.decline(self.reason, self.node.location(), self.detail, self.node.op)


class Support:
    """What can be told before compiling, and what the compiler has declined since."""

    def __init__(
        self,
        lowered_ops: Collection[str],
        host: str,
        gpu: str | None,
        can_call_out: Callable[[Node], bool],
    ) -> None:
        self._lowered_ops, self._can_call_out = lowered_ops, can_call_out
        # A GPU's 16-bit arithmetic is both faster than we estimate, and rounded in other places.
        self._dtypes = dtypes.INNER - dtypes.SIXTEEN_BIT_FLOATS if gpu else dtypes.INNER
        self._host = tf.DeviceSpec.from_string(host)
        self.homes: dict[Node, str] = {}  # Nodes with different homes share no region.
        self._banned: dict[Node, UnsupportedOp] = {}
        self._blocked: dict[Function, bool] = {}
        # TensorFlow gives the GPU's full name to what it wants beside a variable. Users do not.
        self._is_local: dict[str, bool] = {"": True, gpu or "": True}

    def ban(self, unsupported: UnsupportedOp) -> bool:
        """Keeps the node out of all regions. Returns whether it was allowed until now."""
        is_new = unsupported.node not in self._banned
        self._banned[unsupported.node] = unsupported
        self._blocked.clear()
        return is_new

    def unsupported_ops(self, function: Function) -> Iterator[UnsupportedOp]:
        yield from filter(None, map(self._unsupported, function.walk()))
        for node in on_the_edge(function):
            yield UnsupportedOp(node, Reason.UNSUPPORTED_DTYPE, "a complex argument or result")

    def is_blocked(self, node: Node) -> bool:
        """Whether there is an unsupported op in the node or in anything that it calls."""
        return bool(self._unsupported(node)) or any(map(self._holds_unsupported, node.functions()))

    def _holds_unsupported(self, function: Function) -> bool:
        if function not in self._blocked:
            self._blocked[function] = any(map(self.is_blocked, function.nodes))
        return self._blocked[function]

    def _unsupported(self, node: Node) -> UnsupportedOp | None:
        if node in self._banned:
            return self._banned[node]
        has_rule = rule_name(node) in self._lowered_ops or node.op == "NoOp"
        is_known = has_rule or self._can_call_out(node)
        if not is_known and node.op not in self._lowered_ops:
            return UnsupportedOp(node, Reason.UNSUPPORTED_OP)
        is_held = self._dtypes.issuperset(node.dtypes) and not _is_on_string_variable(node)
        if not (is_known and is_held) or is_large_constant(node):
            named = node.dtypes or node.all_dtypes()
            names = ", ".join(tf.as_dtype(dtype).name for dtype in named)
            return UnsupportedOp(node, Reason.UNSUPPORTED_DTYPE, names)
        if node.callees and may_be_replaced(node):
            return UnsupportedOp(node, Reason.IMPLEMENTATION_CHOICE)
        if node.op == "Multinomial" and any(node.seeds() or ()) and not _has_fixed_draws(node):
            return UnsupportedOp(node, Reason.SEEDED_RANDOM, "its draws depend on the threads")
        if _has_unknown_policy(node):
            return UnsupportedOp(node, Reason.UNSUPPORTED_OP, "an unknown bad_indices_policy")
        if _lacks_kernel(node):
            return UnsupportedOp(node, Reason.UNSUPPORTED_DTYPE, "TensorFlow has no kernel for it")
        # TensorFlow itself puts some ops beside their variable, which can have a copy on the host.
        is_beside_variable = any(value.dtype == tf.resource for value in node.inputs)
        if not self._runs_here(device := node.definition.device) and not is_beside_variable:
            return UnsupportedOp(node, Reason.DEVICE, device)
        return None

    def _runs_here(self, device: str) -> bool:
        if device not in self._is_local:
            asked = self._host.make_merged_spec(tf.DeviceSpec.from_string(device))
            self._is_local[device] = asked.replace(device_index=0) == self._host
        return self._is_local[device]


def _has_fixed_draws(node: Node) -> bool:
    """Whether the compiler, having taken one call of a categorical draw, will take them all."""
    operation = node.operation()
    shape = operation.inputs[0].shape if operation else tf.TensorShape(None)
    is_one_row = shape.rank == 2 and shape[0] == 1
    return is_one_row or (shape.is_fully_defined() and node.inputs[1].node.op == "Const")


def _has_unknown_policy(node: Node) -> bool:
    policy = node.definition.attr.get("bad_indices_policy")
    return policy is not None and policy.s not in (b"", b"DEFAULT", b"ERROR", b"IGNORE")


def _is_on_string_variable(node: Node) -> bool:
    if dtypes.STRING not in (touched := node.all_dtypes()):
        return False
    return dtypes.RESOURCE in touched and not node.callees and node.op not in READING_A_TABLE


def _lacks_kernel(node: Node) -> bool:
    """Whether stock would refuse the node's types, as we then must."""
    if _RARE_DTYPES.isdisjoint(value.dtype for value in node.inputs):
        return False
    types = {name: value.type for name, value in node.definition.attr.items() if value.type}
    on_cpu = [kernel for kernel in kernels.registered(node.op) if kernel.device_type == "CPU"]
    return bool(on_cpu) and all(
        any(
            types[rule.name] not in rule.allowed_values.list.type
            for rule in kernel.constraint
            if rule.name in types
        )
        for kernel in on_cpu
    )


def calls_xla(node: Node) -> bool:
    marked = is_set(node.definition.attr, private.MUST_USE_XLA)
    return marked or any(callee.uses_xla for callee in node.functions())


def is_undoable(function: Function) -> bool:
    """Whether a call leaves no trace, once its variables have been given back their values."""
    effects = (node.op for node in function.walk() if node.is_stateful and not node.seeds())
    return not function.seeded and all(map(UNDOABLE.fullmatch, effects))
