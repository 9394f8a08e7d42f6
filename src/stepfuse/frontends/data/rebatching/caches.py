"""Caches in memory, which a copy of a pipeline shares with the original.

A stage that reads ahead goes on past an error. Above a cache it could thus fill that without the
rows that failed, and the original would never raise. So nothing reads ahead above one that fills.
"""

import tensorflow as tf

from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.frontends.data import recipes
from stepfuse.frontends.data.rebatching import rewriting

_CACHE = "cache_dataset_v2"
_OF_A_FULL_CACHE = (
    tf.errors.InternalError,
    tf.errors.InvalidArgumentError,
    tf.errors.OutOfRangeError,
)
_ON_DEMAND = {
    "batch_dataset_v2", "padded_batch_dataset_v2", "shuffle_dataset_v3", "map_dataset",
    "filter_dataset", "take_dataset", "skip_dataset", "repeat_dataset",
}  # fmt: skip


def is_filling(recipe: recipes.Recipe) -> bool:
    """Whether the next pass over the pipeline would fill a cache."""
    return not all(_is_full(stage) for stage in recipes.stages(recipe) if stage.op == _CACHE)


def _is_full(stage: recipes.Recipe) -> bool:
    """It is read in front of a source that fails at once, which leaves an empty cache empty."""
    failing = tf.data.Dataset.range(0).apply(tf.data.experimental.assert_cardinality(1))
    variant = stage.make(**stage.arguments | {"input_dataset": private.variant_tensor(failing)})
    types = {"output_types": [tf.int64], "output_shapes": [[]]}
    iterator = tf.raw_ops.AnonymousIteratorV3(**types)
    tf.raw_ops.MakeIterator(dataset=variant, iterator=iterator)
    try:
        tf.raw_ops.IteratorGetNext(iterator=iterator, **types)
    except tf.errors.OpError as error:  # An element of the cache's may be of other types.
        return isinstance(error, _OF_A_FULL_CACHE)
    return True


def for_filling(variant: Tensor) -> Tensor | None:
    """A copy that is rewritten only below its cache. None if that cannot be, or gains nothing."""
    recipe = recipes.recipe_of(variant)
    if len(recipe.inputs) != 1:
        return None
    [source] = recipe.inputs
    if recipe.op == _CACHE:
        is_plain = not is_filling(recipes.recipe_of(source))
        rewritten = rewriting.rewritten(source) if is_plain else source
        return None if rewritten is source else recipe.made_on([rewritten])
    is_dropped = recipe.op == "prefetch_dataset"
    below = for_filling(source) if is_dropped or recipe.op in _ON_DEMAND else None
    return below if is_dropped or below is None else recipe.made_on([below])
