"""Keeps a site's traces after their models have gone, for others that are built alike."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from stepfuse.diagnostics import report
from stepfuse.frontends.eager.execute.trace import Trace

_MOST_SPARES = 6


class Spares:
    """A `key` stands for the ambient state and the libraries' code."""

    def __init__(self) -> None:
        self._blanks: deque[tuple[Hashable, Trace]] = deque(maxlen=_MOST_SPARES)

    def __bool__(self) -> bool:
        return bool(self._blanks)

    def clear(self) -> None:
        self._blanks.clear()

    def keep(self, key: Hashable, traces: Iterable[Trace]) -> None:
        kept = [blank.template for _, blank in self._blanks]
        for trace in traces:
            if trace.template and not trace.is_copy and trace.template not in kept:
                self._blanks.appendleft((key, trace.blank()))

    def rebound(
        self, key: Hashable, globals_: Any, locals_: Any, forget: Callable[[Trace], None]
    ) -> Trace | None:
        """A trace whose guards hold in this frame."""
        with report.catching_faults():
            for blank in [blank for its_key, blank in self._blanks if its_key == key]:
                if trace := _filled(blank.blank(), globals_, locals_, forget):
                    return trace
        return None


def _filled(
    trace: Trace, globals_: Any, locals_: Any, forget: Callable[[Trace], None]
) -> Trace | None:
    assert trace.template
    trace.step = trace.template.step_for(globals_, locals_, lambda _: forget(trace))
    return trace if trace.step else None
