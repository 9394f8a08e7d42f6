"""Wrappers that count calls and traces, and note which line made each layer and dataset."""

import contextlib
import inspect
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import wrapt

from stepfuse.compat import patches, private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.diagnostics.lines import Line, current_stack, frames_from, is_user_source
from stepfuse.diagnostics.roles import Roles
from stepfuse.diagnostics.why.record import (
    Call,
    Function,
    KerasCalls,
    Link,
    Maker,
    Record,
    Stage,
    Traces,
)
from stepfuse.settings import settings

_MOST_LAYERS = 20_000
_LONGEST_TYPE = 80
_MOST_LINKS = 64
_WORTH_ASKING_S = 0.03


class Hooks:
    """Each method takes what `wrapt` gives a wrapper. Only the main thread is recorded."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._main = threading.get_ident()
        self._functions = weakref.WeakKeyDictionary[Any, Function]()
        self._origins = weakref.WeakKeyDictionary[Any, tuple[Traces | None, bool]]()
        self._models: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
        self._structures: set[Any] = set()
        self._latest_stage: Stage | None = None  # Its dataset is the next one to be made.

    def meet_tensorflow(self) -> None:
        from stepfuse.diagnostics.why import asking
        from stepfuse.frontends.eager.execute import rehearsal

        self._answers = asking
        self._record.rehearsal = rehearsal.current = rehearsal.Rehearsal()

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Any]:
        """That time is not the script's, and a fault in it must not end the script."""
        self._record.is_asking = True
        try:
            with report.catching_faults():
                yield self._answers
        finally:
            self._record.is_asking = False

    def install(self, group: str, give_way: Any = None) -> None:
        def wrapper_for(name: str) -> Method:
            method = give_way if name == "give_way" else getattr(self, f"_{name}")
            return lambda stock: wrapt.FunctionWrapper(stock, method)

        patches.install(group, wrapper_for)

    def _is_busy(self) -> bool:
        record = self._record
        is_inside = record.call or record.tracing or record.is_asking
        return bool(is_inside or threading.get_ident() != self._main)

    def _call_function(self, wrapped: Method, concrete: Any, args: Any, kwargs: Any) -> Any:
        if self._is_busy() or not private.context.executing_eagerly():
            return wrapped(*args, **kwargs)
        function = self._functions.get(concrete)
        if not function:
            batch = next((it.shape[0] for it in (args[0] if args else ()) if it.shape.rank), None)
            function = self._functions[concrete] = Function(
                concrete.graph.name, current_stack(), batch
            )
            function.traces, function.is_retrace = self._origins.get(concrete, (None, False))
            if traces := function.traces:
                function.tracing_s, traces.uncalled_s = traces.uncalled_s, 0.0
            function.is_announced = self._record.in_keras is not None
        results = self._run(function, concrete, wrapped, args, kwargs)
        if _is_worth_asking(function):
            with self._asking() as answers:
                captures = args[1] if len(args) > 1 else kwargs["captured_inputs"]
                function.source, function.was_asked_about = concrete, True
                function.prospect = answers.of_function(concrete, [*args[0], *captures])
        return results

    def _run_session(self, wrapped: Method, session: Any, args: Any, kwargs: Any) -> Any:
        if self._is_busy():
            return wrapped(*args, **kwargs)
        if session not in self._functions:
            self._functions[session] = Function("Session.run", current_stack(), None)
        results = self._run(function := self._functions[session], session, wrapped, args, kwargs)
        if _is_worth_asking(function):
            with self._asking() as answers:
                function.was_asked_about = True
                function.prospect = answers.of_session(session)
        return results

    def _run(self, function: Function, source: Any, wrapped: Method, args: Any, kwargs: Any) -> Any:
        record = self._record
        function.calls += 1
        if record.in_keras:
            record.in_keras.steps += 1
        call = Call(function, source, function.calls == 1, time.time_ns())
        try:
            record.call = call
            if (calls := record.window_calls) is not None:
                calls.append(call)
            return wrapped(*args, **kwargs)
        finally:
            record.call = None
            call.finish()

    def _trace(self, wrapped: Method, _module: Any, args: Any, kwargs: Any) -> Any:
        if self._is_busy():
            return wrapped(*args, **kwargs)
        function_type, _, _, options = args
        traces = self._traces_of(options.python_function, options.name)
        _note_arguments(traces, function_type)
        traces.count += 1
        traces.stack = current_stack()
        try:
            self._record.tracing = traces
            concrete = wrapped(*args, **kwargs)
        finally:
            self._record.tracing = None
        self._origins[concrete] = traces, traces.count > 1
        if traces.count == 1:
            with self._asking() as answers:
                self._record.short_loops |= answers.short_loops(concrete)
        return concrete

    def _traces_of(self, python_function: Any, name: str) -> Traces:
        """The user's functions are told apart by their code, and a library's by their caller."""
        code = getattr(inspect.unwrap(python_function), "__code__", None)
        definition = None
        if code and is_user_source(code.co_filename):
            definition = Line(code.co_filename, code.co_firstlineno)
        key = name, definition or current_stack()
        if key not in self._record.traces:
            self._record.traces[key] = Traces(name, definition, self._maker())
        return self._record.traces[key]

    def _maker(self) -> Maker:
        frames = frames_from(sys._getframe())
        if any(frame.f_globals.get("__name__") == private.DATASET_FUNCTIONS for frame in frames):
            return Maker.DATASET
        if self._record.in_keras:
            return Maker.KERAS
        return Maker.SCRIPT if Roles(frames).calls_a_function() else Maker.LIBRARY

    def _call_keras(self, wrapped: Method, model: Any, args: Any, kwargs: Any) -> Any:
        record, stack = self._record, current_stack()
        outer = record.in_keras
        if self._is_busy() or (outer and outer.stack == stack):  # Such as fit's own evaluate.
            return wrapped(*args, **kwargs)
        key, data = (wrapped.__name__, stack), args[0] if args else kwargs.get("x")
        on_arrays = hasattr(data, "shape") or isinstance(data, list | tuple | dict)
        if (calls := record.keras_calls.get(key)) is None:
            calls = record.keras_calls[key] = KerasCalls(*key, on_arrays, *_options_of(model))
        calls.count += 1
        if self._models.get((id(model), key)) is not model:
            self._models[id(model), key] = model
            self._meet_model(model, calls)
        try:
            record.in_keras = calls
            return wrapped(*args, **kwargs)
        finally:
            record.in_keras = outer

    def _meet_model(self, model: Any, calls: KerasCalls) -> None:
        calls.new_models += 1
        with self._asking() as answers:
            structure = answers.structure_of(model)
            calls.shared += structure is not None and (structure, calls.method) in self._structures
            self._structures.add((structure, calls.method))

    def _make_layer(self, wrapped: Method, layer: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        lines = self._record.layer_lines
        if len(lines) < _MOST_LAYERS and (stack := current_stack()):
            lines[layer.name] = stack[0]

    def _add_weight(self, wrapped: Method, layer: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("regularizer") and (line := self._record.layer_lines.get(layer.name)):
            self._record.regularized_lines[line] += 1
        return wrapped(*args, **kwargs)

    def _make_stage(self, wrapped: Method, wrapper: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        name = args[1] if len(args) > 1 else kwargs["transformation_name"]
        if not self._is_busy() and (stack := current_stack()):
            key = name, stack[0], getattr(args[0] if args else kwargs["func"], "__code__", None)
            with self._asking() as answers:
                stage = Stage(name, stack[0], wrapper.function, False)
                self._latest_stage = self._record.stages[key] = stage
                stage.has_native_loop = answers.has_native_loop(wrapper.function)

    def _make_dataset(self, wrapped: Method, dataset: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if self._is_busy() or not (stack := current_stack()):
            return
        kind = type(dataset).__name__.strip("_").partition("Dataset")[0]
        inputs = private.input_datasets(dataset)
        earlier = [link for it in inputs for link in vars(it).get("_stepfuse_links", ())]
        for each in earlier:
            each.after.add(kind)
        link = Link(kind, stack[0], frozenset(each.kind for each in earlier))
        dataset._stepfuse_links = (*earlier[-_MOST_LINKS:], link)
        self._record.links.setdefault(kind, link)
        if stage := self._latest_stage:
            stage.link, self._latest_stage = link, None

    def _iterate(self, wrapped: Method, dataset: Any, args: Any, kwargs: Any) -> Any:
        is_new = not self._is_busy() and (stack := current_stack()) not in self._record.routes
        if is_new and settings.rehearses and private.context.executing_eagerly():
            with self._asking() as answers:
                self._record.routes[stack] = answers.of_dataset(dataset)
        return wrapped(*args, **kwargs)


def _is_worth_asking(function: Function) -> bool:
    """It is asked about once. One that is traced again and again is called once a trace."""
    is_retraced = function.traces and function.traces.is_repeated and function.calls == 1
    return not (function.was_asked_about or is_retraced) and function.total_s > _WORTH_ASKING_S


def _options_of(model: Any) -> tuple[int, bool]:
    is_told = model.run_eagerly or sys.modules["tensorflow"].config.functions_run_eagerly()
    return int(getattr(model, "steps_per_execution", None) or 1), bool(is_told)


def _note_arguments(traces: Traces, function_type: Any) -> None:
    for name, parameter in function_type.parameters.items():
        kind = parameter.type_constraint
        now = repr(getattr(kind, "value", kind))  # A Python value stands for itself.
        before = traces.arguments.get(name, now)
        traces.arguments[name] = now
        if before != now:
            traces.changes[name] += 1
            traces.examples[name] = before[:_LONGEST_TYPE], now[:_LONGEST_TYPE]
