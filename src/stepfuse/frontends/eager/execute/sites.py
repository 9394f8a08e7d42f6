"""A site is a hot statement or library call. It decides when to trace, and which trace to run."""

import ast
import functools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from stepfuse.backend import signals
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.execute import rehearsal, validation
from stepfuse.frontends.eager.execute.spares import Spares
from stepfuse.frontends.eager.execute.trace import NotCompiled, StaysEager, Trace, Use
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards import ambient, library_code
from stepfuse.frontends.eager.guards.history import History, Shape
from stepfuse.frontends.eager.instrument import frames, leftovers
from stepfuse.frontends.eager.instrument.markers import MOST_IDLE_VISITS, Marker, Progress, covered
from stepfuse.frontends.eager.interpret import tracer
from stepfuse.frontends.eager.interpret.tracer import Need
from stepfuse.frontends.eager.packages import ledger
from stepfuse.jit import policy
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file

MOST_TRACES = 8
_MOST_MODELS = 64  # That are alive at once, and share a site's traces.
_PATIENCE = 200  # With no trace left, this many more misses than hits end a site.

# How many statements a trace did, the locals that it bound, and its value.
_Done = tuple[int, dict[str, Any], Any]

_tracing = threading.Lock()
# The eager calls of each method, for each layer, optimizer and the like.
object_visits: dict[int, Counter[str]] = {}


@dataclass
class _Traces:
    """What a site knows for one ambient state."""

    limit: int  # The statement that traces end before.
    generation: int  # Of the libraries' code, as the traces were traced through it.
    traces: list[Trace] = field(default_factory=list)
    history: History = field(default_factory=History)
    trace_count: int = 0
    wait: float = 0  # Misses before the next trace.
    patience: int = _PATIENCE
    latest: Use | None = None  # Of the last trace, which may be gone.
    turnover: int = 0  # How often in a row a trace's models were replaced before it was worth it.
    is_exact: bool = False  # A trace with dynamic dimensions has failed.
    branches: bool = True  # False once traces with branches or loops have mostly failed.
    is_over: bool = False
    misses: int = 0  # In a row.
    has_lent: bool = False  # A trace has outlived its model, and may serve the next one.
    hot: int = policy.HOT_VISITS  # `forget` may be called at exit, when globals are gone.

    def forget(self, trace: Trace) -> None:
        if trace in self.traces:
            self.traces = [other for other in self.traces if other is not trace]
            self.has_lent |= trace.template is not None
            # A well-used trace frees its quota.
            self.trace_count -= trace.hits >= self.hot and not trace.is_copy

    def forget_all(self, generation: int) -> None:
        self.generation = generation
        for trace in self.traces:
            self.forget(trace)

    def admit(self, trace: Trace, is_heavy: bool | None) -> None:
        """A trace is compiled once its guards have held often enough to show that they last.

        `is_heavy` is None unless the site got hot by its ops, which the trace may not cover.
        """
        earlier, self.latest = self.latest, trace.use
        is_replaced = earlier is not None and earlier.referents != trace.use.referents
        was_brief = earlier is not None and earlier.matches < policy.HOT_VISITS
        self.turnover = self.turnover + 1 if is_replaced and was_brief else 0
        unseen = policy.OPS_TO_COMPILE // trace.work - self.hot
        if is_heavy is not None:
            unseen = 0 if is_heavy else max(unseen, 0) + self.hot
        probation = max(unseen, self.hot * bool(self.turnover))
        trace.probation = policy.threshold(probation)
        self.wait += policy.threshold(policy.HOT_VISITS * self.turnover)
        # Traces for exact shapes are faster, so they are tried first.
        self.traces = [*self.traces, trace] if trace.is_dynamic else [trace, *self.traces]


class Site:
    def __init__(
        self,
        nodes: Sequence[ast.AST],
        local_names: Collection[str],
        need_of: Callable[[str, int], Need],
        location: tuple[str | None, int | None],
        followers: Sequence[Marker] = (),
    ) -> None:
        self.is_over = False
        # If it got hot by its ops: whether so many statements have run enough of those.
        self.is_heavy: Callable[[int], bool] | None = None
        self.changing_shapes: dict[Shape, Shape] = {}  # Those that its arguments had, by today's.
        self.changing_numbers: set[float] = set()  # Of its arguments, those that were others then.
        # It stands for a tf.function: it must be pure, and mean what it would in a graph.
        self.stands_for_graph = False
        self.pays_at_once = False  # One call of a trace may repay it, so it is not on probation.
        self._last_runs: dict[int, Any] = {}  # By thread.
        self.idle_visits = 0  # In a row, where we leave eager code alone.
        self._nodes, self._local_names, self._need_of = nodes, local_names, need_of
        self._location, self._followers = location, followers
        self._by_ambient: dict[Any, _Traces] = {}
        self.spares = Spares()

    def attempt(self, globals_: Any, locals_: Any, may_trace: bool = True) -> _Done | None:
        """Run natively if we can. After that, the caller must call `signals.resume`."""
        if (surroundings := ambient.current()) is None:
            self.idle_visits += 1
            return None
        if settings.rehearses and not rehearsal.is_open_to(self):
            return None
        self.idle_visits, generation = 0, library_code.generation()
        known = self._by_ambient.get(surroundings)
        if known is None:
            known = self._by_ambient[surroundings] = _Traces(len(self._nodes), generation)
        if known.generation != generation:
            known.forget_all(generation)
        for trace in self._candidates(known, surroundings, globals_, locals_):
            try:
                result = trace.step(globals_, locals_, self._execute(trace))
            except NotCompiled:
                self._shorten(known, trace)
                break
            except StaysEager:
                known.misses = 0
                if trace.has_flow and known.branches and trace.fallback.is_hopeless:
                    known.branches, known.traces = False, []
                    self.spares.clear()
                break
            except BaseException:
                signals.resume(None)
                raise
            if result:
                trace.hits, known.misses = trace.hits + 1, 0
                if trace.is_in_debt:
                    ledger.credit(trace.work)
                known.patience += known.patience < _PATIENCE
                return trace.length, result[0], result[1]
        else:
            if may_trace and not known.is_over:
                self._miss(known, surroundings, globals_, locals_)
        signals.resume(None)
        return None

    def _candidates(
        self, known: _Traces, surroundings: Any, globals_: Any, locals_: Any
    ) -> Iterator[Trace]:
        """The site's traces. After those, one that was made for another model of the same build."""
        yield from known.traces
        known.misses += 1
        is_due = known.misses <= policy.FEWEST_VISITS or known.misses.bit_count() == 1
        if is_due and not known.is_over and len(known.traces) < _MOST_MODELS:
            key = surroundings, known.generation
            if trace := self.spares.rebound(key, globals_, locals_, known.forget):
                known.traces = [trace, *known.traces]
                yield trace

    def _execute(self, trace: Trace) -> Callable[[list[Any]], list[Any]]:
        if settings.rehearses:
            return functools.partial(rehearsal.cover, self, trace, self._nodes[: trace.length])
        if not self.stands_for_graph:
            return trace.execute

        def execute(inputs: list[Any]) -> list[Any]:
            outputs = trace.execute(inputs.copy())
            self._last_runs[threading.get_ident()] = trace, inputs, outputs
            return outputs

        return execute

    def take_last_run(self) -> tuple[Trace, list[Any], list[Any]]:
        """The trace, its inputs and its outputs, if the site stands for a graph."""
        return self._last_runs.pop(threading.get_ident())

    def _miss(self, known: _Traces, surroundings: Any, globals_: Any, locals_: Any) -> None:
        if known.trace_count >= MOST_TRACES:
            known.patience -= 1
            if known.patience < 0 or not (known.traces or known.has_lent):
                self._decline(GraphBreak("", Reason.UNSTABLE_GUARDS), 0)
                self._end(known)
        elif known.wait > 0 and not self.stands_for_graph:  # There, to wait is to trace.
            known.wait -= 1
        elif _tracing.acquire(blocking=False):
            try:
                self._trace(known, surroundings[0], globals_, locals_)
                self.spares.keep((surroundings, known.generation), known.traces)
            finally:
                _tracing.release()

    def _trace(self, known: _Traces, is_taped: bool, globals_: Any, locals_: Any) -> None:
        """Two exact traces serve a full batch and a last one. The next is dynamic, as is even the
        first with a ragged tensor.

        If that cuts the trace short, exact traces go on, and the last accepts the short one.
        """

        def attempt(length: int, generalizes: bool, may_wait: bool = False) -> tracer.Outcome:
            frame = (globals_, locals_, self._local_names, self._need_of, is_taped)
            manner = (known.history, generalizes, known.branches)
            job = tracer.Job(
                self._nodes[:length], *frame, *manner, known.forget, may_wait, self.stands_for_graph
            )
            return tracer.trace_statements(job)

        known.history.forecasts = self.changing_shapes
        known.history.changing_numbers = self.changing_numbers
        is_unused = known.latest is not None and not known.latest.matches
        known.history.is_last_trace_unused = is_unused and not self.stands_for_graph
        is_last = known.trace_count == MOST_TRACES - 1
        generalizes = known.history.shapes_vary() and (is_last or not known.is_exact)
        outcome, exact = attempt(known.limit, generalizes, may_wait=True), None
        if outcome.is_put_off:
            known.wait = policy.FORESEEN_VISITS
            return
        if outcome.trace and known.history.has_forecast and not (generalizes or known.is_exact):
            exact, generalizes = outcome.trace, True
            self._limit(known, outcome)
            outcome = attempt(known.limit, generalizes)
        trace = outcome.trace
        is_good = not (generalizes and outcome.graph_break) or (is_last and trace is not None)
        if is_good and trace and trace.is_dynamic:
            if (
                outcome.has_coincidence
            ):  # A validation run would not see one axis taken for the other.
                known.trace_count += 1
                return
            if exact is None or exact.length != trace.length:
                exact = attempt(trace.length, generalizes=False).trace
            is_good = exact is not None and validation.agree(trace, exact, globals_, locals_)
        if is_good:
            self._accept(known, outcome)
        else:
            known.is_exact = True
            known.trace_count += is_last

    def _accept(self, known: _Traces, outcome: tracer.Outcome) -> None:
        trace = outcome.trace
        known.trace_count += 1
        known.wait = policy.threshold(min(2**known.trace_count, 16))
        self._limit(known, outcome)
        if trace is None or trace.work < policy.LEAST_TRACED_OPS:
            if not (known.traces or known.has_lent):
                self._end(known)
            return
        known.admit(trace, self.is_heavy and self.is_heavy(trace.length))
        if self.pays_at_once:
            trace.probation, known.wait = 0, min(known.wait, policy.FEWEST_VISITS)
        self._cool(outcome, trace.length)
        leftovers.note_trace(self._location[0], self._lines(self._nodes[: trace.length]))

    def _limit(self, known: _Traces, outcome: tracer.Outcome) -> None:
        """Later traces end before this one's graph break."""
        graph_break = outcome.graph_break
        if graph_break:
            self._decline(graph_break, outcome.stop)
        if graph_break and outcome.stop:
            known.limit = outcome.stop
            known.traces = [other for other in known.traces if other.length <= known.limit]

    def _cool(self, outcome: tracer.Outcome, length: int) -> None:
        """What a trace covers has grown hot along with it, but now needs no trace of its own."""
        for marker in (*outcome.markers, *self._followers[: length - 1]):
            marker.visits = marker.ops = 0
        for key in object_visits.keys() & outcome.objects:
            visits = object_visits.get(key, Counter())
            visits.subtract(visits.copy())

    def _shorten(self, known: _Traces, trace: Trace) -> None:
        """Try again without the second half, which may hold what the compiler lacks."""
        known.traces = [other for other in known.traces if other is not trace]
        self.spares.clear()
        known.limit, known.wait = trace.length // 2, 0
        if not known.limit:
            self._end(known)

    def _end(self, known: _Traces) -> None:
        known.is_over, known.traces = True, []
        self.is_over = all(other.is_over for other in self._by_ambient.values())

    def _decline(self, graph_break: GraphBreak, index: int) -> None:
        file, line = self._location
        location = file, line or vars(self._nodes[index])["lineno"]
        for number in self._lines(self._nodes[index : index + 1]):
            leftovers.note_break((file, number), str(graph_break) or graph_break.reason.value)
        if graph_break.reason is not Reason.PYTHON_STATEMENT:
            report.decline(graph_break.reason, location, str(graph_break), graph_break.op)

    def _lines(self, nodes: Sequence[Any]) -> Sequence[int]:
        """Of the user's."""
        line = self._location[1]
        return [line] if line else range(nodes[0].lineno, nodes[-1].end_lineno + 1)


def caller_of(frame: FrameType | None) -> tuple[str | None, int | None]:
    """The line of the user's that has led to this frame."""
    while frame and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else (None, 1)


def statement_site(marker: Marker, first: FrameType) -> Callable[[FrameType], bool]:
    """The function that a hot marker calls with its frame. True: the statement has been done."""
    block, code = marker.block, first.f_code
    nodes, followers = block.nodes[marker.position :], block.markers[marker.position + 1 :]
    if not syntax.computes(nodes[0]) or (
        not block.function and first.f_locals is not first.f_globals
    ):
        marker.retire()
        return lambda _frame: False

    def need_of(name: str, length: int) -> Need:
        assert block.function
        if name in code.co_cellvars or name in code.co_freevars:
            return Need.READ
        if length == len(nodes) and block.last_reads is not None:
            return Need.READ if name in block.last_reads else Need.NONE
        is_read = syntax.is_read_later(name, nodes[:length], block.function, block.in_loop)
        return Need.READ if is_read else Need.SEEN

    names = frames.local_names(code, block.function) if block.function else ()
    location = (code.co_filename, None) if is_user_file(code.co_filename) else caller_of(first)
    site = Site(nodes, names, need_of, location, followers)
    if marker.visits < policy.HOT_VISITS and policy.is_heavy(marker.visits, marker.ops_from_here()):
        site.is_heavy = lambda length: 2 * marker.ops_from_here(length) >= policy.HOT_OPS
    pending: dict[int, list[Marker]] = {}

    def visit(frame: FrameType) -> bool:
        view = frame.f_locals
        if not block.function and view is not frame.f_globals:
            return False
        done = site.attempt(frame.f_globals, view)
        frames.release(frame, view)
        if done is None:
            if site.is_over:
                marker.retire()
            elif site.idle_visits > MOST_IDLE_VISITS:
                marker.rest()
            return False
        length, bound, value = done
        if length not in pending:
            marker.hold_gates()
            for follower in followers[: length - 1]:
                follower.cover()
            pending[length] = followers[: length - 1][::-1]
        covered[frame] = Progress(pending[length].copy(), bound, value)
        return True

    return visit
