"""A hot place in the program: when to trace it, which trace to run, and when to give up."""

import ast
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from stepfuse import report
from stepfuse.eager import ambient, frames, rehearsal, syntax, tracer
from stepfuse.eager.history import History
from stepfuse.eager.markers import HOT, Marker, covered
from stepfuse.eager.refusal import PYTHON_STATEMENT, Untraceable
from stepfuse.eager.run import NotCompiled, Run
from stepfuse.native.program import NativeFailure
from stepfuse.settings import settings

MOST_TRACES = 8
_PATIENCE = 200  # With no trace left, this many more misses than hits end a site.
_SPARE_FAILURES = 8
_LEAST_WORK = 3  # Ops. With fewer, a native call saves nothing.
_PAYING_WORK = 1500  # Eager ops to be run before even a small run is worth a compile.

_tracing = threading.Lock()
# The eager calls of each method, for each layer, optimizer and the like.
object_visits: dict[int, Counter[str]] = {}


@dataclass
class _Runs:
    """What a site knows for one ambient state."""

    limit: int  # The statement that runs end before.
    runs: list[Run] = field(default_factory=list)
    history: History = field(default_factory=History)
    traces: int = 0
    wait: int = 0  # Misses before the next trace.
    credit: int = _PATIENCE
    is_exact: bool = False  # A trace with open extents has failed.
    branches: bool = True  # False once runs with branches or loops have mostly failed.
    is_over: bool = False
    paying_hits: int = HOT  # `forget` may be called at exit, when globals are gone.

    def forget(self, run: Run) -> None:
        if run in self.runs:
            self.runs = [other for other in self.runs if other is not run]
            self.traces -= run.hits >= self.paying_hits  # Such a run is not held against us.

    def note_failure(self, run: Run) -> None:
        run.failures += 1
        if run.has_flow and self.branches and run.failures > run.hits + _SPARE_FAILURES:
            self.branches, self.runs = False, []


class Site:
    def __init__(
        self,
        nodes: Sequence[ast.AST],
        local_names: Collection[str],
        is_needed: Callable[[str, int], bool],
        place: tuple[str | None, int | None],
        followers: Sequence[Marker] = (),
    ) -> None:
        self.is_over = False
        self._nodes, self._local_names, self._is_needed = nodes, local_names, is_needed
        self._place, self._followers = place, followers
        self._by_ambient: dict[Any, _Runs] = {}

    def attempt(self, globals_: Any, locals_: Any) -> tuple[int, dict[str, Any], Any] | None:
        """Run natively if we can: how many statements that did, the locals bound, and the value."""
        if (surroundings := ambient.current()) is None:
            return None
        known = self._by_ambient.get(surroundings)
        if known is None:
            known = self._by_ambient[surroundings] = _Runs(len(self._nodes))
        for run in known.runs:
            try:
                result = run.step(globals_, locals_, run.execute)
            except NativeFailure:
                known.note_failure(run)
                return None  # Nothing has changed, and eager code now raises TensorFlow's error.
            except NotCompiled:
                self._shorten(known, run)
                return None
            if result:
                run.hits += 1
                known.credit += known.credit < _PATIENCE
                return run.length, result[0], result[1]
        if not known.is_over:
            self._miss(known, surroundings[0], globals_, locals_)
        return None

    def _miss(self, known: _Runs, is_taped: bool, globals_: Any, locals_: Any) -> None:
        if known.traces >= MOST_TRACES:
            known.credit -= 1
            if known.credit < 0 or not known.runs:
                self._decline(
                    Untraceable("what this code reads keeps changing", "unstable_guards"), 0
                )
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
            frame = (globals_, locals_, self._local_names, self._is_needed, is_taped)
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
            is_good = exact is not None and rehearsal.agree(run, exact, globals_, locals_)
        if is_good:
            self._accept(known, outcome)
        else:
            known.is_exact = True
            known.traces += is_last

    def _accept(self, known: _Runs, outcome: tracer.Outcome) -> None:
        run, refusal = outcome.run, outcome.refusal
        is_first = known.traces == 0
        known.traces += 1
        known.wait = 0 if settings.always else min(2**known.traces, 16)
        if refusal and refusal.reason != PYTHON_STATEMENT:
            self._decline(refusal, outcome.stop)
        if refusal and outcome.stop:
            known.limit = outcome.stop
            known.runs = [other for other in known.runs if other.length <= known.limit]
        if run is None or run.work < _LEAST_WORK:
            if not known.runs:
                self._end(known)
            return
        self._cool(outcome, run.length)
        if is_first and not settings.always and run.work * HOT < _PAYING_WORK:
            known.wait = _PAYING_WORK // run.work - HOT
        else:  # An exact program is the faster.
            known.runs = [*known.runs, run] if run.is_loose else [run, *known.runs]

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
        report.decline(refusal.reason, refusal.op, file, line, str(refusal))


def statement_site(marker: Marker, first: FrameType) -> Callable[[FrameType], bool]:
    """The function that a hot marker calls with its frame. True: the statement has been done."""
    block, code = marker.block, first.f_code
    nodes, followers = block.nodes[marker.position :], block.markers[marker.position + 1 :]
    if not syntax.computes(nodes[0]) or (
        not block.function and first.f_locals is not first.f_globals
    ):
        marker.retire()
        return lambda _frame: False

    def is_needed(name: str, length: int) -> bool:
        is_shared = name in code.co_cellvars or name in code.co_freevars
        assert block.function
        return is_shared or syntax.is_read_later(
            name, nodes[:length], block.function, block.in_loop
        )

    names = frames.local_names(code) if block.function else ()
    site = Site(nodes, names, is_needed, (code.co_filename, None), followers)
    pending: dict[int, list[Marker]] = {}

    def visit(frame: FrameType) -> bool:
        view = frame.f_locals
        if not block.function and view is not frame.f_globals:
            return False
        length, bound, value = site.attempt(frame.f_globals, view) or (0, {}, None)
        if names:
            frames.write(frame, view, bound)
        if not length:
            if site.is_over:
                marker.retire()
            return False
        if length not in pending:
            pending[length] = followers[: length - 1][::-1]
            for follower in pending[length]:
                follower.wake()
        if isinstance(nodes[length - 1], ast.expr):
            covered[frame] = [value, *pending[length]]
        elif length > 1:
            covered[frame] = pending[length].copy()
        return True

    return visit
