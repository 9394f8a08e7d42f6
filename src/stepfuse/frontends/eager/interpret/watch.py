"""Sees every Python call that library code makes during a trace, and stops it before an effect."""

import contextlib
import dis
import inspect
import itertools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.graph_break import GraphBreak, TraceAgain
from stepfuse.frontends.eager.guards.values import Data, is_library_module
from stepfuse.frontends.eager.interpret.graph import EagerGraph
from stepfuse.frontends.eager.packages.running import Packages

_GRADIENT = inspect.unwrap(tf.GradientTape.gradient).__code__
_NUMPY = {"np", "numpy"}


@dataclass
class Gradient:
    """One call of a tape's `gradient`."""

    sources: list[Any]
    results: list[Any]
    operations: list[Any]  # Of the backward pass.


class Watch:
    """A trace function for `sys.settrace`. It also collects what library code may have read."""

    def __init__(self, graph: EagerGraph, names: set[str], packages: Packages) -> None:
        self.graph_break: BaseException | None = None  # Kept, in case a bare `except` swallows it.
        self.settings: dict[str, dict[str, Any]] = {}  # The globals of Keras's settings modules,
        self.namespaces: dict[str, dict[str, Any]] = {}  # and of each library module that ran.
        self.functions: set[str] = set()  # The names of the library functions that ran.
        self.traced_functions: list[Any] = []  # The tf.functions whose traces were called.
        self.gradients: list[Gradient] = []
        self._graph, self._names = graph, names
        self._harmless: dict[int, CodeType] = {}
        self._packages = packages
        self._of_packages: dict[int, CodeType] = {}

    def allow(self, code: CodeType) -> None:
        self._harmless[id(code)] = code

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For work of our own in the midst of package code."""
        before = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        except (GraphBreak, TraceAgain) as graph_break:
            self.graph_break = self.graph_break or graph_break
            raise
        finally:
            sys.settrace(before)

    def __call__(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        key = id(frame.f_code)
        if key in self._harmless:
            return None
        try:
            return self._enter(frame)
        except (Exception, GraphBreak, TraceAgain) as error:
            self._break_graph(error)

    def _enter(self, frame: FrameType) -> Any:
        """Returns the trace function for this one call, if it needs one."""
        code, packages = frame.f_code, self._packages
        if id(code) in self._of_packages or origin.is_package(frame.f_globals):
            self._of_packages[id(code)] = code
            packages.enter(frame)
            return self._follow_package
        if id(code) not in packages.special and (effect := self._effect(frame)):
            raise GraphBreak(effect)
        if special := packages.special.get(id(code)):
            return special(frame)
        return self._follow_gradient(frame) if code is _GRADIENT else None

    def _follow_package(self, frame: FrameType, event: str, argument: Any) -> Any:
        try:
            self._packages.follow(frame, event, argument)
        except (Exception, GraphBreak, TraceAgain) as error:
            self._break_graph(error, frame)
        return self._follow_package

    def _break_graph(self, error: BaseException, followed: FrameType | None = None) -> NoReturn:
        """Python drops a trace function that raises, and a bare `except` would go on unwatched."""

        def resume(*_: Any) -> None:
            sys.setprofile(None)
            sys.settrace(self)
            if followed:
                followed.f_trace = self._follow_package

        if isinstance(error, Exception):
            cause, error = error, GraphBreak(f"{type(error).__name__}: {error}")
            error.__cause__ = cause
        self.graph_break = self.graph_break or error
        sys.setprofile(resume)
        raise error

    def _follow_gradient(self, frame: FrameType) -> Any:
        """The trace function for this one call, which sees what it returns."""
        graph, sources = flow.current_graph(), frame.f_locals["sources"]
        first = len(graph.get_operations())

        def follow(_frame: FrameType, event: str, results: Any) -> Any:
            if event == "return" and results is not None:
                flat = tf.nest.flatten(sources), tf.nest.flatten(results)
                self.gradients.append(Gradient(*flat, graph.get_operations()[first:]))
            return follow

        return follow

    def _effect(self, frame: FrameType) -> str | None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if not origin.is_trusted(frame.f_globals):
            return f"library code calls {code.co_name} of {module}"
        if (module, code.co_name) in private.EFFECTS:
            return None if _wraps_an_op(frame) else private.EFFECTS[module, code.co_name]
        if (module, code.co_name) == private.FUNCTION_CALL:
            return self._call_traced(frame.f_locals["self"])
        if module == private.VARIABLE_OPS:
            return "a variable is used outside the graph" if tf.executing_eagerly() else None
        if (module, code.co_name) == private.SEED_REQUEST:
            return self._request_seeds(frame.f_locals["op_seed"])
        if module in private.KERAS_SETTINGS:
            self.settings[module] = frame.f_globals
        if is_library_module(module):
            if _may_draw_from_numpy(code):
                return f"{code.co_name} of {module} draws from NumPy's random state"
            self.namespaces[module] = frame.f_globals
            self.functions.add(code.co_name)
            self._names.update(code.co_names)
            self._names.update(name for name in code.co_consts if type(name) is str)
        if origin.package_of(module) != "stepfuse":
            self._packages.note_trusted(code, module)
        if code is not _GRADIENT and id(code) not in self._packages.special:
            self.allow(code)
        return None

    def _call_traced(self, function: Any) -> str | None:
        """Outside a tape or a package's code, a tf.function is one native call already."""
        is_enclosed = private.record.could_possibly_record() or self._packages.is_running
        if not is_enclosed or private.jit_compile(function):
            return "a tf.function is called"
        if private.run_functions_eagerly(function) or not len(private.function_cache(function)):
            return "a tf.function runs its Python"
        if not private.lock(function).acquire(blocking=False):  # The waiting thread may own it.
            return "a tf.function is in use"
        self.traced_functions.append(function)
        return None

    def release_functions(self) -> None:
        """One that raises over its arguments keeps its lock, so we may hold it several times."""
        for function in self.traced_functions:
            while private.lock(function)._is_owned():
                private.lock(function).release()

    def _request_seeds(self, seed: Any) -> str | None:
        if type(seed) is Data:
            return "the seed of a random op changes"
        if flow.current_graph() is not self._graph:
            raise GraphBreak("a loop or a branch draws numbers", Reason.EAGER_RANDOM)
        self._graph.draws.note_request(seed)
        return None


def _may_draw_from_numpy(code: CodeType) -> bool:
    """NumPy's functions are not seen as they run, and other threads may share their state."""
    if "random" not in code.co_names or _NUMPY.isdisjoint(code.co_names):
        return False
    names = [step.argval for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    return any(one in _NUMPY and other == "random" for one, other in itertools.pairwise(names))


def _wraps_an_op(frame: FrameType) -> bool:
    """Under nested tapes, TensorFlow puts a branch or a loop in a function of its own."""
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    return "run_as_function_for_tape_gradients" in callers


class Diversions:
    """Sends library code's calls of the user's functions, such as `call`, to the interpreter."""

    def __init__(
        self, watch: Watch, interpret: Callable[[FunctionType, dict[str, Any]], Any]
    ) -> None:
        self._watch, self._interpret = watch, interpret
        self._originals: dict[FunctionType, CodeType] = {}
        self._forwarders: dict[FunctionType, CodeType] = {}
        self._thread = threading.get_ident()
        self.depth = 0  # Of calls that are being interpreted.

    def code_of(self, function: FunctionType) -> CodeType:
        return self._originals.get(function, function.__code__)

    def divert(self, function: FunctionType) -> None:
        if function in self._originals or not origin.is_users(function):
            return
        code = self._originals[function] = function.__code__
        original = FunctionType(code, function.__globals__, closure=function.__closure__)
        # The collector does not look into code, so it could not break a cycle through that.
        thread, weak_self = self._thread, weakref.ref(self)

        def arrive(arguments: dict[str, Any], args: Any, kwargs: Any) -> Any:
            if threading.get_ident() != thread or (diversions := weak_self()) is None:
                return original(*args, **kwargs)
            diversions.depth += 1
            try:
                return diversions._interpret(function, arguments)
            finally:
                diversions.depth -= 1

        function.__code__ = self._forwarders[function] = _forwarder(code, arrive)
        self._watch.allow(function.__code__)

    def resume(self) -> None:
        for function, code in self._forwarders.items():
            function.__code__ = code

    def restore(self) -> None:
        for function, code in self._originals.items():
            function.__code__ = code


def _forwarder(code: CodeType, target: Callable[..., Any]) -> CodeType:
    """Code with the same parameters and cells, which Keras inspects, that only calls `target`."""
    names, rest, options = inspect.getargs(code)
    positional, keywords = names[: code.co_argcount], names[code.co_argcount :]
    starred = [f"*{rest}"] if rest else []
    doubly = [f"**{options}"] if options else []
    parameters = [*positional, *(starred or ["*"] * bool(keywords)), *keywords, *doubly]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    every = ", ".join(f"{name!r}: {name}" for name in (*names, rest, options) if name)
    args = ", ".join([*positional, *starred])
    kwargs = ", ".join([*(f"{name!r}: {name}" for name in keywords), *doubly])
    cells = ", ".join(code.co_freevars)
    text = (
        f"def outer({cells}):\n def inner({', '.join(parameters)}):\n"
        f"  {'nonlocal ' + cells if cells else 'pass'}\n"
        f"  return b''.__call__({{{every}}}, [{args}], {{{kwargs}}})"
    )
    inner = compile(text, code.co_filename, "exec")
    for _ in range(2):
        inner = next(part for part in inner.co_consts if isinstance(part, CodeType))
    constants = tuple(target if type(part) is bytes else part for part in inner.co_consts)
    return inner.replace(co_consts=constants, co_name=code.co_name)
