"""Some of a function's nodes, as a function of their own."""

from typing import Any

from stepfuse.backend.derived import DerivedFunction
from stepfuse.graph.model import Function
from stepfuse.jit.function import NativeFunction


def compilable(body: Function, **manner: Any) -> NativeFunction:
    """Like any function, it may run whole as native code, in regions, or on TensorFlow."""
    derived, source = DerivedFunction(body), body.nodes[-1].source
    graph = _Proxy(source.graph, inputs=[value.traced() for value in body.arguments])
    own = {"cached_definition": derived.cached_definition, "call_flat": lambda *it: derived(it)}
    return NativeFunction(_Proxy(source, graph=graph, **own), **manner)


class _Proxy:
    """An object with some attributes replaced. It keeps the traced graph, which knows the lines."""

    def __init__(self, target: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)
