"""Describes all of a Keras model that a trace of its step can depend on.

Two models with equal descriptions trace to the same graph, but for its variables and its names.
"""

import functools
import sys
from types import FunctionType
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.guards.outline import Outline
from stepfuse.frontends.eager.packages.objects import attributes_of

_SETTINGS = "floatx", "epsilon", "image_data_format"


class Structure:
    def __init__(self, model: Any) -> None:
        keras = package_of(model)
        self.model, outline = model, Outline(functools.partial(_attributes, keras))
        outline.add(model)
        parts = self.parts = outline.parts
        self.variables = [part for part in parts if type(part) is private.ResourceVariable]
        self.handles = [it.handle for it in self.variables]  # Equal ones share the order.
        self.is_trusted = _is_trusted(parts)  # It holds none of the user's code, and no package's.
        self.is_exact = outline.is_exact
        # Only the names of metrics and of a model's ends show in what a step takes or gives.
        named = keras.metrics.Metric, keras.losses.Loss
        shown = {it.name for it in parts if isinstance(it, named)}
        if len(model.inputs) > 1 or len(model.outputs) > 1:
            ends = (*model.inputs, *model.outputs)
            shown |= {private.keras_history(end)[0].name for end in ends}
        self.key = *(getattr(keras.backend, name)() for name in _SETTINGS), outline.key(shown)


def package_of(model: Any) -> Any:
    """Keras 3 or Keras 2."""
    names = (origin.package_of(kind.__module__) for kind in type(model).__mro__)
    return sys.modules[next(name for name in names if name in private.LIBRARIES[1:])]


def _attributes(keras: Any, value: Any) -> dict[str, Any]:
    if type(value) is private.ResourceVariable or isinstance(value, keras.initializers.Initializer):
        return {}
    if not origin.is_trusted(origin.namespace_of(type(value))):
        return {}
    unread = [
        it for kind in type(value).__mro__ for it in private.KERAS_UNREAD.get(kind.__name__, ())
    ]
    return {
        name: item
        for name, item in sorted(attributes_of(value).items())
        if name not in unread and not private.KERAS_BOOKKEEPING.fullmatch(name)
    }


def _is_trusted(parts: list[Any]) -> bool:
    """A script may have replaced a method of a library's class."""
    kinds = {part if isinstance(part, type) else type(part) for part in parts}
    classes = {base for kind in kinds for base in kind.__mro__}
    members = [*parts, *(member for kind in classes for member in vars(kind).values())]
    namespaces = {id(it.__globals__): it.__globals__ for it in members if type(it) is FunctionType}
    return all(map(origin.is_trusted, [*map(origin.namespace_of, classes), *namespaces.values()]))
