"""The graph that a trace builds, and what makes it stand for eager code."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.random.draws import Draws
from stepfuse.graph import cudnn, kernels
from stepfuse.graph.model import READING_A_SHAPE
from stepfuse.graph.support import UNDOABLE

_FALLIBLE = re.compile(
    ".*(Gather|Scatter|Segment|Sparse|Cholesky|Inverse|Solve|TensorList|Bincount|EnsureShape).*"
    "|Ragged.*|UnravelIndex|Assert|CheckNumerics|.*(If|While|Case|PartitionedCall)"
)
_FALLIBLE_ON_INTEGERS = re.compile("(Floor|Truncate)?(Div|Mod)|Pow")
_FREE = {"Const", "Placeholder", "Identity", "NoOp"}
_WORK = {"While": 100, "If": 5, "StridedSlice": 5}  # Indexing runs much Python, and packs tensors.


class EagerGraph(private.FuncGraph):
    def __init__(self) -> None:
        super().__init__("eager")
        self.is_eager = True  # False if it stands for the body of a tf.function.
        self.draws = Draws(self.placeholder)
        self.trainable_handles: set[int] = set()  # Their placeholders, by identity.
        self.spared_ops = 0  # Eager code runs so many more than the graph holds.

    def placeholder(self, dtype: Any, shape: Any) -> Any:
        with self.as_default(), self.control_dependencies(None):
            return tf.compat.v1.placeholder(dtype, shape)


def check(graph: tf.Graph, operations: Sequence[tf.Operation]) -> None:
    """Refuse ops that the compiler lacks, or whose state a failed trace could not take back."""
    functions = private.functions(graph).values()
    nested = [node.op for function in functions for node in function.definition.node_def]
    on_strings = {op.type for op in operations if any(it.dtype == tf.string for it in op.inputs)}
    for op_type in dict.fromkeys([*(operation.type for operation in operations), *nested]):
        definition = graph.op_def_for_type(op_type)
        if definition.is_stateful and not UNDOABLE.fullmatch(op_type):
            is_random = re.search("Random|Multinomial|Sampler", op_type)
            reason = Reason.EAGER_RANDOM if is_random else Reason.EAGER_STATE
            raise GraphBreak(f"{op_type} keeps state outside variables", reason, op_type)
        beside_gpu = bool(ops.gpu()) and op_type not in on_strings
        if _is_lacking(op_type) and not kernels.may_be_callable(op_type, beside_gpu):
            raise GraphBreak("the statement runs eagerly", Reason.UNSUPPORTED_OP, op_type)
    for tensor in (tensor for operation in operations for tensor in operation.outputs):
        if tensor.dtype.is_complex and (tensor.op.type == "Placeholder" or not tensor.consumers()):
            detail = "a complex tensor enters or leaves the statement"
            raise GraphBreak(detail, Reason.UNSUPPORTED_DTYPE, tensor.op.type)


def can_cross(tensor: tf.Tensor) -> bool:
    """Whether it may enter or leave a trace."""
    return tensor.dtype.is_numeric or tensor.dtype in (tf.bool, tf.string)


def _is_lacking(op_type: str) -> bool:
    return op_type not in core.lowered_ops() and op_type not in (*_FREE, *cudnn.OPS)


def work(operations: Iterable[tf.Operation]) -> int:
    """How many ops eager execution would have dispatched."""
    return sum(
        _WORK.get(operation.type.removeprefix("Stateless"), operation.type not in _FREE)
        for operation in operations
    )


def can_fail(operation: tf.Operation) -> bool:
    """Whether the op checks the values of its inputs."""
    if _is_lacking(operation.type):
        return True
    if _FALLIBLE_ON_INTEGERS.fullmatch(operation.type):
        if not operation.outputs[0].dtype.is_integer:
            return False
        second = tf.get_static_value(operation.inputs[1])
        return second is None or not (second > 0).all()
    if operation.type in ("StridedSlice", "Slice", "Reshape", "Range", "TopKV2", "SplitV"):
        return any(tf.get_static_value(tensor) is None for tensor in operation.inputs[1:])
    return _FALLIBLE.fullmatch(operation.type) is not None


def keep_checks(graph: tf.Graph, outputs: Sequence[tf.Tensor]) -> None:
    """Eagerly an op raises even if nothing uses its result, and a graph would prune it.

    So an assertion that always holds names such results. The compiler keeps their checks of values
    and sizes, and drops their arithmetic.
    """
    used, unused = {tensor.op for tensor in outputs}, []
    for operation in reversed(graph.get_operations()):
        if operation not in used and operation.outputs:
            if not (can_fail(operation) or _has_dynamic_operands(operation)):
                continue
            unused += [tensor for tensor in operation.outputs if tensor.dtype != tf.resource][:1]
        if operation.type not in READING_A_SHAPE:
            used.update(tensor.op for tensor in operation.inputs)
    if unused:
        graph.control_outputs.append(tf.raw_ops.Assert(condition=True, data=unused))


def _has_dynamic_operands(operation: tf.Operation) -> bool:
    """Whether tracing could not tell that their sizes suit the op."""
    tensors = (*operation.inputs, *operation.outputs)
    is_known = all(tensor.shape.is_fully_defined() for tensor in tensors)
    return not (is_known or operation.type in _FREE or operation.type in READING_A_SHAPE)


def as_function(graph: tf.Graph, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> Any:
    """The ConcreteFunction of a finished graph. Its captures follow `inputs`."""
    outputs = [tf.identity(tensor) for tensor in outputs]
    graph.inputs = [*inputs, *graph.internal_captures]
    graph.outputs = graph.structured_outputs = list(outputs)
    specs = tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs)
    graph.structured_input_signature = (specs, {})
    kind = private.function_type.from_structured_signature(
        (specs, {}), list(outputs), graph.function_captures.capture_types
    )
    return private.ConcreteFunction.from_func_graph(graph, kind, {})
