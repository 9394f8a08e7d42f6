"""`predict` on a few rows and the `*_on_batch` calls, with none of Keras's Python.

The first call with each signature goes through Keras, which checks and prepares the arguments.
A shortcut remembers which step that call ran, and what became of its outputs.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import snapshot
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.keras import calls
from stepfuse.frontends.keras.feeds import NotPlain, describe
from stepfuse.frontends.keras.function import StepFunction, function_of
from stepfuse.frontends.keras.step import Step, Traced
from stepfuse.jit import policy

MOST_SHORTCUTS = 4096
DEFAULT_BATCH_SIZE = 32
_BATCH_OPTIONS = frozenset({"return_dict", "reset_metrics"})  # Those that an entry can honour.

_Conversion = Callable[[Any], Any]
# What one version of Keras or another makes of each NumPy scalar in the logs.
_CONVERSIONS: tuple[_Conversion, ...] = (float, np.array, methodcaller("item"))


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
        outputs = self._step.run(list(map(snapshot, leaves, self._dtypes)))
        if self._structure is None:
            return outputs[0].numpy()
        return tf.nest.pack_sequence_as(self._structure, [output.numpy() for output in outputs])

    def predict(self, leaves: list[Any]) -> Any:
        self._step.direct.native.expect(policy.PREDICT_DATASET_CALLS)
        self._function.dialect.after_predict(self._function.model)
        return self(leaves)


class Update(Shortcut):
    """A step of training or testing, whose logs are scalars.

    Keras's versions differ in whether they reset the metrics first, and in what they return. So
    this does what `run` was seen to do. `places` is laid out as its result, and names outputs.
    """

    def __init__(
        self, function: StepFunction, step: Step, run: calls.Run, places: Any, convert: _Conversion
    ) -> None:
        super().__init__(function, step)
        self._places, self._convert, self._resets = places, convert, run.has_reset_metrics

    def __call__(self, leaves: list[Any]) -> Any:
        batch = list(map(snapshot, leaves, self._dtypes))
        outputs = self._reset_and_run(batch) if self._resets else self._step.run(batch)
        return _laid_out(self._places, self._convert, outputs)

    def _reset_and_run(self, batch: list[Any]) -> list[Any]:
        if form := self._with_reset(batch):
            inputs = form.inputs(batch)
            if (program := form.native.program_for(inputs)) is None:
                form.native.expect(policy.METRIC_RESET_CALLS)
            elif (outputs := form.native.fallback.attempt(program.run, inputs)) is not None:
                return outputs
        calls.Run(self._function.model, self._function.mode).call(methodcaller("reset_metrics"))
        return self._step.run(batch)

    def _with_reset(self, batch: list[Any]) -> Traced | None:
        """The step keeps this form, for every shape of batch that it takes."""
        step, metrics = self._step, self._function.metrics()
        reset = self._function.model.reset_metrics
        if not (metrics.are_traceable and self._function.dialect.owns(reset)):
            return None
        if step.with_reset[0] is not metrics:
            step.with_reset = metrics, None if step.direct.is_heavy(batch) else step.after(reset)
        return step.with_reset[1]


def _laid_out(places: Any, convert: _Conversion, outputs: Sequence[Any]) -> Any:
    if type(places) is dict:
        return {name: convert(private.numpy(outputs[place])) for name, place in places.items()}
    if type(places) is list:
        return [convert(private.numpy(outputs[place])) for place in places]
    return convert(private.numpy(outputs[places]))


def _find(model: Any, mode: str, data: Any, kind: Hashable) -> tuple[Any, Hashable, list[Any]]:
    """The shortcut for a call if there is one, its key if it can have one, and its arrays."""
    leaves: list[Any] = []
    try:
        key = kind, describe(data, leaves)
    except NotPlain:
        return None, None, leaves
    function = function_of(model, mode)
    return function and function.shortcuts.get(key), key, leaves


def _learnable(run: calls.Run, key: Hashable) -> tuple[StepFunction, Step] | None:
    function = function_of(run.model, run.mode)
    if key is None or function is None or run.last_step is None:
        return None
    if len(function.shortcuts) >= MOST_SHORTCUTS:
        function.shortcuts.clear()
    return function, run.last_step


def _learn_prediction(run: calls.Run, key: Hashable, result: Any) -> None:
    if learnable := _learnable(run, key):
        function, step = learnable
        if all(type(leaf) is np.ndarray for leaf in tf.nest.flatten(result)):
            function.shortcuts[key] = Prediction(function, step, result)


def _learn_update(run: calls.Run, key: Hashable, result: Any) -> None:
    """Only if the shortcut would have returned just what Keras did."""
    if not (learnable := _learnable(run, key)):
        return
    function, step = learnable
    names, dialect = step.direct.names, function.dialect
    may_have_reset = not (run.has_reset_metrics or dialect.owns(run.model.reset_metrics))
    if may_have_reset or not (names and all(map(_is_number, step.direct.concrete.outputs))):
        return
    if type(result) is dict and result.keys() == names.keys():
        places = {name: names[name] for name in result}
    else:
        places = dialect.flatten_logs(run.model, names)
    for convert in _CONVERSIONS:
        if _exactly(_laid_out(places, convert, run.last_outputs)) == _exactly(result):
            function.shortcuts[key] = Update(function, step, run, places, convert)
            return


def _exactly(result: Any) -> Any:
    leaves = [(type(leaf), np.asarray(leaf).tobytes()) for leaf in tf.nest.flatten(result)]
    return type(result), leaves


def _is_number(tensor: Any) -> bool:
    return tensor.shape.rank == 0 and (tensor.dtype.is_floating or tensor.dtype.is_integer)


def predict(stock: Method) -> Method:
    def method(self: Any, x: Any, batch_size: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not calls.is_active():
            return stock(self, x, batch_size, *args, **kwargs)
        key = None
        if not args and kwargs == {"verbose": 0} and isinstance(batch_size, int | None):
            shortcut, key, leaves = _find(self, calls.PREDICT, x, batch_size)
            if shortcut:
                return shortcut.predict(leaves)
        run = calls.Run(self, calls.PREDICT)
        result = run.call(stock, x, batch_size, *args, **kwargs)
        if key and len(leaves[0]) <= (batch_size or DEFAULT_BATCH_SIZE):
            _learn_prediction(run, key, result)
        return result

    return method


def predict_on_batch(stock: Method) -> Method:
    def method(self: Any, x: Any) -> Any:
        if not calls.is_active():
            return stock(self, x)
        shortcut, key, leaves = _find(self, calls.PREDICT, x, "on_batch")
        if shortcut:
            return shortcut(leaves)
        run = calls.Run(self, calls.PREDICT)
        result = run.call(stock, x)
        _learn_prediction(run, key, result)
        return result

    return method


def update_on_batch(stock: Method, mode: str) -> Method:
    def method(
        self: Any, x: Any, y: Any = None, sample_weight: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if not calls.is_active():
            return stock(self, x, y, sample_weight, *args, **kwargs)
        key = None
        if not args and _BATCH_OPTIONS.issuperset(kwargs):
            flags = frozenset((name, bool(value)) for name, value in kwargs.items())
            shortcut, key, leaves = _find(self, mode, (x, y, sample_weight), flags)
            if shortcut:
                return shortcut(leaves)
        run = calls.Run(self, mode)
        result = run.call(stock, x, y, sample_weight, *args, **kwargs)
        _learn_update(run, key, result)
        return result

    return method
