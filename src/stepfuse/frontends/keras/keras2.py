"""The hooks of Keras 2 (`tf_keras`): its step functions and its data handler."""

import functools
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras

from stepfuse.backend.tensors import is_plain, snapshot
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends import weights
from stepfuse.frontends.keras import (
    calls,
    creation_trace,
    hooks,
    iterators,
    sharing,
    slices,
    updates,
)
from stepfuse.frontends.keras.dialect import Dialect
from stepfuse.frontends.keras.dispatch_cache import BATCH_SIZE
from stepfuse.frontends.keras.feeds import ArrayFeed, DatasetFeed, Feed, has_plain_targets
from stepfuse.frontends.keras.function import StepFunction, running_function, unwatched_function
from stepfuse.frontends.keras.orders import Shuffler


def _forget_history(model: Any) -> None:
    """Keras 2's `predict` leaves the model with an empty History."""
    history = tf_keras.callbacks.History()
    history.set_model(model)
    history.set_params({"verbose": 0, "epochs": 1, "steps": 1})
    vars(model)["history"] = history


def _has_own_steps(model: Any) -> bool:
    """Only these can log something that is not a metric, which the progress bar averages."""
    return not all(DIALECT.owns(step) for step in (model.train_step, model.test_step))


DIALECT = Dialect(
    package="tf_keras",
    callback=tf_keras.callbacks.Callback,
    callback_list=private.Keras2CallbackList,
    progress_bar=tf_keras.callbacks.ProgbarLogger,
    bar_averages=_has_own_steps,
    savers=(tf_keras.callbacks.ModelCheckpoint,),
    holders=private.KERAS_2_PARTS,
    stop_flags={calls.TRAIN: "stop_training"},
    flatten_logs=lambda model, logs: private.flatten_metrics(logs, model.metrics_names),
    after_predict=_forget_history,
)


def making_function(stock: Method, mode: str) -> Method:
    return hooks.replacing(stock, mode, _our_function)


class OneBatch(NamedTuple):
    """An iterator for tracing: its batch is an argument of the graph, not the result of an op."""

    batch: Any

    def __next__(self) -> Any:
        return self.batch


class IteratorFunction(sharing.SharingFunction):
    """Takes a tf.data iterator."""

    dialect = DIALECT
    traces_declared_shapes = True
    fetches_blindly = may_change_as_traced = True

    def __init__(self, model: Any, mode: str, stock: Any, one_step: Any) -> None:
        super().__init__(model, mode, stock, stock)
        self._one_step = one_step
        self.runs_one_step = one_step is stock

    def may_share(self) -> bool:
        """TensorBoard draws the model's own trace."""
        listed = getattr(getattr(calls.current.get(), "callbacks", None), "callbacks", ())
        is_drawn = any(isinstance(it, tf_keras.callbacks.TensorBoard) for it in listed)
        has_phase = private.keras2_backend.global_learning_phase_is_set()
        return private.is_graph_network(self.model) and not (has_phase or is_drawn)

    def prebuild(self, spec: Any) -> bool:
        model, optimizer = self.model, self.model.optimizer
        loss, metrics = model.compiled_loss, model.compiled_metrics
        trains = self.mode == calls.TRAIN and not private.index_dict(optimizer)
        outputs = getattr(private.nested_outputs(model), "type_spec", None)
        is_due = type(outputs) is tf.TensorSpec and (trains or not (loss.built and metrics.built))
        if not (is_due and has_plain_targets(spec, outputs) and self._may_spare_a_trace()):
            return False
        if not loss.built:
            loss.build(outputs)
        if trains and model.trainable_variables:
            with tf.name_scope(optimizer.name):
                optimizer.build(model.trainable_variables)
        if not metrics.built:
            metrics.build(outputs, spec[1])
        return True

    def _may_spare_a_trace(self) -> bool:
        """A layer that was given a seed takes the next one in each trace."""
        optimizer = self.model.optimizer
        is_unwrapped = type(optimizer).__module__.startswith(private.OPTIMIZERS)
        is_plain = is_unwrapped and isinstance(optimizer, private.Keras2Optimizer)
        if not (is_plain and self.may_share() and creation_trace.runs_only_keras(optimizer)):
            return False
        generators = (it for it in self.structure.parts if type(it) is private.Keras2Generator)
        is_unseeded = all(private.generator_seed(it) is None for it in generators)
        return is_unseeded and self.structure.is_trusted

    def trace(self, spec: Any) -> Any:
        with updates.remembering():
            return creation_trace.concrete_function(self._one_step, OneBatch(spec))

    def __call__(self, iterator: Any) -> Any:
        if not isinstance(iterator, Feed):
            if not (self.is_active() and DatasetFeed.accepts(iterator)):
                return self.call_stock(iterator)
            iterator = DatasetFeed(iterator)
        steps = 1 if self.runs_one_step else int(private.steps_per_execution(self.model))
        count, result = self.execute(iterator, steps)
        if count < steps:
            raise tf.errors.OutOfRangeError(None, None, "End of sequence")
        return result


def _our_function(model: Any, mode: str, stock: Any) -> StepFunction | None:
    python_function: Any = getattr(stock, "python_function", None)
    if not DIALECT.owns(python_function) or model.autotune_steps_per_execution:
        return None
    if private.SPELLED["steps_per_execution"] not in python_function.__code__.co_names:
        return IteratorFunction(model, mode, stock, stock)
    if mode == calls.PREDICT:
        return None
    step = inspect.getclosurevars(stock.python_function).nonlocals["step_function"]
    one_step = tf.function(lambda iterator: step(model, iterator), reduce_retracing=True)
    if mode == calls.TRAIN:
        vars(model)["train_tf_function"] = one_step  # TensorBoard draws its trace.
    return IteratorFunction(model, mode, stock, one_step)


class Rows:
    """Stands for the Dataset that Keras would make of arrays."""

    def __init__(self, data: Any, arguments: dict[str, Any]) -> None:
        self.data = data
        self.count = len(tf.nest.flatten(data)[0])
        steps = arguments.get("steps_per_epoch")
        fitted = math.ceil(self.count / steps) if steps else BATCH_SIZE
        self.batch_size = arguments.get("batch_size") or fitted
        self._passes = arguments["epochs"] - arguments["initial_epoch"]
        self._shuffler = Shuffler(self.count) if arguments.get("shuffle") else None

    def __iter__(self) -> Any:
        if running_function() is None:
            return iter(self._stock_dataset)
        if self._shuffler:
            orders: Iterator[Any] = map(self._shuffler.order, range(self._passes))
        else:
            orders = itertools.repeat(np.arange(self.count, dtype=np.int64), self._passes)
        return ArrayFeed(self.data, self.batch_size, orders)

    @functools.cached_property
    def _stock_dataset(self) -> Any:
        return private.TensorLikeAdapter(
            *tf_keras.utils.unpack_x_y_sample_weight(self.data),
            batch_size=self.batch_size,
            epochs=self._passes,
            shuffle=self._shuffler is not None,
        ).get_dataset()


class Arrays(private.TensorLikeAdapter):
    """The adapter that Keras picks for Rows."""

    @staticmethod
    def can_handle(x: Any, y: Any = None) -> bool:
        return isinstance(x, Rows)

    def __init__(self, x: Rows, _y: None, **_arguments: Any) -> None:
        private.set_dataset(self, x)
        private.set_batch_size(self, x.batch_size)
        private.set_size(self, math.ceil(x.count / x.batch_size))
        private.set_partial_batch_size(self, x.count % x.batch_size)


def with_our_adapter(adapters: list[type]) -> list[type]:
    return [*adapters, Arrays]


def without_dataset(stock: Method) -> Method:
    def get_data_handler(*args: Any, **kwargs: Any) -> Any:
        call = calls.current.get()
        if args or call is None or calls.is_distributed(call.model) or not _is_simple(kwargs):
            return stock(*args, **kwargs)
        if (data := _tensors_of(kwargs)) is None:
            return stock(**kwargs)
        unused = dict.fromkeys(("y", "sample_weight", "class_weight"))
        return stock(**kwargs | unused | {"x": Rows(data, kwargs)})

    return get_data_handler


def _is_simple(arguments: dict[str, Any]) -> bool:
    batch_size, steps = arguments.get("batch_size"), arguments.get("steps_per_epoch")
    return bool(
        {"x", "epochs", "initial_epoch"} <= arguments.keys()
        and not isinstance(arguments.get("shuffle"), str)
        and (batch_size is None or (isinstance(batch_size, int | np.integer) and batch_size > 0))
        and (steps is None or steps > 0)
        and arguments["epochs"] > arguments["initial_epoch"]
    )


def _tensors_of(arguments: dict[str, Any]) -> Any:
    """The whole data as Keras would batch it, or None if Keras must see it to judge it."""
    x, y, weights = (arguments.get(name) for name in ("x", "y", "sample_weight"))
    if type(x) is list and x and y is None and weights is None and {*map(type, x)} == {str}:
        x = np.asarray(x)
    given = tf.nest.flatten([part for part in (x, y, weights) if part is not None])
    if x is None or not all(is_plain(leaf) or _is_text(leaf) or _is_pandas(leaf) for leaf in given):
        return None
    counts = {leaf.shape[0] if len(leaf.shape) else 0 for leaf in given}
    if len(counts) != 1 or counts == {0}:
        return None
    parts = private.process_tensorlike(tf.nest.map_structure(_convert, (x, y, weights)))
    data = tf_keras.utils.pack_x_y_sample_weight(*parts)
    try:
        data = tf.nest.map_structure(tf.convert_to_tensor, data)
        if class_weight := arguments.get("class_weight"):
            data = private.class_weighting(class_weight)(*data)
    except (ValueError, TypeError, AttributeError, tf.errors.InvalidArgumentError):
        return None
    return data if all(map(is_plain, tf.nest.flatten(data))) else None


def _is_text(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "SU"


def _is_pandas(value: Any) -> bool:
    return type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy")


def _convert(array: Any) -> Any:
    if isinstance(array, np.ndarray) and not _is_text(array):
        return snapshot(array, tf_keras.backend.floatx() if array.dtype.kind == "f" else None)
    return array


def assigning_arrays(stock: Method) -> Method:
    def assign(variable: tf.Variable, value: Any) -> None:
        if weights.assigned([variable], [value]) is None:
            stock(variable, value)

    return assign


def with_feeds(stock: Method) -> Method:
    def enumerate_epochs(self: Any) -> Iterator[tuple[int, Any]]:
        for epoch, iterator in stock(self):
            dataset = private.dataset(self)
            readable = running_function() is not None and DatasetFeed.accepts(iterator)
            self._stepfuse_feed = _feed_for(iterator, dataset) if readable else iterator
            yield epoch, self._stepfuse_feed

    return enumerate_epochs


def _feed_for(iterator: Any, dataset: tf.data.Dataset) -> Feed:
    """Keras may keep `iterator` for several epochs, so it holds our position in the slices."""
    if "_stepfuse_feed" not in vars(iterator):
        iterator._stepfuse_feed = slices.array_feed(dataset)
        iterators.free_in_background(iterator, dataset)
    return iterator._stepfuse_feed or DatasetFeed(iterator)


def running_ahead(stock: Method) -> Method:
    def steps(self: Any) -> Iterator[int]:
        call, feed = calls.current.get(), getattr(self, "_stepfuse_feed", None)
        if call is None or not isinstance(feed, Feed):
            yield from stock(self)
            return
        if call.callbacks is not None:
            # Keras warns of a callback that takes longer than a step, as any now may.
            private.set_check_timing(call.callbacks, False)
        total = self.inferred_steps
        function = unwatched_function(self, total)
        for step in stock(self):
            extra = 0
            if function and function.runs_one_step:
                limit = math.inf if total is None else math.ceil(total - step)
                extra = max(function.run_ahead(feed, limit) - 1, 0)
                private.set_step_increment(self, extra)
            yield step
            private.set_current_step(self, private.current_step(self) + extra)
        feed.pause()

    return steps
