"""Copies part of a session's graph into a function."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from stepfuse.backend import core
from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session.convert.bindings import Bindings
from stepfuse.frontends.session.convert.copier import Copier
from stepfuse.frontends.session.convert.flow import Flow
from stepfuse.frontends.session.convert.scopes import Scopes
from stepfuse.frontends.session.convert.subgraph import Subgraph, resource_form
from stepfuse.graph import version1


def variable_spec(variable: tf.Operation) -> Any:
    return tf.TensorSpec(variable.get_attr("shape"), variable.get_attr("dtype"))


def is_compiled(op: tf.Operation) -> bool:
    return version1.is_compiled(resource_form(op) or op.type, core.lowered_ops())


def as_function(
    part: Subgraph, handle_of: Callable[[Any], Any], snapshots: Sequence[Any] = ()
) -> Any:
    """A concrete function of the feeds, which captures a handle for each variable.

    It returns the fetched tensors, and then `snapshots`, which see no later update.
    """
    handles = {op: handle_of(op) for op in part.variables}
    scopes = Scopes.of(part)
    results = [*part.fetched_tensors, *snapshots]
    for tensor in results:
        if scopes.scope_of(tensor) != frozenset():
            raise Declined(Reason.SESSION, f"{tensor.name} exists only in one arm of a branch")

    def copy(*arguments: Any) -> list[Any]:
        bindings = Bindings(dict(zip(map(id, part.feeds), arguments, strict=True)))
        copier = Copier(part, scopes, bindings)
        flow = Flow(part, scopes, bindings, copier, results)
        taken = dict.fromkeys(map(id, snapshots))
        for variable, handle in handles.items():
            copier.bind(variable, handle)
        for step in flow.steps:
            if step not in handles:
                flow.copy(step)
            taken |= {id(each): copier.value(each) for each in step.outputs if id(each) in taken}
        return [*map(copier.value, part.fetched_tensors), *taken.values()]

    copy.__name__ = "session_run"
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in part.feeds]
    with private.context.eager_mode(), tf.Graph().as_default(), private.context.eager_mode():
        return tf.function(copy, autograph=False).get_concrete_function(*specs)
