"""Lets a model that is built or loaded again use the traces and programs of the one before it."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.compat import private
from stepfuse.frontends.keras import calls
from stepfuse.frontends.keras.feeds import Feed, Shapes
from stepfuse.frontends.keras.function import StepFunction
from stepfuse.frontends.keras.library_functions import LibraryFunctions
from stepfuse.frontends.keras.step import Step
from stepfuse.frontends.keras.structure import Structure
from stepfuse.jit import policy

_MOST_STEPS = 24


@dataclass
class _Shared:
    step: Step
    handles: list[Any]  # Of the model that it was traced for.
    size: int  # Of their variables, in elements.
    functions: LibraryFunctions  # As it was traced.


_shared: dict[Any, _Shared] = {}  # Least recently used first.


class SharingFunction(StepFunction):
    """Runs an equal model's steps, where there is one."""

    _one_step: Any  # The tf.function.
    may_change_as_traced = False  # Whether Keras's own layers can keep state in Python.

    def may_share(self) -> bool:
        """The model must be a Functional one, or a Sequential one that has made one."""
        raise NotImplementedError

    def prebuild(self, spec: Any) -> bool:
        """Creates the variables that the first trace would, if it can. Returns whether it has."""
        raise NotImplementedError

    @functools.cached_property
    def structure(self) -> Structure:
        """Holds while a step is sought, until something is built."""
        return Structure(self.model)

    def new_step(self, feed: Feed, key: tuple[str, Shapes]) -> Step:
        try:
            return super().new_step(feed, key)
        finally:
            vars(self).pop("structure", None)

    def step_for(self, spec: Any, key: Hashable) -> Step:
        """A model that has a trace already goes on using that, as on stock."""

        def trace() -> tuple[Step, bool]:
            count = len(traces)
            step = StepFunction.step_for(self, spec, key)
            return step, len(traces) > count and self._is_as(structure)

        traces, structure = private.function_cache(self._one_step), None
        if self.mode != calls.PREDICT and self.prebuild(spec):
            vars(self).pop("structure", None)
        if len(traces) == len(self._by_trace) and self.may_share() and _is_possible(self.model):
            return _step_for(structure := self.structure, (self.mode, repr(spec)), trace)
        return trace()[0]

    def _is_as(self, before: Structure | None) -> bool:
        return before is not None and (
            not self.may_change_as_traced or Structure(self.model).key == before.key
        )


def _is_possible(model: Any) -> bool:
    return _count(model.variables) <= policy.MOST_SHARED_WEIGHTS and not ops.gpu()


def _count(variables: list[Any]) -> int:
    """Keras 2 lists lookup tables among them."""
    return sum(math.prod(getattr(it, "shape", ())) for it in variables)


def _step_for(structure: Structure, call: Any, trace: Callable[[], tuple[Step, bool]]) -> Step:
    """`call` tells the model's steps apart. `trace` gives the step, and whether to share it."""
    if not (structure.is_trusted and structure.is_exact):
        return trace()[0]
    key = structure.key, call, tuple(sorted(tf.config.optimizer.get_experimental_options().items()))
    shared = _shared.pop(key, None)
    if shared and shared.functions.are_current() and shared.functions.are_the_libraries_own:
        _shared[key] = shared
        handles = dict(zip(map(id, shared.handles), structure.handles, strict=True))
        return shared.step.rebound(
            handles, functools.partial(_own_error, trace, structure.variables)
        )
    step, is_general = trace()
    if is_general and _is_shareable(step, structure.handles):
        step.direct.concrete.graph.variables = []  # A call in a graph would want them alive.
        _shared[key] = _Shared(
            step, structure.handles, _count(structure.model.variables), _current_functions()
        )
        _trim()
    return step


def _current_functions() -> LibraryFunctions:
    latest = [shared.functions for shared in _shared.values()][-1:]
    return latest[0] if latest and latest[0].are_current() else LibraryFunctions()


def _own_error(
    trace: Callable[[], tuple[Step, bool]], variables: list[Any], batch: list[Any]
) -> Exception | None:
    """What the model's own trace raises for a batch. That names its layers, and not the first's."""
    values = [variable.numpy() for variable in variables]
    try:
        trace()[0].direct(batch)
    except tf.errors.OpError as error:
        return error
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    return None


def _is_shareable(step: Step, handles: list[Any]) -> bool:
    """Its state must all be in the model's variables."""
    concrete, known = step.direct.concrete, set(map(id, handles))
    resources = (it for it in concrete.captured_inputs if private.datatype_enum(it) == tf.resource)
    is_closed = all(id(handle) in known for handle in resources)
    has_state = step.direct.native.function.seeded or concrete.graph.deferred_external_captures
    return is_closed and not has_state


def _trim() -> None:
    """A shared step keeps the variables of its first model alive."""
    while len(_shared) > _MOST_STEPS or _size() > policy.MOST_SHARED_WEIGHTS:
        del _shared[next(iter(_shared))]


def _size() -> int:
    return sum({id(it.handles[0]): it.size for it in list(_shared.values()) if it.handles}.values())
