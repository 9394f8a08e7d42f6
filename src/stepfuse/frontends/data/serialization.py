"""Puts the original functions back into a dataset that is serialized, hashed or sent elsewhere."""

import threading
from typing import Any

import tensorflow as tf

from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.graph.definitions import SUFFIX, callee_names

derived_functions_exist = threading.Event()


def returning_original(serialize: Method) -> Method:
    def call(*args: Any, **kwargs: Any) -> Tensor:
        serialized = serialize(*args, **kwargs)
        original = _with_originals(serialized) if _may_hold_derived() else None
        return serialized if original is None else original

    return call


def given_original(op: Method) -> Method:
    """For an op that serializes its dataset inside TensorFlow."""
    serialize = private.gen_dataset_ops.dataset_to_graph_v2.__wrapped__

    def rebuilt(value: Any) -> Any:
        is_dataset = tf.is_tensor(value) and value.dtype == tf.variant
        graph = _with_originals(serialize(value, external_state_policy=1)) if is_dataset else None
        return value if graph is None else tf.raw_ops.DatasetFromGraph(graph_def=graph)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not _may_hold_derived():
            return op(*args, **kwargs)
        return op(*map(rebuilt, args), **{name: rebuilt(value) for name, value in kwargs.items()})

    return call


def _may_hold_derived() -> bool:
    return derived_functions_exist.is_set() and tf.executing_eagerly()


def _with_originals(serialized: Any) -> Any:
    """A serialized graph with the original functions, or None if it had none of ours."""
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    library = {function.signature.name: function for function in graph.library.function}
    if not any(map(SUFFIX.search, library)):
        return None
    needed: dict[str, Any] = {}
    pending = list(graph.node)
    while pending:
        node = pending.pop()
        for target in callee_names(node):
            target.name = SUFFIX.sub("", target.name)
        called = [target.name for target in callee_names(node)]
        if node.op in library or private.eager_context().has_function(node.op):
            called.append(node.op)
        for name in called:
            if name and name not in needed:
                needed[name] = library.get(name) or private.eager_context().get_function_def(name)
                pending += needed[name].node_def
    restored = type(graph.library)(function=needed.values(), gradient=graph.library.gradient)
    graph.library.CopyFrom(restored)
    return tf.constant(graph.SerializeToString())
