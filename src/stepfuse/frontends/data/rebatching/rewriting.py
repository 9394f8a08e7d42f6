"""Makes a pipeline again, with each `map` over rows as a `map` over batches."""

import functools
from typing import Any

import tensorflow as tf

from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.frontends.data import functions, recipes
from stepfuse.frontends.data.rebatching.vectorizing import Vectorized
from stepfuse.frontends.data.recipes import Recipe, recipe_of
from stepfuse.graph.cost import OpCounter
from stepfuse.jit import policy

_MAPS = ("map_dataset", "parallel_map_dataset_v2")
_BATCHES = ("batch_dataset_v2", "parallel_batch_dataset")
# After one of these, an element is already enough work for a call.
_GROUPING = (*_BATCHES, "padded_batch_dataset_v2", "group_by_window_dataset")
_MOST_ROWS, _MOST_BYTES = 256, 1 << 20  # Of the rows that are mapped together between two stages.
_LARGEST_ROW, _BYTES_PER_STRING = 1 << 16, 1 << 10


def rewritten(variant: Tensor) -> Tensor:
    """The same tensor, if there is nothing to gain."""
    recipe = recipe_of(variant)
    if "rewritten" not in vars(recipe):
        recipe.rewritten = _rewritten(recipe)
    return variant if recipe.rewritten is None else recipe.rewritten


def _rewritten(recipe: Recipe) -> Tensor | None:
    before = recipe_of(recipe.inputs[0]) if recipe.inputs else None
    # A dropped row is mapped too, and may raise.
    if recipe.op in _BATCHES and not recipe.arguments["drop_remainder"]:
        if (batches := _mapped(before, recipe.arguments["batch_size"])) is not None:
            return tf.data.experimental.to_variant(batches)
    elif recipe.op in _MAPS and not shows_how_far_it_was_read(recipe):
        [concrete] = recipe.functions
        size = min(_MOST_ROWS, _MOST_BYTES // int(min(bytes_of(concrete.outputs), _MOST_BYTES)))
        if (batches := _mapped(recipe, size)) is not None:
            return tf.data.experimental.to_variant(batches.prefetch(2).unbatch())
    inputs = [*map(rewritten, recipe.inputs)]
    is_changed = any(new is not old for new, old in zip(inputs, recipe.inputs, strict=True))
    return recipe.made_on(inputs) if is_changed else None


def shows_how_far_it_was_read(recipe: Recipe) -> bool:
    """Reading on could take a later epoch's seeds, or fill a cache with one of many orders."""
    keeping = (
        it for it in recipes.stages(recipe) if it.op in ("repeat_dataset", "cache_dataset_v2")
    )
    return any(map(_varies, (each for stage in keeping for each in recipes.stages(stage))))


def _varies(recipe: Recipe) -> bool:
    return bool(recipe.shuffle) or any(it.random_seeds for it in recipe.functions.values())


def bytes_of(tensors: list[Any]) -> float:
    """Roughly, and infinite for an unknown shape."""
    sizes = (_BYTES_PER_STRING if it.dtype == tf.string else it.dtype.size for it in tensors)
    if not all(each.shape.is_fully_defined() for each in tensors):
        return float("inf")
    return 1 + sum(size * it.shape.num_elements() for size, it in zip(sizes, tensors, strict=True))


def _mapped(recipe: Any, size: Any) -> Any:
    """The results of this `map`, and of those just before it, in batches. None if they stay."""
    maps: list[Recipe] = []
    while recipe.op in _MAPS and _suits(recipe):
        maps.insert(0, recipe)
        recipe = recipe_of(recipe.inputs[0])
    if not any(map(_does_work, maps)) or not _is_long(maps[0].inputs[0]):
        return None
    [first] = maps[0].functions
    specs = tuple(tf.TensorSpec(it.shape, it.dtype) for it in _arguments(first))
    rows = tf.data.experimental.from_variant(rewritten(maps[0].inputs[0]), specs)
    parts = [Vectorized(*pair) for each in maps for pair in each.functions.items()]
    function = tf.autograph.experimental.do_not_convert(
        lambda *batch: functools.reduce(lambda given, part: part(*given), parts, batch)
    )
    manner: dict[str, Any] = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": True}
    if shows_how_far_it_was_read(maps[-1]):
        manner = {"synchronous": True}
    batches = rows.batch(size).map(function, **manner)
    is_slow = any(part.has_loop for part in parts) and not functions.has_native_loops(batches)
    return None if is_slow else batches


def _is_long(rows: Tensor) -> bool:
    """One of unknown length is taken to be, unless a filter has made it of a short one."""
    length = int(private.gen_dataset_ops.dataset_cardinality(rows))
    if length < 0:
        recipe = recipe_of(rows)
        return recipe.op not in (*_MAPS, "filter_dataset") or _is_long(recipe.inputs[0])
    return length >= policy.FEWEST_ROWS and policy.is_profitable(length, policy.ROWS_TO_REBATCH)


def _does_work(recipe: Recipe) -> bool:
    return any(OpCounter().count(function.nodes) for function in recipe.functions.values())


def needs_tuning(variant: Tensor) -> bool:
    """Whether it has a `map` that only autotuning would run in parallel."""
    maps = (it for it in recipes.stages(recipe_of(variant)) if it.op == "map_dataset")
    return any(_does_work(it) and not it.arguments["force_synchronous"] for it in maps)


def _arguments(concrete: Any) -> list[Any]:
    return concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]


def _holds_batches(recipe: Recipe) -> bool:
    if recipe.op in (*_GROUPING, "unbatch_dataset"):
        return recipe.op in _GROUPING
    return any(_holds_batches(recipe_of(each)) for each in recipe.inputs)


def _suits(recipe: Recipe) -> bool:
    [(concrete, function)] = recipe.functions.items()
    if function.random_seeds or _holds_batches(recipe):
        return False
    edge = [*_arguments(concrete), *concrete.outputs]
    is_plain = all(each.dtype not in (tf.variant, tf.resource) for each in edge)
    return is_plain and bytes_of(edge) <= _LARGEST_ROW
