"""Lets the tracing thread read what only the thread that waits for it can: its thread-locals."""

import queue
from collections.abc import Callable
from typing import Any

from stepfuse.frontends.eager.graph_break import GraphBreak

_REFUSED = object()


class Errands:
    def __init__(self) -> None:
        self._requests = queue.SimpleQueue[Callable[[], Any] | None]()
        self._answers = queue.SimpleQueue[Any]()

    def run(self, errand: Callable[[], Any]) -> Any:
        """For the tracing thread."""
        self._requests.put(errand)
        if (answer := self._answers.get()) is _REFUSED:
            self.refuse()
            raise GraphBreak("the trace has been interrupted")
        return answer

    def close(self) -> None:
        self._requests.put(None)

    def serve(self) -> None:
        """For the waiting thread. Returns after `close`."""
        while errand := self._requests.get():
            self._answers.put(errand())

    def refuse(self) -> None:
        """The waiting thread serves no longer."""
        self._answers.put(_REFUSED)
