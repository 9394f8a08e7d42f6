"""Remembers the op that made each stage of a Dataset, so that it can be made on another input."""

import functools
import inspect
import re
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.activity import is_taking_notes
from stepfuse.frontends.data.tables import captures_only_constants
from stepfuse.graph import model

# Stateful ops that leave no trace, and that do the same for a second iterator, or as good.
_REPLAYABLE = re.compile(
    "Assert|CheckNumerics|If|While|Case|StatefulPartitionedCall|LookupTable(Find|Size)V2"
    "|(TextLine|TFRecord|CSV|FixedLengthRecord|Tensor|TensorSlice|Range)Dataset(V2)?"
)
_DRAWING_SEEDS = re.compile("(Shuffle|Random|Sampling).*Dataset")


@dataclass(eq=False)
class Recipe:
    make: Method
    arguments: dict[str, Any]
    shuffle: Any = None  # The SharedShuffle, if it has one.

    @property
    def op(self) -> str:
        return self.make.__name__

    @property
    def inputs(self) -> list[Tensor]:
        given = self.arguments.get("input_datasets", self.arguments.get("input_dataset", []))
        return tf.nest.flatten(given)

    def made_on(self, inputs: list[Tensor]) -> Tensor:
        is_one = "input_dataset" in self.arguments
        given = {"input_dataset": inputs[0]} if is_one else {"input_datasets": inputs}
        return remembered(self.make, self.arguments | given, self.shuffle)

    @functools.cached_property
    def functions(self) -> dict[Any, model.Function]:
        """By their ConcreteFunctions."""
        values = self.arguments.values()
        return {it: model.read(it) for it in values if isinstance(it, private.ConcreteFunction)}

    @functools.cached_property
    def is_replayable(self) -> bool:
        """Whether nothing can tell how far it was read, and a new iterator can do the same."""
        return self._is_deterministic() and self._is_pure() and all(map(is_replayable, self.inputs))

    def _is_deterministic(self) -> bool:
        if options := self.arguments.get("serialized_options"):
            return are_harmless(private.options_proto.FromString(options), may_reorder=False)
        return self.arguments.get("deterministic") != "false"

    def _is_pure(self) -> bool:
        nodes = [node for function in self.functions.values() for node in function.walk()]
        effects = {node.op for node in nodes if node.is_stateful and not node.seeds()}
        is_opaque = any(_DRAWING_SEEDS.match(node.op) or "PyFunc" in node.op for node in nodes)
        is_constant = all(map(captures_only_constants, self.functions))
        is_opaque |= any(it.dtype == tf.variant for it in self.arguments.get("components", ()))
        return is_constant and not is_opaque and all(map(_REPLAYABLE.fullmatch, effects))


def are_harmless(options: Any, may_reorder: bool) -> bool:
    """Whether under these, tf.data may give the elements that it gives without them."""
    fields = options.ListFields()
    chosen = {field.name for field, value in fields if not field.message_type or value.ListFields()}
    if "deterministic" in chosen and not (options.deterministic or may_reorder):
        return False
    return chosen <= {
        "autotune_options",
        "deterministic",
        "distribute_options",
        "threading_options",
    }


def remembered(make: Method, arguments: dict[str, Any], shuffle: Any = None) -> Tensor:
    variant = make(**arguments)
    variant._stepfuse_recipe = Recipe(make, arguments, shuffle)
    return variant


def remembering(stock: Method) -> Method:
    names = list(inspect.signature(stock).parameters)

    def make(*args: Any, **kwargs: Any) -> Tensor:
        if not is_taking_notes():
            return stock(*args, **kwargs)
        return remembered(stock, dict(zip(names, args, strict=False)) | kwargs)

    return make


def remembering_cache(stock: Method) -> Method:
    """A cache that is made again shares its content with the first. One on disk is not followed."""
    remember = remembering(stock)

    def make(source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or not (is_taking_notes() and is_replayable(source)):
            return stock(source, *args, **kwargs)
        if kwargs["filename"].numpy():
            return stock(source, **kwargs)
        return remember(source, **kwargs | {"cache": tf.raw_ops.AnonymousMemoryCache().handle})

    return make


def recipe_of(variant: Tensor) -> Any:
    return getattr(variant, "_stepfuse_recipe", None)


def is_replayable(variant: Tensor) -> bool:
    return (recipe := recipe_of(variant)) is not None and recipe.is_replayable


def stages(recipe: Recipe) -> list[Recipe]:
    """It and all before it, which are replayable."""
    return [*model.reachable([recipe], lambda each: map(recipe_of, each.inputs))]
