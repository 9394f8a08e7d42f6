"""Functions under `tf.custom_gradient`, recorded on the trace's own tapes as eager code does."""

from collections.abc import Callable
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.interpret.recording import Recording


def is_decorated(value: Any) -> bool:
    is_bound = type(value) is private.Decorated
    return is_bound and private.decorator(value).__qualname__.startswith("custom_grad")


def undecorated(recording: Recording, decorated: Any) -> Any:
    source = private.spell(recording.guards.weak(decorated), "decorated")
    return recording.load(private.decorated(decorated), source)


def decorate(recording: Recording, function: Any) -> Callable[..., Any]:
    def decorated(*args: Any, **kwargs: Any) -> Any:
        # Only a tape knows of this gradient. Those that we take from the graph would miss it.
        if flow.current_graph() is not recording.graph:
            raise GraphBreak("a custom gradient is in a loop or a branch")
        recording.has_custom_gradient = True

        def forward(*_: Any, **__: Any) -> Any:
            result, backward = recording.call(function, args, kwargs)
            return recording.for_library(result), _gradient(recording, backward)

        given, named = recording.for_library((args, kwargs))
        return private.call_with_gradient(forward, given, named)

    return recording.own(decorated)


def _gradient(recording: Recording, backward: Any) -> Callable[..., Any]:
    def gradient(*upstream: Any, **variables: Any) -> Any:
        if variables:  # Their order is that of a set, which a trace cannot reproduce.
            raise GraphBreak("a custom gradient is given variables")
        return recording.for_library(recording.call(backward, upstream, {}))

    return gradient
