"""Puts the original functions back into a dataset that is serialized, hashed or sent elsewhere."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from stepfuse.graph.partition import SUFFIX
from stepfuse.private import context, gen_dataset_ops, gen_experimental_dataset_ops

_twins_exist = threading.Event()


def note_twin() -> None:
    _twins_exist.set()


def install() -> None:
    serialize = gen_dataset_ops.dataset_to_graph_v2
    rebuilding = functools.partial(_given_original, serialize)
    experimental = gen_experimental_dataset_ops
    for module, name, raw_name, wrap in (
        (gen_dataset_ops, "dataset_to_graph", "DatasetToGraph", _returning_original),
        (gen_dataset_ops, "dataset_to_graph_v2", "DatasetToGraphV2", _returning_original),
        # These serialize the dataset inside TensorFlow.
        (gen_dataset_ops, "dataset_fingerprint", "DatasetFingerprint", rebuilding),
        (experimental, "register_dataset", "RegisterDataset", rebuilding),
        (experimental, "register_dataset_v2", "RegisterDatasetV2", rebuilding),
        (experimental, "snapshot_dataset_v2", "SnapshotDatasetV2", rebuilding),
    ):
        setattr(module, name, wrap(getattr(module, name)))
        setattr(tf.raw_ops, raw_name, wrap(getattr(tf.raw_ops, raw_name)))


def _returning_original(serialize: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(serialize)
    def call(*args: Any, **kwargs: Any) -> Any:
        serialized = serialize(*args, **kwargs)
        original = _without_twins(serialized) if _may_hold_twins() else None
        return serialized if original is None else original

    return call


def _given_original(serialize: Callable[..., Any], op: Callable[..., Any]) -> Callable[..., Any]:
    def rebuilt(value: Any) -> Any:
        is_dataset = tf.is_tensor(value) and value.dtype == tf.variant
        original = _without_twins(serialize(value, external_state_policy=1)) if is_dataset else None
        return (
            value if original is None else gen_experimental_dataset_ops.dataset_from_graph(original)
        )

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _may_hold_twins():
            return op(*args, **kwargs)
        return op(*map(rebuilt, args), **{name: rebuilt(value) for name, value in kwargs.items()})

    return call


def _may_hold_twins() -> bool:
    return _twins_exist.is_set() and tf.executing_eagerly()


def _without_twins(serialized: Any) -> Any:
    """A serialized graph with the original functions, or None if it had no twin."""
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    library = {function.signature.name: function for function in graph.library.function}
    if not any(map(SUFFIX.search, library)):
        return None
    needed: dict[str, Any] = {}
    pending = list(graph.node)
    while pending:
        node = pending.pop()
        for target in _functions_named(node):
            target.name = SUFFIX.sub("", target.name)
        called = [target.name for target in _functions_named(node)]
        if node.op in library or context.context().has_function(node.op):
            called.append(node.op)
        for name in called:
            if name and name not in needed:
                needed[name] = library.get(name) or context.context().get_function_def(name)
                pending += needed[name].node_def
    restored = type(graph.library)(function=needed.values(), gradient=graph.library.gradient)
    graph.library.CopyFrom(restored)
    return tf.constant(graph.SerializeToString())


def _functions_named(node: Any) -> Iterator[Any]:
    for attribute in node.attr.values():
        yield from [attribute.func] if attribute.HasField("func") else attribute.list.func
