"""The proxy for a model's `train_function`, `test_function` or `predict_function`."""

import time
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.keras import calls
from stepfuse.frontends.keras.dialect import Dialect
from stepfuse.frontends.keras.feeds import ArrayFeed, Feed, Shapes
from stepfuse.frontends.keras.metrics import Metrics
from stepfuse.frontends.keras.step import Step
from stepfuse.frontends.keras.traced import Traced
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction

# Keras's loop gets a turn this often, which is as often as its progress bar redraws.
TURN_SECONDS = 0.05


class StepFunction:
    """Runs the traces of Keras's own step function on the batches of a feed.

    All that we remember about a model is here, so it goes when Keras drops the function: on
    `compile`, while saving, or with the model.
    """

    dialect: Dialect
    traces_declared_shapes: bool  # Whether Keras traces for a Dataset's spec, or for each batch.
    fetches_blindly = False  # Whether Keras's graph starts on a step before it has a batch.

    def __init__(self, model: Any, mode: str, stock: Any, traced: Any) -> None:
        """`traced` is the tf.function whose traces `stock` runs in graphs that we never use."""
        self.__wrapped__, self._traced = stock, traced
        self.model = model
        self.mode = mode
        self.dispatch_cache: dict[Hashable, Any] = {}
        self._by_shapes: dict[tuple[str, Shapes], Step] = {}
        self._general: set[tuple[str, Shapes]] = set()  # Declared shapes that serve any batch.
        self._by_trace: dict[Any, Step] = {}
        self._metrics: Metrics | None = None
        self._expected = self._expected_short = 0  # Steps to come, and short ones among them.
        self._repeats = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def trace(self, spec: Any) -> Any:
        """The concrete function that Keras would run on a batch of this spec."""
        raise NotImplementedError

    def is_active(self) -> bool:
        """Seeded draws that have begun in our traces go on there, even while we are disabled."""
        if calls.is_active():
            return True
        is_graph = tf.executing_eagerly() and not tf.config.functions_run_eagerly()
        return is_graph and self._has_drawn()

    def call_stock(self, iterator: Any) -> Any:
        try:
            return self.__wrapped__(iterator)
        finally:
            if self.stock_has_drawn() and function_of(self.model, self.mode) is self:
                vars(self.model)[f"{self.mode}_function"] = self.__wrapped__

    def stock_has_drawn(self) -> bool:
        """Whether seeded draws have begun in Keras's own graph, where they then have to go on."""
        if self._traced is None or self._has_drawn():
            return False
        traces = private.function_cache(self._traced).values()
        return any(NativeFunction.of(concrete).function.seeded for concrete in traces)

    def _has_drawn(self) -> bool:
        return any(step.direct.native.function.seeded for step in self._by_trace.values())

    def metrics(self) -> Metrics:
        if self._metrics is None or not self._metrics.are_current():
            self._metrics = Metrics(self.model, self.dialect)
        return self._metrics

    def expect(self, steps: int) -> None:
        self._expected += steps

    def execute(self, feed: Feed, steps: int) -> tuple[int, Any]:
        """Run `steps` steps, or as many as there are batches. Returns that count and the result."""
        if feed.ready:
            return steps, feed.ready.pop()
        done = 0
        while done < steps and (advance := self._advance(feed, steps - done)):
            count, step, outputs = advance
            done += count
        if done < steps and self.fetches_blindly and self.mode != calls.PREDICT:
            self._step(feed, feed.declared_shapes).run_past_the_end()
        return done, step.direct.pack(outputs) if done else None

    def run_ahead(self, feed: Feed, limit: float) -> int:
        """Run up to `limit` steps that nothing watches, and return their count.

        Keras's next call of this function on `feed` gets their result.
        """
        joins = self.mode == calls.PREDICT
        if joins:
            limit = min(limit, feed.full_batches_left)
        stop_flag = self.dialect.stop_flags.get(self.mode)
        deadline = time.perf_counter() + TURN_SECONDS
        done, parts = 0, []
        while done < limit and not (stop_flag and getattr(self.model, stop_flag)):
            if not (advance := self._advance(feed, limit - done)):
                break
            count, step, outputs = advance
            done += count
            parts.append(outputs)
            if time.perf_counter() > deadline or (joins and not step.returns_rows):
                break
        if joins and done > 1:
            outputs = [tf.concat(list(column), 0) for column in zip(*parts, strict=True)]
        if done:
            feed.ready.append(step.direct.pack(outputs))
        return done

    def _advance(self, feed: Feed, limit: float) -> tuple[int, Step, list[Any]] | None:
        """Make one call. Returns the count of steps, the last step and its outputs."""
        expected, self._expected = self._expected, 0
        # A lone step, such as an epoch's last, takes the form that is compiled already.
        if isinstance(feed, ArrayFeed) and self._can_repeat(feed) and (limit > 1 or self._repeats):
            step = self._step(feed, feed.full_shapes)
            count, outputs = step.repeat(feed, int(min(limit, feed.full_batches)), expected)
            self._repeats = count > 0
            self._expected_short += expected // (feed.full_batches + 1) if count else 0
            if count:
                return count, step, outputs
            expected = 0  # These calls count for the form that repeats, so only that compiles.
        if (batch := self._take(feed)) is None:
            return None
        step = self._step(feed, feed.shapes_of(batch))
        expected, self._expected_short = expected + self._expected_short, 0
        if expected:
            step.direct.native.expect(expected)
        outputs = step.run(batch)
        if call := calls.current.get():
            call.last_step, call.last_outputs = step, outputs
        return 1, step, outputs

    def _take(self, feed: Feed) -> list[Any] | None:
        """Our programs never write to a batch. A `tf.numpy_function` may, so it needs a copy."""
        if isinstance(feed, ArrayFeed) and feed.full_batches_left:
            return feed.take(may_share=self._step(feed, feed.full_shapes).direct.native.is_whole)
        return feed.take()

    def _can_repeat(self, feed: ArrayFeed) -> bool:
        enough = feed.full_batches >= policy.FEWEST_BATCHES_TO_REPEAT
        return enough and self.mode != calls.PREDICT and feed.full_batches_left > 0

    def _step(self, feed: Feed, shapes: Shapes) -> Step:
        key = feed.layout, feed.declared_shapes if self.traces_declared_shapes else shapes
        if (step := self._by_shapes.get(key)) is None:
            step = self._by_shapes[key] = self.new_step(feed, key)
        return step

    def new_step(self, feed: Feed, key: tuple[str, Shapes]) -> Step:
        general = feed.layout, feed.declared_shapes
        if key == general or not (general in self._general or self.serves_any_batch(feed)):
            return self.step_for(feed.spec(key[1]), key)
        self._general.add(general)
        step = self._step(feed, feed.declared_shapes)
        if type(feed) is ArrayFeed and feed.full_batches < policy.FEWEST_BATCHES_TO_REPEAT:
            step.direct.native.any_length = range(len(key[1]))  # One program for both.
        return step

    def serves_any_batch(self, _feed: Feed) -> bool:
        """Whether the trace for the feed's declared shapes may stand for those of its batches."""
        return False

    def step_for(self, spec: Any, _key: Hashable) -> Step:
        concrete = self.trace(spec)
        if concrete not in self._by_trace:
            self._by_trace[concrete] = Step(Traced(concrete))
        return self._by_trace[concrete]


def function_of(model: Any, mode: str) -> StepFunction | None:
    function = vars(model).get(f"{mode}_function")
    return function if isinstance(function, StepFunction) else None


def running_function() -> StepFunction | None:
    """Our function, if it is what the loop in progress is about to call."""
    call = calls.current.get()
    return function_of(call.model, call.mode) if call else None


def unwatched_function(data: Any, steps: float | None) -> StepFunction | None:
    """At the start of an epoch of `steps` over `data`: our function, if it may run ahead."""
    call, function = calls.current.get(), running_function()
    if call is None or function is None:
        return None
    # Keras keeps one `data` object for all the epochs of a `fit`, and one for its validation.
    if steps and not vars(data).get("_stepfuse_announced"):
        data._stepfuse_announced = True
        epochs = (getattr(call.callbacks, "params", None) or {}).get("epochs", 1)
        function.expect(int(steps * epochs))
    return None if function.dialect.is_watched(call) else function
