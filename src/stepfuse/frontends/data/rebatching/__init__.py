"""Iterates a Dataset, such as one that reads files, with its work on rows done a batch at a time.

TensorFlow still runs every stage. Should any fail, the original pipeline takes over from the same
element, so that errors are its own, and come when they would have.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.frontends.activity import is_active
from stepfuse.frontends.data import recipes
from stepfuse.frontends.data.iterator import (
    DirectIterator,
    NeedsTensorFlow,
    fetch,
    free_after,
    is_dense,
    without_tuning,
)
from stepfuse.frontends.data.rebatching import caches, rewriting

_MOST_AHEAD, _MOST_BYTES_AHEAD = (
    32,
    4 << 20,
)  # A deep buffer spares waking a thread for each element.
_USUAL_EXTENT = 128


def iterating(stock: Method) -> Method:
    def iterate(self: tf.data.Dataset) -> tf.data.Iterator:
        with report.catching_faults():
            if is_active() and (plan := plan_of(self)) and not plan.has_failed:
                return DirectIterator(self, _Reading(plan))
        return stock(self)

    return iterate


class _Plan:
    def __init__(
        self, dataset: tf.data.Dataset, recipe: recipes.Recipe, variant: Any, fills: bool
    ) -> None:
        self.has_failed = False
        stages = recipes.stages(recipe)
        self.shuffles = [stage.shuffle for stage in stages if stage.shuffle]
        repeats = (stage for stage in stages if stage.op == "repeat_dataset")
        self.repeated = {each.shuffle for stage in repeats for each in recipes.stages(stage)}
        specs = tf.nest.flatten(dataset.element_spec)
        self.types = [spec.dtype.as_datatype_enum for spec in specs], [None] * len(specs)
        rewritten = tf.data.experimental.from_variant(variant, dataset.element_spec)
        if not (fills or rewriting.shows_how_far_it_was_read(recipe)):
            rewritten = rewritten.prefetch(_elements_ahead(specs))
        elif not fills and recipe.op != "prefetch_dataset":
            rewritten = rewritten.prefetch(1)
        self.is_tuned = not fills and rewriting.needs_tuning(variant)  # Tuning adds a prefetch.
        self.dataset = rewritten if self.is_tuned else without_tuning(rewritten)


def _elements_ahead(specs: list[tf.TensorSpec]) -> int:
    shapes = ([extent or _USUAL_EXTENT for extent in spec.shape or ()] for spec in specs)
    size = rewriting.bytes_of([*map(tf.TensorSpec, shapes, (spec.dtype for spec in specs))])
    return max(int(min(_MOST_BYTES_AHEAD / size, _MOST_AHEAD)), 1)


def plan_of(dataset: tf.data.Dataset) -> _Plan | None:
    variant = private.variant_tensor(dataset)
    plans = vars(dataset).setdefault("_stepfuse_rebatched", {})  # By whether a cache is to fill.
    if False in plans:
        return plans[False]
    is_plain = is_dense(dataset) and recipes.is_replayable(variant) and variant.device == ops.host()
    fills = is_plain and caches.is_filling(recipes.recipe_of(variant))
    if fills not in plans:
        plans[fills] = None
        rewritten = (
            (caches.for_filling if fills else rewriting.rewritten)(variant) if is_plain else None
        )
        if rewritten is not None and rewritten is not variant:
            plans[fills] = _Plan(dataset, recipes.recipe_of(variant), rewritten, fills)
    return plans[fills]


class _Reading:
    def __init__(self, plan: _Plan) -> None:
        self._plan, self._fetches = plan, 0
        before = {shuffle: shuffle.position() for shuffle in plan.shuffles}
        self._held: list[Any] = []  # The resource of the iterator that we read.
        with contextlib.suppress(tf.errors.OpError):
            self._held.append(private.iterator_resource(private.OwnedIterator(plan.dataset)))
        # A shuffle before another takes its seeds only at the first fetch.
        self._late = [shuffle for shuffle, position in before.items() if shuffle.is_at(position)]
        self._positions = {it: before[it] for it in before if it not in self._late}
        if plan.is_tuned:
            free_after(self, self._held)

    def take(self) -> list[Any] | None:
        if not self._fetches:
            self._positions |= {shuffle: shuffle.position() for shuffle in self._late}
        if self._held:
            with contextlib.suppress(tf.errors.OpError):
                element = fetch(self._held[0], *self._plan.types)
                self._fetches += 1
                return element
        self._plan.has_failed = True
        raise NeedsTensorFlow

    def pause(self) -> None:
        """TensorFlow fills its own buffers."""

    def hand_over(self, dataset: tf.data.Dataset, start: Callable[[Any, int], None]) -> None:
        self._held.clear()
        with contextlib.ExitStack() as rewinding:
            for shuffle, position in self._positions.items():
                is_to_draw = shuffle in self._late and not self._fetches
                goes_on = is_to_draw or shuffle in self._plan.repeated
                rewinding.enter_context(shuffle.replaying(position, goes_on))
            start(dataset, self._fetches)
