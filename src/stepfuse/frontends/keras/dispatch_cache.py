"""`predict` on a few rows and the `*_on_batch` calls, with none of Keras's Python.

The first call with each signature goes through Keras, which checks and prepares the arguments.
An entry remembers which step that call ran, and what became of its outputs.
"""

from collections.abc import Callable, Hashable
from operator import methodcaller
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import Tensor, Tensors, snapshot
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.arguments import NotPlain, describe
from stepfuse.frontends.keras import calls
from stepfuse.frontends.keras.function import StepFunction, function_of
from stepfuse.frontends.keras.step import Step
from stepfuse.frontends.keras.traced import Traced
from stepfuse.jit import policy

MOST_ENTRIES = 4096
BATCH_SIZE = 32  # Keras's default.
_BATCH_OPTIONS = frozenset({"return_dict", "reset_metrics"})  # Those that an entry can honour.

_Conversion = Callable[[Any], Any]
# What one version of Keras or another makes of each NumPy scalar in the logs.
_CONVERSIONS: tuple[_Conversion, ...] = (float, np.array, methodcaller("item"))


class Entry:
    def __init__(self, function: StepFunction, step: Step) -> None:
        self._function = function
        self._step = step
        self._dtypes = [np.dtype(spec.dtype.as_numpy_dtype) for spec in step.specs]


class Prediction(Entry):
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


class Update(Entry):
    """A step of training or testing, whose logs are scalars.

    Keras's versions differ in whether they reset the metrics first, and in what they return. So
    this does what `call` was seen to do. `indices` is laid out as its result, and names outputs.
    """

    def __init__(
        self,
        function: StepFunction,
        step: Step,
        call: calls.KerasCall,
        indices: Any,
        convert: _Conversion,
    ) -> None:
        super().__init__(function, step)
        self._indices, self._convert, self._resets = indices, convert, call.has_reset_metrics

    def __call__(self, leaves: list[Any]) -> Any:
        batch = list(map(snapshot, leaves, self._dtypes))
        outputs = self._reset_and_run(batch) if self._resets else self._step.run(batch)
        return _laid_out(self._indices, self._convert, outputs)

    def _reset_and_run(self, batch: list[Tensor]) -> list[Tensor]:
        if form := self._with_reset(batch):
            inputs = form.inputs(batch)
            if (program := form.native.program_for(inputs)) is None:
                if form.native.gpu_choice:
                    return form.native(inputs)
                form.native.expect(policy.METRIC_RESET_CALLS)
            elif (outputs := form.native.fallback.run(program.run, None, inputs)) is not None:
                return outputs
        call = calls.KerasCall(self._function.model, self._function.mode)
        call.invoke(methodcaller("reset_metrics"))
        return self._step.run(batch)

    def _with_reset(self, batch: list[Tensor]) -> Traced | None:
        """The step keeps this form, for every shape of batch that it takes."""
        step, metrics = self._step, self._function.metrics()
        reset = self._function.model.reset_metrics
        if not (metrics.are_traceable and self._function.dialect.owns(reset)):
            return None
        if step.with_reset[0] is not metrics:
            step.with_reset = metrics, None if step.direct.is_heavy(batch) else step.after(reset)
            if (form := step.with_reset[1]) and (choice := step.direct.native.gpu_choice):
                form.native.leave_on_gpu(choice)
        return step.with_reset[1]


def _laid_out(indices: Any, convert: _Conversion, outputs: Tensors) -> Any:
    if type(indices) is dict:
        return {name: convert(private.numpy(outputs[index])) for name, index in indices.items()}
    if type(indices) is list:
        return [convert(private.numpy(outputs[index])) for index in indices]
    return convert(private.numpy(outputs[indices]))


def _find(model: Any, mode: str, data: Any, kind: Hashable) -> tuple[Any, Hashable, list[Any]]:
    """The entry for a call if there is one, its key if it can have one, and its arrays."""
    leaves: list[Any] = []
    try:
        key = kind, describe(data, leaves)
    except NotPlain:
        return None, None, leaves
    function = function_of(model, mode)
    return function and function.dispatch_cache.get(key), key, leaves


def _learning(model: Any, mode: str, key: Hashable, method: Method, args: Any, kwargs: Any) -> Any:
    """Calls Keras's own method, and makes an entry for `key` from what it did."""
    call = calls.KerasCall(model, mode)
    result = call.invoke(method, *args, **kwargs)
    if key and call.last_step and (function := function_of(model, mode)):
        if len(function.dispatch_cache) >= MOST_ENTRIES:
            function.dispatch_cache.clear()
        if mode != calls.PREDICT:
            function.dispatch_cache[key] = _update_like(call, function, call.last_step, result)
        elif all(type(leaf) is np.ndarray for leaf in tf.nest.flatten(result)):
            function.dispatch_cache[key] = Prediction(function, call.last_step, result)
    return result


def _update_like(call: calls.KerasCall, function: StepFunction, step: Step, result: Any) -> Any:
    """An entry that would have returned just what Keras did, or None."""
    names, dialect = step.direct.names, function.dialect
    may_have_reset = not (call.has_reset_metrics or dialect.owns(call.model.reset_metrics))
    if may_have_reset or not (names and all(map(_is_number, step.direct.concrete.outputs))):
        return None
    if type(result) is dict and result.keys() == names.keys():
        indices = {name: names[name] for name in result}
    else:
        indices = dialect.flatten_logs(call.model, names)
    for convert in _CONVERSIONS:
        if _exactly(_laid_out(indices, convert, call.last_outputs)) == _exactly(result):
            return Update(function, step, call, indices, convert)
    return None


def _exactly(result: Any) -> Any:
    leaves = [(type(leaf), np.asarray(leaf).tobytes()) for leaf in tf.nest.flatten(result)]
    return type(result), leaves


def _is_number(tensor: tf.Tensor) -> bool:
    return tensor.shape.rank == 0 and (tensor.dtype.is_floating or tensor.dtype.is_integer)


def predict(stock: Method) -> Method:
    def method(self: Any, x: Any, batch_size: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not calls.is_active():
            return stock(self, x, batch_size, *args, **kwargs)
        key = None
        if not args and kwargs == {"verbose": 0} and isinstance(batch_size, int | None):
            entry, key, leaves = _find(self, calls.PREDICT, x, batch_size)
            if entry:
                return entry.predict(leaves)
            if leaves and np.ndim(leaves[0]) and len(leaves[0]) > (batch_size or BATCH_SIZE):
                key = None  # It takes several steps.
        return _learning(self, calls.PREDICT, key, stock, (x, batch_size, *args), kwargs)

    return method


def predict_on_batch(stock: Method) -> Method:
    def method(self: Any, x: Any) -> Any:
        if not calls.is_active():
            return stock(self, x)
        entry, key, leaves = _find(self, calls.PREDICT, x, "on_batch")
        return entry(leaves) if entry else _learning(self, calls.PREDICT, key, stock, [x], {})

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
            entry, key, leaves = _find(self, mode, (x, y, sample_weight), flags)
            if entry:
                return entry(leaves)
        return _learning(self, mode, key, stock, (x, y, sample_weight, *args), kwargs)

    return method
