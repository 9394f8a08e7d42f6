"""Leaves the optimizer's update out of a trace that TensorFlow is going to drop.

A function that creates variables is traced twice. The first trace serves only to create
them, and the update is up to half of its cost. The script's own Python runs as often as on stock.
"""

import contextvars
import dis
import functools
import inspect
from types import CodeType
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.compat.patches import Method

_tracing: contextvars.ContextVar[Any] = contextvars.ContextVar("step_function", default=None)


def concrete_function(function: Any, spec: Any) -> Any:
    """Unlike a call of `function`, this never falls back on running the first trace."""
    token = _tracing.set(function)
    try:
        # As in a call. It decides how the gradient of a branch in a nested function is built.
        with private.OptionalXlaContext(private.jit_compile(function)):
            return function.get_concrete_function(spec)
    finally:
        _tracing.reset(token)


def skipping_update(stock: Method) -> Method:
    def apply_gradients(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_in_creation_trace() and runs_only_keras(self):
            return self.iterations
        return stock(self, *args, **kwargs)

    return apply_gradients


def is_in_step() -> bool:
    """Whether the current graph is that of a model's step, and not of a function inside it."""
    if (function := _tracing.get()) is None or tf.executing_eagerly():
        return False
    return getattr(tf.compat.v1.get_default_graph(), "name", None) == function.__name__


def _is_in_creation_trace() -> bool:
    """A nested function's trace is kept."""
    function = _tracing.get()
    is_first = is_in_step() and private.no_variable_creation_config(function) is None
    return is_first and bool(private.created_variables(function))


def runs_only_keras(optimizer: Any) -> bool:
    """Whether its update is Keras's own, and changes no Python state as it is traced."""
    replaced = [name for name, value in vars(optimizer).items() if inspect.isroutine(value)]
    parts = (it for it in (optimizer, private.learning_rate(optimizer)) if not tf.is_tensor(it))
    is_own = all(type(it).__module__.startswith(("keras.", "tf_keras.")) for it in parts)
    code = getattr(inspect.unwrap(optimizer.update_step), "__code__", None)
    return not replaced and is_own and code is not None and not _stores(code)


@functools.cache
def _stores(code: CodeType) -> bool:
    """Keras 2's Nadam counts its traces in an attribute."""
    inner = (it for it in code.co_consts if type(it) is CodeType)
    names = (it.opname for it in dis.get_instructions(code))
    return "STORE_ATTR" in names or any(map(_stores, inner))
