"""Holds a trace with dynamic dimensions against an exact one, on copies of the variables.

Library code takes other branches where it does not know a size, and not all of those are right.
"""

import contextlib
import functools
from typing import Any

import tensorflow as tf

from stepfuse.backend import variables
from stepfuse.backend.fallback import Fallback, NativeFailure
from stepfuse.diagnostics.verify import compare
from stepfuse.frontends.eager.execute.trace import NotCompiled, Trace


class _Gathered(Exception):
    """Stops a step once its guards have gathered the inputs, before it binds anything."""


def agree(dynamic: Trace, exact: Trace, globals_: Any, locals_: Any) -> bool:
    def run_both(_: Any) -> Any:
        run = functools.partial(_dry_run, globals_=globals_, locals_=locals_)
        return run(dynamic, dynamic.program), run(exact, exact.once)

    both = None
    with contextlib.suppress(NotCompiled, tf.errors.OpError):
        both = Fallback().run(run_both, None, None)
    if both is None:
        return False
    (ours, our_state), (theirs, their_state) = both
    if len(ours) != len(theirs) or our_state.keys() != their_state.keys():
        return False
    changes = ((our_state[key][0], *their_state[key]) for key in our_state)
    return all(compare(*pair)[1] for pair in (*zip(ours, theirs, strict=True), *changes))


def _dry_run(
    trace: Trace, call_for: Any, globals_: Any, locals_: Any
) -> tuple[list[Any], dict[int, Any]]:
    """The tensors that the trace would bind, and each variable it writes, after and before."""
    inputs = trace.operands(_inputs(trace, globals_, locals_))
    program = call_for(inputs)
    handles = {id(inputs[at]): inputs[at] for at in trace.written_variables}
    copies = {key: variables.copy(handle) for key, handle in handles.items()}
    outputs = program([copies.get(id(tensor), tensor) for tensor in inputs])
    state = {
        key: (variables.value_of(copies[key]), variables.value_of(handles[key])) for key in handles
    }
    return [outputs[place] for place in trace.tensor_indices], state


def _inputs(trace: Trace, globals_: Any, locals_: Any) -> list[Any]:
    def stop(inputs: list[Any]) -> None:
        raise _Gathered(inputs)

    try:
        trace.step(globals_, locals_, stop)
    except _Gathered as gathered:
        return gathered.args[0]
    raise NativeFailure  # The guards do not hold.
