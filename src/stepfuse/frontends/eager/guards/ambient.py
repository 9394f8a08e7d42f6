"""The thread's hidden state that changes what eager code does."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.settings import settings

_KERAS_STATE = private.module_name("keras_state")
_KERAS_2_STATE = private.module_name("keras2_calls")
_KERAS_SCOPES = (
    "stateless_scope", "symbolic_scope", "autocast_scope", "distribution", "remat_scope_stack",
)  # fmt: skip
_LOUD, _USUAL = ("always", "error"), (Warning, UserWarning, RuntimeWarning)
_FIRST_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
_GLOBAL_STEP = tf.compat.v1.GraphKeys.GLOBAL_STEP
_default_graph = private.framework_ops.get_default_graph
# From Python 3.12 a debugger may use this, and no trace function. It has to see each line run.
_monitoring = getattr(sys, "monitoring", None)
_debugger = _monitoring and functools.partial(_monitoring.get_tool, _monitoring.DEBUGGER_ID)
_is_taped = private.record.could_possibly_record


def repeats_warnings() -> bool:
    """Whether the latest filter shows or raises a library's warning every time."""
    return any(it[0] in _LOUD and it[2] in _USUAL for it in warnings.filters[:1])


def current() -> tuple[Any, ...] | None:
    """None where we leave eager code alone. The first item says whether a tape is recording."""
    context = private.context.context_safe()
    if context is None or not settings.traces_eager_code:
        return None
    local = private.thread_local_data(context)
    if not local.is_eager or local.op_callbacks or local.device_name not in ("", _FIRST_CPU):
        return None
    # The first test is the faster. Keras's loops enter the scope of the default strategy.
    has_scope = private.distribution_strategy_stack(_default_graph())
    in_strategy = has_scope and tf.distribute.has_strategy()
    if in_strategy or sys.gettrace() or (_debugger and _debugger()):
        return None
    enclosing = None
    if state := keras_state():
        if any(map(state.get, _KERAS_SCOPES)):
            return None
        if call := state.get("current_call_ctx"):
            enclosing = tuple(item for item in vars(call).items() if item[0] != "entry_layer")
    if module := sys.modules.get(_KERAS_2_STATE):
        if private.keras2_backend.global_learning_phase_is_set():
            return None
        if (call := module.call_context()).in_call:
            arguments = getattr(call, "call_context_args", {"training": call.training})
            enclosing = (("frozen", call.frozen), *arguments.items())
    if enclosing and not all(value is None or type(value) is bool for _, value in enclosing):
        return None
    return _is_taped(), enclosing


def keras_state() -> dict[str, Any]:
    module = sys.modules.get(_KERAS_STATE)
    return module.GLOBAL_STATE_TRACKER.__dict__ if module else {}


def carrier() -> Callable[[], Callable[[], bool]]:
    """Call this here, and its result in another thread, to copy thread-local state there.

    That returns a test of whether the enclosing layer call is still as it was.
    """
    state = {name: _copy(value) for name, value in keras_state().items()}
    module = sys.modules.get(_KERAS_2_STATE)
    call = module and _copy(module.call_context())
    steps = tf.compat.v1.get_collection(_GLOBAL_STEP)

    # NumPy's warning or error is an effect that a trace would lose, so it stops the trace.
    faults: Any = {
        kind: mode if mode == "ignore" else "raise" for kind, mode in np.geterr().items()
    }

    def arrive() -> Callable[[], bool]:
        np.seterr(**faults)
        tf.compat.v1.get_collection_ref(_GLOBAL_STEP)[:] = steps
        keras_state().update({name: _copy(value) for name, value in state.items()})
        if module:
            private.call_context(module).call_context = _copy(call)
        enclosing, copied = state.get("current_call_ctx"), keras_state().get("current_call_ctx")
        return lambda: enclosing is None or vars(enclosing) == vars(copied)

    return arrive


def _copy(value: Any) -> Any:
    if type(value).__name__ == "CallContext":
        copied = object.__new__(type(value))
        vars(copied).update(vars(value))
        return copied
    return list(value) if type(value) is list else value
