"""A hot place in the program: when to trace it, which trace to run, and when to give up."""

import ast
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager import syntax
from stepfuse.frontends.eager.execute import signals, validation
from stepfuse.frontends.eager.execute.trace import NotCompiled, Run, StaysEager, Use
from stepfuse.frontends.eager.graph_break import Untraceable
from stepfuse.frontends.eager.guards import ambient, library_code
from stepfuse.frontends.eager.guards.history import History
from stepfuse.frontends.eager.instrument import frames
from stepfuse.frontends.eager.instrument.markers import MOST_IDLE_VISITS, Marker, Progress, covered
from stepfuse.frontends.eager.interpret import tracer
from stepfuse.frontends.eager.interpret.tracer import Need
from stepfuse.jit import policy

MOST_TRACES = 8
_PATIENCE = 200  # With no trace left, this many more misses than hits end a site.

# How many statements a run did, the locals that it bound, and its value.
_Done = tuple[int, dict[str, Any], Any]

_tracing = threading.Lock()
# The eager calls of each method, for each layer, optimizer and the like.
object_visits: dict[int, Counter[str]] = {}


@dataclass
class _Runs:
    """What a site knows for one ambient state."""

    limit: int  # The statement that runs end before.
    generation: int  # Of the libraries' code, as the runs were traced through it.
    runs: list[Run] = field(default_factory=list)
    history: History = field(default_factory=History)
    traces: int = 0
    wait: float = 0  # Misses before the next trace.
    credit: int = _PATIENCE
    latest: Use | None = None  # Of the last run, which may be gone.
    turnover: int = 0  # How often in a row a run's models were replaced before it had paid.
    is_exact: bool = False  # A trace with open extents has failed.
    branches: bool = True  # False once runs with branches or loops have mostly failed.
    is_over: bool = False
    paying_hits: int = policy.HOT_VISITS  # `forget` may be called at exit, when globals are gone.

    def forget(self, run: Run) -> None:
        if run in self.runs:
            self.runs = [other for other in self.runs if other is not run]
            self.traces -= run.hits >= self.paying_hits  # Such a run is not held against us.

    def forget_all(self, generation: int) -> None:
        self.generation = generation
        for run in self.runs:
            self.forget(run)

    def admit(self, run: Run) -> None:
        """A run is compiled once its guards have held often enough, which shows that they last."""
        earlier, self.latest = self.latest, run.use
        is_replaced = earlier is not None and earlier.referents != run.use.referents
        was_brief = earlier is not None and earlier.matches < policy.HOT_VISITS
        self.turnover = self.turnover + 1 if is_replaced and was_brief else 0
        probation = max(
            policy.OPS_TO_COMPILE // run.work - policy.HOT_VISITS,
            policy.HOT_VISITS if self.turnover else 0,
        )
        run.probation = policy.threshold(probation)
        self.wait += policy.threshold(policy.HOT_VISITS * self.turnover)
        # An exact program is the faster.
        self.runs = [*self.runs, run] if run.is_loose else [run, *self.runs]


class Site:
    def __init__(
        self,
        nodes: Sequence[ast.AST],
        local_names: Collection[str],
        need_of: Callable[[str, int], Need],
        place: tuple[str | None, int | None],
        followers: Sequence[Marker] = (),
    ) -> None:
        self.is_over = False
        self.idle_visits = 0  # In a row, where we leave eager code alone.
        self._nodes, self._local_names, self._need_of = nodes, local_names, need_of
        self._place, self._followers = place, followers
        self._by_ambient: dict[Any, _Runs] = {}

    def attempt(self, globals_: Any, locals_: Any) -> _Done | None:
        """Run natively if we can. After that, the caller must call `signals.resume`."""
        if (surroundings := ambient.current()) is None:
            self.idle_visits += 1
            return None
        self.idle_visits, generation = 0, library_code.generation()
        known = self._by_ambient.get(surroundings)
        if known is None:
            known = self._by_ambient[surroundings] = _Runs(len(self._nodes), generation)
        if known.generation != generation:
            known.forget_all(generation)
        for run in known.runs:
            try:
                result = run.step(globals_, locals_, run.execute)
            except NotCompiled:
                self._shorten(known, run)
                break
            except StaysEager:
                if run.has_flow and known.branches and run.fallback.is_hopeless:
                    known.branches, known.runs = False, []
                break
            except BaseException:
                signals.resume(None)
                raise
            if result:
                run.hits += 1
                known.credit += known.credit < _PATIENCE
                return run.length, result[0], result[1]
        else:
            if not known.is_over:
                self._miss(known, surroundings[0], globals_, locals_)
        signals.resume(None)
        return None

    def _miss(self, known: _Runs, is_taped: bool, globals_: Any, locals_: Any) -> None:
        if known.traces >= MOST_TRACES:
            known.credit -= 1
            if known.credit < 0 or not known.runs:
                self._decline(Untraceable("", Reason.UNSTABLE_GUARDS), 0)
                self._end(known)
        elif known.wait > 0:
            known.wait -= 1
        elif _tracing.acquire(blocking=False):
            try:
                self._trace(known, is_taped, globals_, locals_)
            finally:
                _tracing.release()

    def _trace(self, known: _Runs, is_taped: bool, globals_: Any, locals_: Any) -> None:
        """Two exact traces serve a full batch and a last one. The next leaves extents open.

        If that cuts the run short, exact traces go on, and the very last settles for the short run.
        """

        def trace(length: int, loosens: bool) -> tracer.Outcome:
            frame = (globals_, locals_, self._local_names, self._need_of, is_taped)
            manner = (known.history, loosens, known.branches)
            return tracer.trace(tracer.Job(self._nodes[:length], *frame, *manner, known.forget))

        is_last = known.traces == MOST_TRACES - 1
        loosens = known.history.shapes_vary() and (is_last or not known.is_exact)
        outcome = trace(known.limit, loosens)
        run = outcome.run
        is_good = not (loosens and outcome.refusal) or (is_last and run is not None)
        if is_good and run and run.is_loose:
            if outcome.has_coincidence:  # A rehearsal would not see one axis taken for the other.
                known.traces += 1
                return
            exact = trace(run.length, loosens=False).run
            is_good = exact is not None and validation.agree(run, exact, globals_, locals_)
        if is_good:
            self._accept(known, outcome)
        else:
            known.is_exact = True
            known.traces += is_last

    def _accept(self, known: _Runs, outcome: tracer.Outcome) -> None:
        run, refusal = outcome.run, outcome.refusal
        known.traces += 1
        known.wait = policy.threshold(min(2**known.traces, 16))
        if refusal and refusal.reason is not Reason.PYTHON_STATEMENT:
            self._decline(refusal, outcome.stop)
        if refusal and outcome.stop:
            known.limit = outcome.stop
            known.runs = [other for other in known.runs if other.length <= known.limit]
        if run is None or run.work < policy.LEAST_TRACED_OPS:
            if not known.runs:
                self._end(known)
            return
        self._cool(outcome, run.length)
        known.admit(run)

    def _cool(self, outcome: tracer.Outcome, length: int) -> None:
        """What a run covers has grown hot along with it, but now needs no run of its own."""
        for marker in (*outcome.markers, *self._followers[: length - 1]):
            marker.visits = 0
        for key in object_visits.keys() & outcome.objects:
            object_visits.get(key, Counter()).clear()

    def _shorten(self, known: _Runs, run: Run) -> None:
        """Try again without the second half, which may hold what the compiler lacks."""
        known.runs = [other for other in known.runs if other is not run]
        known.limit, known.wait = run.length // 2, 0
        if not known.limit:
            self._end(known)

    def _end(self, known: _Runs) -> None:
        known.is_over, known.runs = True, []
        self.is_over = all(other.is_over for other in self._by_ambient.values())

    def _decline(self, refusal: Untraceable, index: int) -> None:
        file, line = self._place
        line = line or vars(self._nodes[index])["lineno"]
        report.decline(refusal.reason, (file, line), str(refusal), refusal.op)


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
    site = Site(nodes, names, need_of, (code.co_filename, None), followers)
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
