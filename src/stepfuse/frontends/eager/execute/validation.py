"""Holds a trace with open extents against an exact one, on copies of the variables.

Library code takes other branches where it does not know a size, and not all of those are right.
"""

import contextlib
from typing import Any

from stepfuse.backend import variables
from stepfuse.backend.fallback import Fallback, NativeFailure
from stepfuse.compat import private
from stepfuse.diagnostics.verify import compare
from stepfuse.frontends.eager.execute.trace import NotCompiled, Run
from stepfuse.graph.signature import RESOURCE


class _Gathered(Exception):
    """Stops a step once its guards have gathered the inputs, before it binds anything."""


def agree(loose: Run, exact: Run, globals_: Any, locals_: Any) -> bool:
    both = None
    with contextlib.suppress(NotCompiled):
        both = Fallback().attempt(
            lambda runs: [_rehearse(it, globals_, locals_) for it in runs], (loose, exact)
        )
    if both is None:
        return False
    (ours, our_state), (theirs, their_state) = both
    if len(ours) != len(theirs) or our_state.keys() != their_state.keys():
        return False
    changes = ((our_state[key][0], *their_state[key]) for key in our_state)
    return all(compare(*pair)[1] for pair in (*zip(ours, theirs, strict=True), *changes))


def _rehearse(run: Run, globals_: Any, locals_: Any) -> tuple[list[Any], dict[int, Any]]:
    """The tensors that the run would bind, and each variable after and before it."""
    inputs = run.operands(_inputs(run, globals_, locals_))
    program = run.program(inputs)
    handles = {id(tensor): tensor for tensor in inputs if private.datatype_enum(tensor) == RESOURCE}
    copies = {key: variables.copy(handle) for key, handle in handles.items()}
    outputs = program.run([copies.get(id(tensor), tensor) for tensor in inputs])
    state = {
        key: (variables.value_of(copies[key]), variables.value_of(handles[key])) for key in handles
    }
    return [outputs[place] for place in run.tensor_places], state


def _inputs(run: Run, globals_: Any, locals_: Any) -> list[Any]:
    def stop(inputs: list[Any]) -> None:
        raise _Gathered(inputs)

    try:
        run.step(globals_, locals_, stop)
    except _Gathered as gathered:
        return gathered.args[0]
    raise NativeFailure  # The guards do not hold.
