"""Wrappers that count calls and traces, and note which line made each layer and dataset."""

import inspect
import sys
import threading
import time
import weakref
from typing import Any

import wrapt

from stepfuse.compat import patches, private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics.why.lines import Line, Stack, frames_from, is_user_source, user_stack
from stepfuse.diagnostics.why.record import Call, Function, KerasCalls, Record, Stage, Traces

_MOST_LAYERS = 20_000
_LONGEST_TYPE = 80


class Hooks:
    """Each method takes what `wrapt` gives a wrapper. Only the main thread is recorded."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._main = threading.get_ident()
        self._functions = weakref.WeakKeyDictionary[Any, Function]()
        self._origins = weakref.WeakKeyDictionary[Any, tuple[Traces | None, bool]]()

    def install(self, group: str, give_way: Any = None) -> None:
        def wrapper_for(name: str) -> Method:
            method = give_way if name == "give_way" else getattr(self, f"_{name}")
            return lambda stock: wrapt.FunctionWrapper(stock, method)

        patches.install(group, wrapper_for)

    def _is_busy(self) -> bool:
        return bool(
            self._record.call or self._record.tracing or threading.get_ident() != self._main
        )

    def _call_function(self, wrapped: Method, concrete: Any, args: Any, kwargs: Any) -> Any:
        if self._is_busy() or not private.context.executing_eagerly():
            return wrapped(*args, **kwargs)
        function = self._functions.get(concrete)
        if not function:
            batch = next((it.shape[0] for it in (args[0] if args else ()) if it.shape.rank), None)
            function = self._functions[concrete] = Function(concrete.graph.name, _stack(), batch)
            function.traces, function.is_retrace = self._origins.get(concrete, (None, False))
            if traces := function.traces:
                function.tracing_s, traces.uncalled_s = traces.uncalled_s, 0.0
        return self._run(function, concrete, wrapped, args, kwargs)

    def _run_session(self, wrapped: Method, session: Any, args: Any, kwargs: Any) -> Any:
        if self._is_busy():
            return wrapped(*args, **kwargs)
        if session not in self._functions:
            self._functions[session] = Function("Session.run", _stack(), None)
        return self._run(self._functions[session], session, wrapped, args, kwargs)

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
        traces.stack = _stack()
        try:
            self._record.tracing = traces
            concrete = wrapped(*args, **kwargs)
        finally:
            self._record.tracing = None
        self._origins[concrete] = traces, traces.count > 1
        return concrete

    def _traces_of(self, python_function: Any, name: str) -> Traces:
        """The user's functions are told apart by their code, and a library's by their caller."""
        code = getattr(inspect.unwrap(python_function), "__code__", None)
        definition = None
        if code and is_user_source(code.co_filename):
            definition = Line(code.co_filename, code.co_firstlineno)
        return self._record.traces.setdefault(
            (name, definition or _stack()), Traces(name, definition)
        )

    def _call_keras(self, wrapped: Method, _model: Any, args: Any, kwargs: Any) -> Any:
        record, stack = self._record, _stack()
        outer = record.in_keras
        if self._is_busy() or (outer and outer.stack == stack):  # Such as fit's own evaluate.
            return wrapped(*args, **kwargs)
        key, data = (wrapped.__name__, stack), args[0] if args else kwargs.get("x")
        on_arrays = hasattr(data, "shape") or isinstance(data, list | tuple | dict)
        calls = record.keras_calls.setdefault(key, KerasCalls(*key, on_arrays))
        calls.count += 1
        try:
            record.in_keras = calls
            return wrapped(*args, **kwargs)
        finally:
            record.in_keras = outer

    def _make_layer(self, wrapped: Method, layer: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        lines = self._record.layer_lines
        if len(lines) < _MOST_LAYERS and (stack := _stack()):
            lines[layer.name] = stack[0]

    def _add_weight(self, wrapped: Method, layer: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("regularizer") and (line := self._record.layer_lines.get(layer.name)):
            self._record.regularized_lines[line] += 1
        return wrapped(*args, **kwargs)

    def _make_stage(self, wrapped: Method, wrapper: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        name = args[1] if len(args) > 1 else kwargs["transformation_name"]
        if stack := _stack():
            self._record.stages[name, stack[0]] = Stage(name, stack[0], wrapper.function)

    def _make_dataset(self, wrapped: Method, dataset: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if stack := _stack():
            kind = type(dataset).__name__.strip("_").partition("Dataset")[0]
            self._record.dataset_lines.setdefault(kind, stack[0])


def _stack() -> Stack:
    return user_stack(frames_from(sys._getframe()))


def _note_arguments(traces: Traces, function_type: Any) -> None:
    for name, parameter in function_type.parameters.items():
        kind = parameter.type_constraint
        now = repr(getattr(kind, "value", kind))  # A Python value stands for itself.
        before = traces.arguments.get(name, now)
        traces.arguments[name] = now
        if before != now:
            traces.changes[name] += 1
            traces.examples[name] = before[:_LONGEST_TYPE], now[:_LONGEST_TYPE]
