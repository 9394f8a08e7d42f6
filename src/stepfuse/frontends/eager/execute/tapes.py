"""Which gradient tapes are recording on this thread. TensorFlow only says whether any is."""

import contextlib
import itertools
import threading
from collections.abc import Collection, Iterator
from typing import Any

from stepfuse.compat import private
from stepfuse.compat.patches import Method


class _Recording(threading.local):
    def __init__(self) -> None:
        self.tapes: dict[int, Any] = {}  # By number.


class _NumberedTape(private.tape_stack.Tape):
    """An address would not do for a name, since a later tape may take it over."""

    __slots__ = ("is_plain", "number")


_recording = _Recording()
_counter = itertools.count()


def numbering(push_new: Method) -> Method:
    def push_new_tape(persistent: bool = False, watch_accessed_variables: bool = True) -> Any:
        tape = _NumberedTape(private.tape(push_new(persistent, watch_accessed_variables)))
        tape.number, tape.is_plain = next(_counter), watch_accessed_variables and not persistent
        _recording.tapes[tape.number] = tape
        return tape

    return push_new_tape


def pushing(push: Method) -> Method:
    def push_tape(tape: Any) -> None:
        push(tape)
        _recording.tapes[_number_of(tape)] = tape

    return push_tape


def popping(pop: Method) -> Method:
    def pop_tape(tape: Any) -> None:
        pop(tape)
        _recording.tapes.pop(_number_of(tape), None)

    return pop_tape


def _number_of(tape: Any) -> int:
    """One that was made before stepfuse was enabled has only its address."""
    return getattr(tape, "number", -id(tape))


def current() -> list[int]:
    """Their numbers. To hold a tape would be to hold all that is recorded on it."""
    return [*_recording.tapes]


def is_first_order() -> bool:
    """Whether one tape is recording, which watches every variable and cannot record itself."""
    return [getattr(tape, "is_plain", False) for tape in _recording.tapes.values()] == [True]


@contextlib.contextmanager
def paused(numbers: Collection[int]) -> Iterator[None]:
    tapes = [_recording.tapes[number] for number in numbers]
    for tape in tapes:
        private.tape_stack.pop_tape(tape)
    try:
        yield
    finally:
        for tape in tapes:
            private.tape_stack.push_tape(tape)
