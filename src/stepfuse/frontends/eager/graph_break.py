"""How a trace stops short."""

from stepfuse.diagnostics.reasons import Reason


class GraphBreak(BaseException):
    """This statement has to run as Python. No `except Exception` in a library may swallow it."""

    def __init__(
        self, detail: str, reason: Reason = Reason.PYTHON_STATEMENT, op: str | None = None
    ) -> None:
        super().__init__(detail)
        self.reason, self.op = reason, op


class TraceAgain(BaseException):
    """The trace has learned something that it should have known from its start."""


class TraceLater(TraceAgain):
    """A trace now would probably be wasted."""
