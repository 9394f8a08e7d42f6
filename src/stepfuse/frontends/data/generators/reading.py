"""One pass over a generator's dataset, and how far ahead of its reader that runs."""

import contextlib
import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import tensorflow as tf

from stepfuse.frontends.data.generators.pipeline import Element, Generated

# After so many steps in a row that each took this long, as did their batch, reading ahead pays.
_SLOW_SECONDS, _SLOW_STEPS = 0.0005, 4
_PATIENCE_SECONDS = 0.5
# What a generator has to raise for TensorFlow to raise each of these.
_CAUSES = {
    tf.errors.InvalidArgumentError: ValueError,
    tf.errors.ResourceExhaustedError: MemoryError,
    tf.errors.UnimplementedError: NotImplementedError,
}


class GeneratorReading:
    """As on stock, the generator runs on another thread. There Ctrl-C cannot end it, and it is
    outside the reader's tapes, device scopes and other state. Raises RuntimeError if no thread can
    be started."""

    def __init__(self, generated: Generated) -> None:
        self._requests, self._results = SimpleQueue[bool](), SimpleQueue[Element]()
        self._arrived: deque[Element] = deque()
        self._asked = 0  # For so many elements that have not been taken.
        self._most_ahead, self._patience = generated.ahead, _PATIENCE_SECONDS
        self._slow_steps, self._last_read = 0, 0.0
        self._last: Element | None = None
        ends = generated.elements(), self._requests, self._results
        self._worker = threading.Thread(target=_serve, args=ends, daemon=True)
        self._worker.start()

    def take(self) -> list[Any] | None:
        if self._arrived:
            self._last = self._arrived.popleft()
        else:
            self._last = self._results.get() if self._asked else self._read_now()
        self._asked -= 1
        if self._slow_steps >= _SLOW_STEPS:
            self._read_ahead()
        return self._last()

    def pause(self) -> None:
        """By now tf.data would have filled its buffers, and the generator can tell.

        The wait is short, since the generator may itself wait for what its reader has yet to do.
        """
        self._read_ahead()
        try:
            while len(self._arrived) < self._asked:
                self._arrived.append(self._results.get(timeout=self._patience))
        except Empty:
            self._patience = 0

    def hand_over(self, dataset: tf.data.Dataset, start: Callable[[Any, int], None]) -> None:
        if self._last is not None:
            self._most_ahead, spec = 0, dataset.element_spec
            rest = functools.partial(self._rest, spec)
            dataset = tf.data.Dataset.from_generator(rest, output_signature=spec)
        start(dataset, 0)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """The next pass may share the generator, so this waits for it, as tf.data does."""
        if not is_finalizing():  # By then the worker can run no more.
            self._read_ahead()
            self._requests.put(False)
            with contextlib.suppress(RuntimeError):  # The collector may run this on the worker.
                self._worker.join()

    def _rest(self, spec: Any) -> Iterator[Any]:
        try:
            yield from (tf.nest.pack_sequence_as(spec, batch) for batch in iter(self.take, None))
        except tf.errors.OpError as error:
            raise _CAUSES.get(type(error), RuntimeError)(error.message) from None

    def _ask(self) -> None:
        self._asked += 1
        self._requests.put(True)

    def _read_now(self) -> Element:
        began = time.perf_counter()
        self._ask()
        step_seconds, element = began - self._last_read, self._results.get()
        self._last_read = time.perf_counter()
        is_slow = min(step_seconds, self._last_read - began) > _SLOW_SECONDS
        self._slow_steps = self._slow_steps + 1 if is_slow else 0
        return element

    def _read_ahead(self) -> None:
        while self._last not in (None, _ended) and self._asked < self._most_ahead:
            self._ask()


def _serve(
    elements: Iterator[Element], requests: SimpleQueue[bool], results: SimpleQueue[Element]
) -> None:
    while requests.get():
        try:
            results.put(next(elements, _ended))
        except BaseException as error:  # Such as no memory for a batch.
            results.put(functools.partial(_raise, error))


def _raise(error: BaseException) -> None:
    raise error


def _ended() -> None:
    return None
