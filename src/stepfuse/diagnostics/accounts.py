"""Accounts for the time of a `stepfuse run`, for `--explain` and `--report`."""

import functools
import re
from collections import defaultdict

from stepfuse.diagnostics import report
from stepfuse.diagnostics.lines import Line, user_stack
from stepfuse.diagnostics.reasons import Reason
from stepfuse.diagnostics.roles import Activity, Role, Roles
from stepfuse.diagnostics.sampling import Frames, Sampler
from stepfuse.frontends.eager.instrument import leftovers

_LEAST_REST_S = 0.005
_MOST_COSTS, _LEAST_SHARE = 6, 0.04

# By kind of time: why it remains, unless a decline says more.
_REASONS = {
    "native": "",
    "tensorflow": "this graph, or part of it, ran too seldom to repay a program",
    "eager": "these eager ops ran too seldom to repay a trace",
    "tracing": "a step or a statement is traced before it can be compiled",
    "compiling": "its program was not in the cache, or had to be planned to be found there",
    "input": "the script waited for its input pipeline",
    "python": "this is Python, which stepfuse does not compile",
    "imports": "",
}
_OF_EAGER_CODE = ("python_statement", "not_hot", "unstable_guards", "no_source")
_CENSUS = "stepfuse.frontends.eager.instrument.census"
_KINDS = {
    Activity.IMPORT: "imports",
    Activity.TRACING: "tracing",
    Activity.GRAPH: "tensorflow",
    Activity.DISPATCH: "eager",
    Activity.DATASET: "input",
    Activity.INPUT: "input",
}
# What our own modules spend time on. The first kind to be found on a stack counts.
_OUR_MODULES = {
    "compiling": r"graph\.|backend\.(loader|toolchain|cache)|jit\.(specializer|splitting|whole)",
    "tracing": r"frontends\.(eager\.(interpret|instrument\.promotion)|keras\.(sharing|structure))",
    "input": r"frontends\.(data\.|keras\.feeds)",
}


class Accounts:
    def __init__(self) -> None:
        self._seconds: dict[tuple[str, Line | None], float] = defaultdict(float)
        self._calls: dict[tuple[str, Line | None], dict[str, float]] = {}
        self.sampler = Sampler(self._charge, _LEAST_REST_S)

    def _charge(self, frames: Frames, _others: list[Frames], seconds: float) -> bool:
        roles, stack = Roles(frames), user_stack(frames)
        key = _kind(roles), next(iter(stack), None)
        if key[0] == "eager":
            code = frames[roles.places(Role.USER)[0]].f_code
            leftovers.add([*stack], (code.co_filename, code.co_firstlineno), seconds)
        self._seconds[key] += seconds
        self._calls.setdefault(key, defaultdict(float))[roles.library_call()] += seconds
        return key[0] != "imports"

    def close(self) -> report.Times:
        """Call this when the script has ended."""
        self.sampler.stop()
        leftovers.report_costly(sum(self._seconds.values()))
        seconds = dict.fromkeys(_REASONS, 0.0)
        for (kind, _), each in self._seconds.items():
            seconds[kind] += each
        least = _LEAST_SHARE * self.sampler.running_s
        costs = [
            report.Cost(kind, *line, each, self._reason(kind, line))
            for (kind, line), each in sorted(self._seconds.items(), key=lambda item: -item[1])
            if line and _REASONS[kind] and each >= least
        ]
        return report.Times(seconds, costs[:_MOST_COSTS])

    def _reason(self, kind: str, line: Line) -> str:
        for decline, caller in list(report.declined.items()):
            is_of_graph = decline.reason not in _OF_EAGER_CODE
            is_relevant = kind == "eager" or (kind == "tensorflow" and is_of_graph)
            if is_relevant and line in (caller, (decline.file, decline.line)):
                return decline.sentence
        if kind == "eager" and (cause := leftovers.cause_at(line)):
            return f"{Reason.PYTHON_STATEMENT.value} ({cause})"
        calls = self._calls[kind, line]
        call = max(calls, key=calls.__getitem__)
        return _REASONS[kind] + (f"; most of it is in {call}" if call else "")


def _kind(roles: Roles) -> str:
    activity = roles.activity()
    if activity is Activity.IMPORT:
        return "imports"
    ours = roles.places(Role.OURS)
    found = {_our_kind(roles.frames[at].f_globals.get("__name__", "")) for at in ours}
    if activity is Activity.TRACING:
        found.add("tracing")
    if kind := next((kind for kind in _OUR_MODULES if kind in found), None):
        return kind
    # Our Python around a native call counts with it. Each eager op passes through the census.
    if ours and not any(role & ~Role.PACKAGE for role in roles.each[: ours[0]]):
        return "eager" if roles.frames[ours[0]].f_globals.get("__name__") == _CENSUS else "native"
    is_in_layer = activity is Activity.LIBRARY and roles.has(Role.LAYER | Role.STEP | Role.METRIC)
    is_around_graph = activity is Activity.DISPATCH and roles.has(Role.FUNCTION)
    if is_in_layer or is_around_graph:
        return "eager" if is_in_layer else "tensorflow"
    return _KINDS.get(activity, "python")


@functools.cache
def _our_kind(module: str) -> str | None:
    name = module.removeprefix("stepfuse.")
    return next((kind for kind, pattern in _OUR_MODULES.items() if re.match(pattern, name)), None)
