"""Functions under `tf.custom_gradient`, recorded on the trace's own tapes as eager code does."""

from collections.abc import Callable
from typing import Any

from stepfuse.eager import flow
from stepfuse.eager.recording import Recording
from stepfuse.eager.refusal import Untraceable
from stepfuse.private import custom_gradient


def is_decorated(value: Any) -> bool:
    return type(value) is custom_gradient.Bind and value._d.__qualname__.startswith("custom_grad")


def undecorated(recording: Recording, decorated: Any) -> Any:
    return recording.load(decorated._f, f"{recording.guards.weak(decorated)}._f")


def decorate(recording: Recording, function: Any) -> Callable[..., Any]:
    def decorated(*args: Any, **kwargs: Any) -> Any:
        # Only a tape knows of this gradient. Those that we take from the graph would miss it.
        if flow.current_graph() is not recording.graph:
            raise Untraceable("a custom gradient is in a loop or a branch")
        recording.has_custom_gradient = True

        def forward(*_: Any, **__: Any) -> Any:
            result, backward = recording.call(function, args, kwargs)
            return recording.for_library(result), _gradient(recording, backward)

        given, named = recording.for_library((args, kwargs))
        return custom_gradient._eager_mode_decorator(forward, given, named)

    return recording.own(decorated)


def _gradient(recording: Recording, backward: Any) -> Callable[..., Any]:
    def gradient(*upstream: Any, **variables: Any) -> Any:
        if variables:  # They come in the order of a set.
            raise Untraceable("a custom gradient is given variables")
        return recording.for_library(recording.call(backward, upstream, {}))

    return gradient
