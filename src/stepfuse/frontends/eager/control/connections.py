"""Holds gradients through a graph's branches and loops to what an eager tape gives.

A tape follows only the ops that ran and were used. A graph sends zeros down the other paths, so
it gives zeros for None, and NaN where such a zero meets an infinite slope. A gradient that has a
nonzero element and no NaN is free of both, and the trace fails on any other.
"""

import re
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.interpret.watch import Gradient

_MIXES_PATHS = re.compile(".*(If|While|PartitionedCall)|TensorList.*")


def check(recording: Recording) -> None:
    """Call this after each statement."""
    taken, recording.watch.gradients = recording.watch.gradients, []
    if not recording.flow.is_used:
        return
    if "pfor" in recording.watch.functions:  # As in `tape.jacobian` and `tf.vectorized_map`.
        raise GraphBreak("code is vectorized beside a loop or a branch")
    for gradient in taken:
        recording.flow.sources.update(id(getattr(it, "handle", it)) for it in gradient.sources)
        mixed = _mixed(gradient)
        for source, result in zip(gradient.sources, gradient.results, strict=True):
            # Eagerly it can be an earlier tensor itself, or lead to another of the results.
            if id(source) in recording.flow.results:
                raise GraphBreak("a gradient's source comes out of a branch or a loop")
            if result is not None and _values(result).op in mixed:
                _check_one(recording, source, result)


def require_watched(recording: Recording) -> None:
    """A graph's tape lists the variables of every arm, and an eager one those of the arms that ran.

    The two agree on a variable that is used outside them too, or whose gradient is checked.
    """
    graph = recording.graph
    inner = {id(outer): placeholder for outer, placeholder in graph.captures}
    for variable in private.watched_variables(graph) if recording.flow.graphs else ():
        users = inner[key].consumers() if (key := id(variable.handle)) in inner else ()
        is_sure = any(not _MIXES_PATHS.fullmatch(user.type) for user in users)
        if variable.trainable and not (is_sure or key in recording.flow.sources):
            raise GraphBreak("which variables a tape has watched depends on a tensor")


def _mixed(gradient: Gradient) -> set[Any]:
    """The backward pass's ops from its first branches and loops on."""
    mixed: set[Any] = set()
    for operation in gradient.operations:
        if _MIXES_PATHS.fullmatch(operation.type) or any(t.op in mixed for t in operation.inputs):
            mixed.add(operation)
    return mixed


def _check_one(recording: Recording, source: Any, result: Any) -> None:
    values = _values(result)
    if values.graph is not recording.graph or recording.has_custom_gradient:
        raise GraphBreak("a gradient through a loop or a branch cannot be checked")
    if not recording.flow.is_allowed:
        raise GraphBreak("a gradient through a loop is often zero or NaN")
    if _may_change_form(recording, getattr(source, "handle", source), result):
        raise GraphBreak("a gradient through a loop or a branch may be sparse")
    flow.require(tf.reduce_sum(tf.abs(values)) > 0)


def _may_change_form(recording: Recording, source: Any, result: Any) -> bool:
    """A gradient is sparse if all its terms are, and a graph counts other terms than a tape."""
    aliases = [source]
    for graph in (recording.graph, *recording.flow.graphs):
        known = set(map(id, aliases))
        aliases += [placeholder for outer, placeholder in graph.captures if id(outer) in known]
    inner = [alias for alias in aliases[1:] if alias.graph is not recording.graph]
    if any("Gather" in user.type for placeholder in inner for user in placeholder.consumers()):
        return True
    terms = {tensor.op.type for tensor in _values(result).op.inputs}
    return bool(inner) and (type(result) is tf.IndexedSlices or "UnsortedSegmentSum" in terms)


def _values(result: Any) -> Any:
    return result.values if isinstance(result, tf.IndexedSlices) else result
