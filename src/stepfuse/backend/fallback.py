"""Tries native code, and lets TensorFlow replay the call if that fails.

A failed run has written to no variable. So the replay raises TensorFlow's own error, or gives the
result that the program could not.
"""

from collections.abc import Callable
from typing import Any

_Call = Callable[[Any], Any]
PATIENCE = 8  # Native code is given up once its recent failures outnumber its successes by this.


class NativeFailure(Exception):
    """A run has failed. Of a call that was to make several runs, `completed` finished before it."""

    def __init__(self, completed: int = 0) -> None:
        self.completed = completed


class Fallback:
    deficit = 0
    completed = 0  # How many runs had finished when the last failure came.

    @property
    def is_hopeless(self) -> bool:
        return self.deficit >= PATIENCE

    def run(self, native: _Call, replay: _Call | None, inputs: Any) -> Any:
        """With no `replay`, a failure gives None, and the caller replays in its own way."""
        try:
            result = native(inputs)
        except NativeFailure as failure:
            self.deficit, self.completed = self.deficit + 1, failure.completed
        else:
            if self.deficit:
                self.deficit -= 1
            return result
        # Outside the handler, so that its error has no context of ours.
        return None if replay is None else replay(inputs)
