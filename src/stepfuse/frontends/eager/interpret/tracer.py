"""Traces the longest sequence of statements that can be traced, leaving no mark on the program.

Tracing has a thread of its own. There no tape of the user's records it, no signal handler
interrupts it, and its trace function displaces no debugger.
"""

import ast
import contextlib
import contextvars
import enum
import logging
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stepfuse import collector
from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager.control import connections
from stepfuse.frontends.eager.execute.trace import Trace
from stepfuse.frontends.eager.graph_break import GraphBreak, TraceAgain, TraceLater
from stepfuse.frontends.eager.guards import ambient, library_code, rebinding
from stepfuse.frontends.eager.guards.history import History
from stepfuse.frontends.eager.guards.writer import Guards, OnDeath
from stepfuse.frontends.eager.interpret import assignments
from stepfuse.frontends.eager.interpret import graph as graphs
from stepfuse.frontends.eager.interpret.errands import Errands
from stepfuse.frontends.eager.interpret.interpreter import Interpreter
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.interpret.results import Results
from stepfuse.frontends.eager.interpret.scopes import DELETED
from stepfuse.frontends.eager.packages import ledger

_log = logging.getLogger("stepfuse.eager")
_log.propagate = False  # A script's own logging does not show our traces.


class Need(enum.Enum):
    """What may become of a local name after a trace."""

    NONE = enum.auto()  # The function returns without it.
    SEEN = enum.auto()  # Only a debugger could look at it.
    READ = enum.auto()


class _NotKept:
    def __repr__(self) -> str:
        return "<a value that only existed in stepfuse's native code>"


@dataclass
class Job:
    """Statements, and the frame that is about to run them."""

    nodes: Sequence[ast.AST]
    globals: dict[str, Any]
    locals: Any
    local_names: Collection[str]
    need_of: Callable[[str, int], Need]  # Of a local name, after a trace of this length.
    is_taped: bool
    history: History
    generalizes: bool
    branches: bool  # Whether tensors may decide branches and loops.
    on_death: Callable[[Trace], None]
    may_wait: bool  # For the ledger, if it meets a package.
    stands_for_graph: bool


class _Shorter(BaseException):
    def __init__(self, length: int, graph_break: GraphBreak | None = None, stop: int = 0) -> None:
        self.length, self.graph_break, self.stop = length, graph_break, stop


@dataclass
class Outcome:
    trace: Trace | None
    stop: int  # The first statement that could not be traced, if `graph_break` is set.
    graph_break: GraphBreak | None
    markers: Sequence[Any] = ()  # The markers that the trace covers,
    objects: Sequence[int] = ()  # and the identities of the library objects that it uses.
    is_put_off: bool = False
    has_coincidence: bool = False  # Two dynamic dimensions that can differ are equal just now.


def trace_statements(job: Job) -> Outcome:
    arrive, future = ambient.carrier(), Future[Outcome]()
    errands = Errands()
    future.add_done_callback(lambda _: errands.close())

    @tf.autograph.experimental.do_not_convert  # Keras 2 would convert the user's functions.
    def work() -> None:
        try:
            future.set_result(_longest(job, arrive, errands))
        except BaseException as error:
            future.set_result(Outcome(None, 0, _as_graph_break(error)))

    thread = threading.Thread(
        target=contextvars.copy_context().run, args=[work], name="stepfuse-trace"
    )
    # A finalizer of the user's must not run in the trace, which would stop it.
    with collector.paused():
        try:
            thread.start()
            errands.serve()
            return future.result()
        except RuntimeError as error:  # No thread can be started, as when Python is exiting.
            return Outcome(None, 0, _as_graph_break(error))
        finally:
            errands.refuse()
            if thread.ident:
                thread.join()  # After Ctrl-C too, the trace first puts everything back.


def _longest(job: Job, arrive: Callable[[], Callable[[], bool]], errands: Errands) -> Outcome:
    length, outcome = len(job.nodes), Outcome(None, 0, None)
    while length:
        try:
            _Attempt(job, length, arrive(), errands).finish(outcome)
            break
        except TraceLater:
            return Outcome(None, 0, None, is_put_off=True)
        except TraceAgain:
            continue
        except _Shorter as shorter:
            length = shorter.length
            if shorter.graph_break:
                outcome.stop, outcome.graph_break = shorter.stop, shorter.graph_break
    line = vars(job.nodes[0]).get("lineno")
    _log.debug("line %s: %d of %d, then %r", line, length, len(job.nodes), outcome.graph_break)
    return outcome


def _as_graph_break(error: BaseException) -> GraphBreak:
    """A copy with no traceback, which would keep the user's objects alive."""
    _log.debug("tracing stopped", exc_info=error)
    if isinstance(error, GraphBreak):
        return GraphBreak(str(error), error.reason, error.op)
    return GraphBreak(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")


class _Attempt:
    """One try at the first `length` statements. Raises _Shorter with the next length to try."""

    def __init__(
        self, job: Job, length: int, is_undisturbed: Callable[[], bool], errands: Errands
    ) -> None:
        self._job, self._length, self._is_undisturbed = job, length, is_undisturbed
        self._recording = Recording(
            job.history, job.generalizes, job.branches and not job.stands_for_graph, job.is_taped
        )
        self._recording.graph.is_eager = not job.stands_for_graph
        self._recording.packages.must_wait = job.may_wait and not ledger.allows_trace()
        self._recording.in_calling_thread = errands.run
        self._interpreter = Interpreter(self._recording, job.globals, job.locals, job.local_names)
        self._binders: dict[str, tuple[int, Any]] = {}  # Which statement bound each name, to what.
        self._ends: list[int] = []  # The number of ops after each statement.
        self._worked: list[int] = []  # The statements that added ops.
        self._value: Any = None

    def finish(self, outcome: Outcome) -> None:
        try:
            outcome.trace = self._trace()
            outcome.markers = self._interpreter.markers
            outcome.has_coincidence = self._recording.dynamic.has_coincidence
            outcome.objects = self._recording.library.identities()
        finally:
            self._recording.library.restore_losses()
            self._recording.packages.state.memos.clear()
            if self._recording.packages.is_running:
                ledger.charge(self._recording.packages.op_count, outcome.trace is not None)

    def _trace(self) -> Trace:
        graph = self._recording.graph
        with graph.as_default():
            with private.ControlDependencies() as dependencies:
                for index, node in enumerate(self._job.nodes[: self._length]):
                    with self._blaming(index):
                        self._statement(index, node)
                    if not self._worked:
                        raise _Shorter(0)
            if self._worked[-1] + 1 < self._length:
                raise _Shorter(self._worked[-1] + 1)
            graph.control_outputs.extend(dependencies.ops_which_must_run)
            graph.variables = private.watched_variables(graph)
            self._check_draws()
            results = Results(self._recording)
            ending = self._ending(results)
            with self._blaming(self._length - 1):
                return self._assemble(results, ending)

    @contextlib.contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except (Exception, GraphBreak) as error:
            length = max((worked + 1 for worked in self._worked if worked < index), default=0)
            raise _Shorter(length, _as_graph_break(error), index) from None

    def _statement(self, index: int, node: ast.AST) -> None:
        graph = self._recording.graph
        with _undone(self._recording):
            value = self._interpreter.run(node)
        if not self._is_undisturbed():
            raise GraphBreak("the enclosing layer call is changed")
        connections.check(self._recording)
        assignments.require_unseen(self._recording)
        self._value = value if isinstance(node, ast.expr) else None
        if self._job.is_taped and self._recording.has_custom_gradient:
            raise GraphBreak("it has a custom gradient", Reason.EAGER_TAPE)
        operations = graph.get_operations()
        added = operations[self._ends[-1] if self._ends else 0 :]
        graphs.check(graph, added)
        self._ends.append(len(operations))
        if graphs.work(added):
            self._worked.append(index)
        for name, bound in self._interpreter.frame.bound.items():
            if name not in self._binders or self._binders[name][1] is not bound:
                self._binders[name] = index, bound

    def _check_draws(self) -> None:
        """The stream of an op with a seed of its own cannot be rewound after a failed trace."""
        graph = self._recording.graph
        operations = graph.get_operations()
        seeded = graph.draws.seeded
        if graph.draws and not graph.is_eager:
            with self._blaming(0):
                raise GraphBreak("each trace of a tf.function draws from a stream of its own")
        is_dynamic = self._recording.dynamic.sizes  # Any two extents may then fail to match.
        if not seeded or not (is_dynamic or any(map(graphs.can_fail, operations))):
            return
        position = operations.index(seeded[0].placeholder.op)
        with self._blaming(sum(end <= position for end in self._ends)):
            raise GraphBreak("a seeded draw beside an op that can fail", Reason.EAGER_RANDOM)

    def _ending(self, results: Results) -> list[str]:
        needs = {
            name: self._job.need_of(name, self._length)
            if name in self._job.local_names
            else Need.READ
            for name, (_, value) in self._binders.items()
            if value is not DELETED
        }
        spelled = {}
        for name in (name for name in needs if needs[name] is Need.READ):
            with self._blaming(self._binders[name][0]):
                spelled[name] = results.spell(self._binders[name][1])
        with self._blaming(self._length - 1):
            value, writes = results.spell(self._value), self._writes(results)
            self._recording.packages.guard(results.outputs)
            for name in (name for name in needs if needs[name] is Need.SEEN):
                spelled[name] = self._shown(results, self._binders[name][1])
        names = [name for name in needs if name in spelled]
        local = self._job.local_names
        lines = [f"G[{name!r}] = {spelled[name]}" for name in names if name not in local]
        bound = ", ".join(f"{name!r}: {spelled[name]}" for name in names if name in local)
        return [*results.finished_lines(), *lines, *writes, f"return {{{bound}}}, {value}"]

    def _writes(self, results: Results) -> list[str]:
        recording = self._recording
        results.reattach_inputs()
        lines = recording.writes.lines(results.spell) + recording.packages.writes(results.spell)
        for layer, losses in recording.library.added_losses():
            target = private.spell(recording.guards.weak(layer), "losses")
            lines.append(f"{target}[:] = {results.spell(tuple(losses))}")
        return lines

    def _shown(self, results: Results, value: Any) -> str:
        """A package's object would take long to build for each call."""
        with contextlib.suppress(GraphBreak):
            if not self._recording.packages.takes(value):
                return results.spell(value)
        return self._recording.guards.constant(_NotKept())

    def _assemble(self, results: Results, ending: list[str]) -> Trace:
        recording, job = self._recording, self._job
        _guard_surroundings(recording)
        graphs.keep_checks(recording.graph, results.outputs)
        if job.is_taped or _may_know_variables(recording):
            recording.inputs.update(recording.variables.as_pinned_inputs(recording.graph))
        else:
            recording.inputs.update(recording.variables.as_inputs(recording.graph))
        inputs = [*recording.inputs.values()]
        trace = Trace(recording.graph, inputs, results.outputs, self._length, job.is_taped)
        trace.is_in_debt = recording.packages.is_running
        trace.has_flow = recording.flow.is_used
        trace.tensor_indices, on_death = results.tensor_indices, job.on_death
        call = f"o = execute([{', '.join(recording.inputs)}])"
        ending = [*_watching(recording), call, *ending]
        _finish_guards(recording, trace, ending, lambda _: on_death(trace))
        return trace


def _watching(recording: Recording) -> list[str]:
    """Statements that show a tape the variables that eager code would read."""
    guards, variables = recording.guards, recording.graph.variables if recording.is_taped else ()
    watch = guards.constant(private.pywrap_tfe.TFE_Py_TapeVariableAccessed)
    return [f"{watch}({guards.weak(variable)})" for variable in variables if variable.trainable]


def _finish_guards(recording: Recording, trace: Trace, ending: list[str], forget: OnDeath) -> None:
    guards, library, of_library = recording.guards, recording.library, Guards()
    check = {rebinding.LIBRARY_HOLDS: library.checker(of_library, forget)}
    if library.identities():
        guards.require(f"{rebinding.LIBRARY_HOLDS}()")
    trace.step = guards.function(ending, forget, **check)
    trace.use.referents = guards.referents() | of_library.referents()
    if (recording.is_taped or library.instances) and not _knows_identities(recording):
        template = rebinding.Template(guards, ending, library, recording.packages.is_running)
        trace.template = template or None


@contextlib.contextmanager
def _undone(recording: Recording) -> Iterator[None]:
    """Watch the block, then take back whatever library code changed in it."""
    recording.diversions.resume()
    sys.settrace(recording.watch)
    try:
        yield
    finally:
        sys.setprofile(None)
        sys.settrace(None)
        recording.watch.release_functions()
        recording.diversions.restore()
        changes = recording.packages.restore() + recording.library.restore()
    if recording.watch.graph_break:
        raise recording.watch.graph_break
    if changes:
        raise GraphBreak(f"library code changes {changes[0]}")


def _may_know_variables(recording: Recording) -> bool:
    """Whether code may have told them apart by more than the places where it found them."""
    return _knows_identities(recording) or bool(recording.library.instances)


def _knows_identities(recording: Recording) -> bool:
    has_asked = recording.packages.state.are_used(private.VARIABLE_IDENTITIES)
    return bool(has_asked or recording.watch.traced_functions)


def _guard_surroundings(recording: Recording) -> None:
    guards, watch, library = recording.guards, recording.watch, recording.library
    library_code.watch(watch.namespaces.values(), library.classes, library.names)
    if recording.flow.lists_variables:
        connections.require_watched(recording)
    if "gradient" in watch.functions:
        recording.require_distinct_tensors()
    if recording.graph.deferred_external_captures:
        raise GraphBreak("a tf.function reads a value afresh on each call")
    for function in watch.traced_functions:
        source = guards.weak(function)  # A further trace could fit the arguments better.
        count = len(private.function_cache(function))
        guards.require(f"len({private.spell(source, 'function_cache')}) == {count}")
        guards.require(f"not {private.spell(source, 'run_functions_eagerly')}")
    for variable in recording.graph.variables:
        source = private.spell(guards.weak(variable), "trainable")
        guards.require(f"{source} is {variable.trainable}")
    for namespace in watch.settings.values():
        for name in sorted(recording.library.names.intersection(namespace)):
            if name.isupper():
                guards.require_identical(f"{guards.constant(namespace)}[{name!r}]", namespace[name])
    if "warn" in library.names:
        guards.require(
            f"{guards.constant(ambient.repeats_warnings)}() is {ambient.repeats_warnings()}"
        )
    if "global_seed_generator" in watch.functions:
        source = f"{guards.constant(ambient.keras_state)}().get('global_seed_generator')"
        guards.require_identical(source, ambient.keras_state().get("global_seed_generator"))
