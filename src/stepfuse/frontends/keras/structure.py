"""Describes all of a Keras 3 model that a trace of its step can depend on.

Two models with equal descriptions trace to the same graph, but for its variables and its names.
"""

from types import FunctionType
from typing import Any

import keras

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.guards.outline import Outline

_SETTINGS = (keras.config.floatx, keras.config.epsilon, keras.config.image_data_format)


class Structure:
    def __init__(self, model: Any) -> None:
        self.model, outline = model, Outline(_attributes)
        outline.add(model)
        parts = outline.parts
        self.variables = [part for part in parts if type(part) is private.ResourceVariable]
        self.handles = [it.handle for it in self.variables]  # Equal ones share the order.
        self.is_trusted = _is_trusted(parts)  # It holds none of the user's code, and no package's.
        self.is_exact = outline.is_exact
        # Only the names of metrics and of a model's ends show in what a step takes or gives.
        shown = {it.name for it in parts if isinstance(it, (keras.Metric, keras.Loss))}
        if len(model.inputs) > 1 or len(model.outputs) > 1:
            ends = (*model.inputs, *model.outputs)
            shown |= {private.keras_history(end).operation.name for end in ends}
        self.key = *(setting() for setting in _SETTINGS), outline.key(shown)


def _attributes(value: Any) -> dict[str, Any]:
    if type(value) is private.ResourceVariable or isinstance(value, keras.Initializer):
        return {}
    if not origin.is_trusted(origin.namespace_of(type(value))):
        return {}
    unread = private.KERAS_NAMES if isinstance(value, (keras.Variable, keras.KerasTensor)) else ()
    return {
        name: item
        for name, item in sorted(vars(value).items())
        if name not in unread and not private.KERAS_BOOKKEEPING.fullmatch(name)
    }


def _is_trusted(parts: list[Any]) -> bool:
    """A script may have replaced a method of a library's class."""
    kinds = {part if isinstance(part, type) else type(part) for part in parts}
    classes = {base for kind in kinds for base in kind.__mro__}
    members = [*parts, *(member for kind in classes for member in vars(kind).values())]
    namespaces = {id(it.__globals__): it.__globals__ for it in members if type(it) is FunctionType}
    return all(map(origin.is_trusted, [*map(origin.namespace_of, classes), *namespaces.values()]))
