"""`predict` on a few rows and the `*_on_batch` calls, with none of Keras's Python.

The first call with each signature goes through Keras, which checks and prepares the arguments.
A shortcut remembers which step that call ran, and what became of its outputs.
"""

from collections.abc import Callable, Hashable
from operator import methodcaller
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.hooks.keras import runs
from stepfuse.hooks.keras.function import StepFunction, function_of
from stepfuse.hooks.keras.metrics import Metrics
from stepfuse.hooks.keras.step import Step, Traced
from stepfuse.hooks.tensors import NotPlain, describe, to_tensor
from stepfuse.native.program import NativeFailure

MOST_SHORTCUTS = 4096
DEFAULT_BATCH_SIZE = 32
# What we spare beside the step itself, counted in calls toward compiling it.
RESET_CREDIT = 4
DATASET_CREDIT = 100


class Shortcut:
    def __init__(self, function: StepFunction, step: Step) -> None:
        self._function = function
        self._step = step
        self._dtypes = [np.dtype(spec.dtype.as_numpy_dtype) for spec in step.specs]


class Prediction(Shortcut):
    def __init__(self, function: StepFunction, step: Step, result: Any) -> None:
        super().__init__(function, step)
        self._structure = tf.nest.map_structure(lambda _: None, result)

    def __call__(self, leaves: list[Any]) -> Any:
        outputs = self._step.run(list(map(to_tensor, leaves, self._dtypes)))
        if self._structure is None:
            return outputs[0].numpy()
        return tf.nest.pack_sequence_as(self._structure, [output.numpy() for output in outputs])

    def predict(self, leaves: list[Any]) -> Any:
        self._step.direct.native.expect(DATASET_CREDIT)
        self._function.dialect.after_predict(self._function.model)
        return self(leaves)


class Update(Shortcut):
    """A step of training or testing, whose logs are scalars."""

    def __init__(self, function: StepFunction, step: Step, places: dict[str, int]) -> None:
        super().__init__(function, step)
        self._places = dict(sorted(places.items())) if function.dialect.sorts_logs else places
        self._listed = function.dialect.flatten_logs(function.model, self._places)
        self._metrics: Metrics | None = None
        self._with_reset: Traced | None = None

    def __call__(self, leaves: list[Any], reset: bool, return_dict: bool) -> Any:
        batch = list(map(to_tensor, leaves, self._dtypes))
        outputs = self._reset_and_run(batch) if reset else self._step.run(batch)
        to_python = self._function.dialect.to_python
        values = [to_python(output._numpy()) for output in outputs]
        if return_dict:
            return {name: values[place] for name, place in self._places.items()}
        if isinstance(self._listed, list):
            return [values[place] for place in self._listed]
        return values[self._listed]

    def _reset_and_run(self, batch: list[Any]) -> list[Any]:
        if (metrics := self._function.metrics()) is not self._metrics:
            self._metrics, self._with_reset = metrics, self._fuse_reset(metrics, batch)
        if form := self._with_reset:
            inputs = form.inputs(batch)
            if program := form.native.program_for(inputs):
                try:
                    return program.run(inputs)
                except NativeFailure:
                    pass
            else:
                form.native.expect(RESET_CREDIT)
        runs.Run(self._function.model, self._function.mode).call(methodcaller("reset_metrics"))
        return self._step.run(batch)

    def _fuse_reset(self, metrics: Metrics, batch: list[Any]) -> Traced | None:
        reset = self._function.model.reset_metrics
        if not (metrics.are_traceable and self._function.dialect.owns(reset)):
            return None
        return None if self._step.direct.is_heavy(batch) else self._step.after(reset)


def _find(model: Any, mode: str, data: Any, kind: Hashable) -> tuple[Any, Hashable, list[Any]]:
    """The shortcut for a call if there is one, its key if it can have one, and its arrays."""
    leaves: list[Any] = []
    try:
        key = kind, describe(data, leaves)
    except NotPlain:
        return None, None, leaves
    function = function_of(model, mode)
    return function and function.shortcuts.get(key), key, leaves


def _learnable(run: runs.Run, key: Hashable) -> tuple[StepFunction, Step] | None:
    function = function_of(run.model, run.mode)
    if key is None or function is None or run.last_step is None:
        return None
    if len(function.shortcuts) >= MOST_SHORTCUTS:
        function.shortcuts.clear()
    return function, run.last_step


def _learn_prediction(run: runs.Run, key: Hashable, result: Any) -> None:
    if learnable := _learnable(run, key):
        function, step = learnable
        if all(type(leaf) is np.ndarray for leaf in tf.nest.flatten(result)):
            function.shortcuts[key] = Prediction(function, step, result)


def _learn_update(run: runs.Run, key: Hashable) -> None:
    if learnable := _learnable(run, key):
        function, step = learnable
        outputs = step.direct.concrete.outputs
        if step.direct.names and all(_is_number(output) for output in outputs):
            function.shortcuts[key] = Update(function, step, step.direct.names)


def _is_number(tensor: Any) -> bool:
    return tensor.shape.rank == 0 and (tensor.dtype.is_floating or tensor.dtype.is_integer)


def predict(stock: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, x: Any, batch_size: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not runs.is_active():
            return stock(self, x, batch_size, *args, **kwargs)
        key = None
        if not args and kwargs == {"verbose": 0} and isinstance(batch_size, int | None):
            shortcut, key, leaves = _find(self, runs.PREDICT, x, batch_size)
            if shortcut:
                return shortcut.predict(leaves)
        run = runs.Run(self, runs.PREDICT)
        result = run.call(stock, x, batch_size, *args, **kwargs)
        if key and len(leaves[0]) <= (batch_size or DEFAULT_BATCH_SIZE):
            _learn_prediction(run, key, result)
        return result

    return method


def predict_on_batch(stock: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, x: Any) -> Any:
        if not runs.is_active():
            return stock(self, x)
        shortcut, key, leaves = _find(self, runs.PREDICT, x, "on_batch")
        if shortcut:
            return shortcut(leaves)
        run = runs.Run(self, runs.PREDICT)
        result = run.call(stock, x)
        _learn_prediction(run, key, result)
        return result

    return method


def update_on_batch(
    stock: Callable[..., Any], mode: str, options: frozenset[str]
) -> Callable[..., Any]:
    """`train_on_batch` or `test_on_batch`. A shortcut can honour the keywords in `options`."""

    def method(
        self: Any, x: Any, y: Any = None, sample_weight: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if not runs.is_active():
            return stock(self, x, y, sample_weight, *args, **kwargs)
        key = None
        if not args and options.issuperset(kwargs):
            shortcut, key, leaves = _find(self, mode, (x, y, sample_weight), None)
            if shortcut:
                return shortcut(
                    leaves, kwargs.get("reset_metrics", True), kwargs.get("return_dict")
                )
        run = runs.Run(self, mode)
        result = run.call(stock, x, y, sample_weight, *args, **kwargs)
        _learn_update(run, key)
        return result

    return method
