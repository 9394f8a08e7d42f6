"""Traces an optimizer's update once for the variables of one shape, and calls it for each."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.keras import creation_trace
from stepfuse.graph import model

_FEWEST_ALIKE = 3  # Making a function costs as much as tracing the update twice.
_PLAIN = (private.ResourceVariable, private.VariableOfATrace)


@dataclass
class _Update:
    concrete: Any
    handles: list[Any]  # Of the variable that it was traced for, and of its slots.


class _Updates:
    """Those of one optimizer in one graph."""

    def __init__(self, optimizer: Any) -> None:
        self._is_keras_2 = type(optimizer).__module__.startswith("tf_keras.")
        known = private.index_dict if self._is_keras_2 else private.optimized_variables
        attributes = vars(optimizer).items()
        own = (it for name, it in attributes if not name.startswith(private.TRACKING_PREFIX))
        self._slots = [
            it for it in own if isinstance(it, list) and len(it) == len(known(optimizer))
        ]
        # Keras 2 keeps no list of the variables, but most slots have their shapes.
        self._counts = Counter(map(_kind, self._unwrapped(next(iter(self._slots), []))))
        self._known: dict[Any, _Update | None] = {}

    def apply(self, stock: Method, optimizer: Any, gradient: Any, variable: Any, rate: Any) -> bool:
        """False if the caller has to trace it. `rate` has the learning rate, if that is passed."""
        if self._counts[_kind(variable)] < _FEWEST_ALIKE:
            return False
        index = self._index(optimizer, variable)
        state = [variable, *self._unwrapped(slots[index] for slots in self._slots)]
        if not all(it is None or type(it) in _PLAIN for it in state):
            return False
        given = [gradient, *(it for it in rate if type(it) is private.SymbolicTensor)]
        key = tuple(map(_kind, state + given))
        handles = [it.handle for it in state if it is not None]
        if key not in self._known:

            def update_step(gradient: Any, *scheduled: Any) -> None:
                stock(optimizer, gradient, variable, *(scheduled or rate))

            concrete = _traced(update_step, given)
            is_general = concrete and _shares_only_constants(concrete, handles)
            self._known[key] = _Update(concrete, handles) if is_general else None
        if (update := self._known[key]) is None:
            return False
        own = dict(zip(map(id, update.handles), handles, strict=True))
        captures = [own.get(id(it), it) for it in update.concrete.captured_inputs]
        private.call_flat(update.concrete, given, captures)
        return True

    def _index(self, optimizer: Any, variable: Any) -> int:
        if self._is_keras_2:
            return private.index_dict(optimizer)[private.var_key(optimizer, variable)]
        return private.get_variable_index(optimizer, variable)

    def _unwrapped(self, slots: Iterable[Any]) -> list[Any]:
        wrapper = None if self._is_keras_2 else private.KerasVariable
        return [private.value(it) if type(it) is wrapper else it for it in slots]


def _kind(value: Any) -> Any:
    return getattr(value, "dtype", None), repr(getattr(value, "shape", None))


def _shares_only_constants(concrete: Any, handles: list[Any]) -> bool:
    """Beside these it may read a scalar, such as the count of steps, and write nothing."""
    own, written = set(map(id, handles)), model.read(concrete).written_indices
    first = len(concrete.inputs) - len(concrete.captured_inputs)
    shapes = {id(variable.handle): variable.shape for variable in concrete.variables}
    others = (
        (at, it) for at, it in enumerate(concrete.captured_inputs, first) if id(it) not in own
    )
    return all(at not in written and shapes.get(id(it)) == () for at, it in others)


def _traced(update: Method, given: list[Any]) -> Any:
    """None if the optimizer may go by a variable's name, as Muon does."""
    names: set[str] = set()

    def note(frame: FrameType, event: str, _argument: Any) -> None:
        if event == "call" and str(frame.f_globals.get("__name__")).startswith(private.OPTIMIZERS):
            names.update(frame.f_code.co_names)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in given]
    before = sys.getprofile()
    sys.setprofile(note)
    try:
        concrete = tf.function(update, autograph=False).get_concrete_function(*specs)
    finally:
        sys.setprofile(before)
    return concrete if names.isdisjoint(private.KERAS_NAMES) else None


_updates: ContextVar[dict[Any, _Updates]] = ContextVar("updates")  # By graph and optimizer.


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """While a step is traced."""
    token = _updates.set({})
    try:
        yield
    finally:
        _updates.reset(token)


def once_for_each_shape(stock: Method) -> Method:
    def update_step(self: Any, gradient: Any, variable: Any, *rate: Any, **named: Any) -> Any:
        is_dense = type(gradient) is private.SymbolicTensor and not named
        if is_dense and type(variable) in _PLAIN and _may_call(self):
            known, key = _updates.get(), (gradient.graph, id(self))
            updates = known.get(key) or known.setdefault(key, _Updates(self))
            if updates.apply(stock, self, gradient, variable, rate):
                return None
        return stock(self, gradient, variable, *rate, **named)

    return update_step


def _may_call(optimizer: Any) -> bool:
    is_plain = not (sys.getprofile() or tf.distribute.has_strategy() or ops.gpu())
    return is_plain and creation_trace.is_in_step() and creation_trace.runs_only_keras(optimizer)
