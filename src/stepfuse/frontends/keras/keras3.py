"""The hooks of Keras 3: its step functions, its array adapter and its epoch iterator."""

import copy
import functools
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import is_plain, snapshot
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends import weights
from stepfuse.frontends.arguments import NotPlain
from stepfuse.frontends.keras import (
    calls,
    creation_trace,
    hooks,
    iterators,
    prebuilding,
    sharing,
    slices,
    updates,
)
from stepfuse.frontends.keras.dialect import Dialect
from stepfuse.frontends.keras.feeds import ArrayFeed, DatasetFeed, Feed, SingleBatch
from stepfuse.frontends.keras.function import StepFunction, running_function, unwatched_function
from stepfuse.frontends.keras.orders import Shuffler


@functools.cache
def _bar_ends_on_an_average() -> bool:
    """Older releases end an epoch's bar on the mean of all that it was shown."""
    bar = keras.utils.Progbar(2, verbose=0)
    bar.update(1, [("loss", 0.0)], finalize=False)
    bar.update(2, [("loss", 1.0)], finalize=True)
    return private.values(bar) != {"loss": [1.0, 1]}


DIALECT = Dialect(
    package="keras",
    callback=keras.callbacks.Callback,
    callback_list=keras.callbacks.CallbackList,
    progress_bar=keras.callbacks.ProgbarLogger,
    bar_averages=lambda model: _bar_ends_on_an_average(),
    savers=(keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore),
    holders=private.KERAS_PARTS,
    stop_flags={
        calls.TRAIN: "stop_training",
        calls.TEST: "stop_evaluating",
        calls.PREDICT: "stop_predicting",
    },
    flatten_logs=lambda model, logs: private.flatten_metrics_in_order(model, logs),
)


def making_function(stock: Method, mode: str) -> Method:
    return hooks.replacing(stock, mode, _our_function)


class _Keras3Function(sharing.SharingFunction):
    dialect = DIALECT

    def serves_any_batch(self, feed: Feed) -> bool:
        """Keras traces again for a short batch, which only the script's own code could notice."""
        later_axes = (shapes[1:] for shapes in feed.declared_shapes if type(shapes) is tuple)
        is_batch = sum(None not in axes for axes in later_axes) == len(feed.declared_shapes)
        has_two_sizes = type(feed) is DatasetFeed or (type(feed) is ArrayFeed and feed.full_batches)
        if not (is_batch and has_two_sizes and prebuilding.is_a_graph(self.model)) or ops.gpu():
            return False
        takes_any = all(tensor.shape[:1] == (None,) for tensor in self.model.inputs)
        return takes_any and self.structure.is_trusted

    def may_share(self) -> bool:
        return prebuilding.is_a_graph(self.model)

    def prebuild(self, spec: Any) -> bool:
        model, trains = self.model, self.mode == calls.TRAIN
        if is_due := prebuilding.is_due(model, spec, trains) and self.structure.is_trusted:
            prebuilding.prebuild(model, spec, trains)
        return is_due


class UpdateFunction(_Keras3Function):
    """Takes a tf.data iterator, or a Python iterator of batches."""

    def __init__(self, model: Any, mode: str, stock: Any, one_step: Any) -> None:
        super().__init__(model, mode, stock, one_step)
        self._one_step = one_step
        # Before 3.16 the batch is fetched inside a graph, even for one step per execution.
        in_graph = "get_next_as_optional" not in stock.__code__.co_names
        self.traces_declared_shapes = in_graph or model.steps_per_execution > 1
        self.fetches_blindly = in_graph and model.steps_per_execution == 1

    def trace(self, spec: Any) -> Any:
        with updates.remembering():
            return creation_trace.concrete_function(self._one_step, spec)

    def __call__(self, iterator: Any) -> Any:
        if isinstance(iterator, Feed):
            count, logs = self.execute(iterator, self.model.steps_per_execution)
            if not count:
                raise StopIteration
            return logs
        if self.is_active() and DatasetFeed.accepts(iterator):
            return self(DatasetFeed(iterator))
        if not (self.is_active() and inspect.isgenerator(iterator)):
            return self.call_stock(iterator)
        for data in itertools.islice(iterator, self.model.steps_per_execution):
            try:
                feed = SingleBatch(data)
            except NotPlain:
                logs = self.__wrapped__(iter([data]))
            else:
                logs = self.execute(feed, 1)[1]
        return logs


class PredictFunction(_Keras3Function):
    """Takes a list of one batch."""

    traces_declared_shapes = False

    @property
    def _one_step(self) -> Any:
        return self.__wrapped__

    def trace(self, spec: Any) -> Any:
        return self.__wrapped__.get_concrete_function([spec])

    def __call__(self, data: Any) -> Any:
        feed = data[0]
        if not isinstance(feed, Feed):
            if calls.current.get() is None or not calls.is_active():
                return self.__wrapped__(data)
            try:
                feed = SingleBatch(feed)
            except NotPlain:
                return self.__wrapped__(data)
        count, outputs = self.execute(feed, 1)
        if not count:
            raise StopIteration
        return outputs


def _our_function(model: Any, mode: str, stock: Any) -> StepFunction | None:
    if mode == calls.PREDICT:
        is_own = DIALECT.owns(getattr(stock, "python_function", None))
        return (
            PredictFunction(model, mode, stock, None)
            if is_own and model.steps_per_execution == 1
            else None
        )
    if not (inspect.isfunction(stock) and DIALECT.owns(stock)):
        return None
    one_step: Any = inspect.getclosurevars(stock).nonlocals.get("one_step_on_data")
    one_step = inspect.unwrap(one_step, stop=lambda link: hasattr(link, "get_concrete_function"))
    if not hasattr(one_step, "get_concrete_function"):
        return None
    return UpdateFunction(model, mode, stock, one_step)


class Arrays:
    """Stands for the Dataset that Keras would make of arrays."""

    def __init__(self, adapter: Any, make_dataset: Method) -> None:
        self._adapter = adapter
        self._make_dataset = make_dataset
        self._orders = _orders(adapter)

    @functools.cached_property
    def _feed(self) -> ArrayFeed:
        return ArrayFeed(private.arrays(self._adapter), private.batch_size(self._adapter), iter(()))

    def __iter__(self) -> Any:
        if running_function() is None:
            return iter(self._make_dataset(self._adapter))
        return self._feed.in_orders(itertools.islice(self._orders, 1))


def _orders(adapter: Any) -> Iterator[Any]:
    """The order of the rows for each new iterator."""
    rows = np.arange(private.num_samples(adapter), dtype=np.int64)
    if not private.shuffle(adapter) or len(rows) == 1:
        return itertools.repeat(rows)
    if shuffle := private.tf_shuffle(adapter):  # From 3.16 the order is fixed with the Dataset.
        return itertools.repeat(shuffle(rows).numpy())
    shuffler = Shuffler(len(rows))  # Each iterator starts the stream afresh.
    return map(shuffler.order, itertools.repeat(0) if shuffler.is_seeded else itertools.count())


def without_dataset(stock: Method) -> Method:
    def get_tf_dataset(self: Any) -> Any:
        call = calls.current.get()
        if call is None or calls.is_distributed(call.model) or not _is_simple(self):
            return stock(self)
        adapter = copy.copy(self)
        converted = keras.tree.map_structure(_convert, private.arrays(self))
        arrays = keras.tree.lists_to_tuples(converted)
        private.set_arrays(adapter, arrays)
        if all(map(is_plain, tf.nest.flatten(arrays))):
            return Arrays(adapter, stock)
        return stock(adapter)

    return get_tf_dataset


def _is_simple(adapter: Any) -> bool:
    size, is_whole = private.batch_size(adapter), private.num_data_shards(adapter) in (None, 1)
    has_rows = private.num_samples(adapter) > 0 and private.shuffle(adapter) != "batch"
    return bool(is_whole and has_rows and isinstance(size, int | np.integer) and size > 0)


def _convert(array: Any) -> Any:
    """As Keras prepares an array for its Dataset, but with one copy for the cast and the tensor."""
    if type(array) is np.ndarray and array.dtype.kind == "f":
        return snapshot(array, keras.config.floatx())
    converted = private.convert_to_sliceable(array, target_backend="tensorflow")
    return snapshot(converted) if is_plain(converted) else array


def assigning_arrays(stock: Method) -> Method:
    def assign(self: Any, value: Any) -> Any:
        tensors = weights.assigned(_held([self]), [value])
        return tensors[0] if tensors else stock(self, value)

    return assign


def getting_at_once(stock: Method) -> Method:
    def get_weights(self: Any) -> Any:
        return weights.arrays_of(_held(self.weights)) or stock(self)

    return get_weights


def setting_at_once(stock: Method) -> Method:
    assign = keras.Variable.assign

    def set_weights(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == 1 and type(args[0]) is list and keras.Variable.assign is assign
        if kwargs or not (is_plain and weights.assigned(_held(self.weights), args[0])):
            stock(self, *args, **kwargs)

    return set_weights


def _held(variables: list[Any]) -> list[Any]:
    return [private.value(it) if type(it) is keras.Variable else None for it in variables]


def reading_slices(stock: Method) -> Method:
    def get_iterator(self: Any) -> Any:
        dataset = stock(self)
        return dataset if running_function() is None else slices.array_feed(dataset) or dataset

    return get_iterator


def running_ahead(stock: Method) -> Method:
    def enumerate_iterator(self: Any) -> Iterator[tuple[Any, ...]]:
        executions = stock(self)
        if running_function() is None:
            yield from executions
            return
        function = unwatched_function(self, self.num_batches)
        feed = None
        for *steps, iterator in executions:
            if feed is None and DatasetFeed.accepts(iterator):
                feed = DatasetFeed(iterator)
                iterators.free_in_background(iterator, private.get_iterator(self)())
            feed, extra = feed or iterator, 0
            if function and self.steps_per_execution == 1 and isinstance(feed, Feed):
                extra = max(function.run_ahead(feed, _steps_left(self, steps[0])) - 1, 0)
                for _ in range(extra):
                    next(executions)
            is_last = _steps_left(self, steps[0] + extra) <= self.steps_per_execution
            steps[-1] += extra
            yield *steps, feed
            if is_last and isinstance(feed, Feed):
                feed.pause()
            iterators.end_epoch(self, executions)

    return enumerate_iterator


def _steps_left(epoch: Any, step: int) -> float:
    """In the epoch, counting `step`, which Keras's iterator has just counted as seen."""
    in_data = (private.num_batches(epoch) or math.inf) - private.steps_seen(epoch) + 1
    return min(in_data, epoch.steps_per_epoch - step if epoch.steps_per_epoch else math.inf)
