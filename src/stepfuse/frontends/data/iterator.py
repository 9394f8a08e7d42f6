"""A tf.data iterator that makes its elements without tf.data.

Whatever needs TensorFlow's own iterator, as a `tf.function` or a checkpoint does, gets one that has
been read just as far. All later batches then come from that.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import tensorflow as tf

from stepfuse.compat import private

# What only TensorFlow's own iterator has, in the order of `fetch`'s arguments.
_ACCESSORS = ("iterator_resource", "flat_output_types", "flat_output_shapes")
_OF_STOCK = [private.SPELLED[name] for name in _ACCESSORS]
_DELAY_SECONDS = 0.005  # Lets the caller drop its reference first, so that a timer thread frees it.


class NeedsTensorFlow(Exception):
    """Raised when tf.data's own iterator has to take over from this position."""


class Reading(Protocol):
    """One pass over a dataset."""

    def take(self) -> list[Any] | None:
        """The next element as flat tensors, or None at the end. May raise NeedsTensorFlow."""

    def pause(self) -> None:
        """Nothing will be taken for a while."""

    def hand_over(self, dataset: tf.data.Dataset, start: Callable[[Any, int], None]) -> None:
        """Calls `start` with the dataset to go on in, and how many of its elements to skip."""


class DirectIterator(private.OwnedIterator):
    def __init__(self, dataset: tf.data.Dataset, reading: Reading) -> None:
        private.set_dataset(self, dataset)
        private.set_element_spec(self, spec := dataset.element_spec)
        private.set_get_next_call_count(self, 0)
        self._lock, self._proxy = threading.RLock(), None
        self._reading: Reading | None = reading
        self._is_flat = type(spec) is tuple and not any(map(tf.nest.is_nested, spec))

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_STOCK:
            raise AttributeError(name)
        self._hand_over()
        return vars(self)[name]

    def __next__(self) -> Any:
        state = private.thread_local_data(private.eager_context())
        if self._reading is None or not state.is_eager or state.op_callbacks:
            return super().__next__()
        if (batch := self.take()) is None:
            raise StopIteration
        return tuple(batch) if self._is_flat else tf.nest.pack_sequence_as(self.element_spec, batch)

    @property
    def proxy(self) -> Any:
        """An argument for a tf.function that may need no more of it than `take`.

        Its resource holds nothing. Whoever runs the function must use `behind` on it.
        """
        with self._lock:
            self._proxy = self._proxy or self._new_proxy()
        return self._proxy

    def _new_proxy(self) -> Any:
        specs = tf.nest.flatten(self.element_spec)
        resource = tf.raw_ops.AnonymousIteratorV3(
            output_types=[spec.dtype for spec in specs],
            output_shapes=[spec.shape for spec in specs],
        )
        _by_proxy[id(resource)] = self
        return private.OwnedIterator(components=(resource,), element_spec=self.element_spec)

    def take(self) -> list[Any] | None:
        """The next batch as flat tensors, or None at the end."""
        with self._lock:
            if self._reading is not None:
                with contextlib.suppress(NeedsTensorFlow):
                    return self._reading.take()
        return self._fetch()

    def pause(self) -> None:
        with self._lock:
            if self._reading is not None:
                self._reading.pause()

    def _fetch(self) -> list[Any] | None:
        return fetch(*(getattr(self, name) for name in _OF_STOCK))

    def _hand_over(self) -> None:
        with self._lock, tf.init_scope():
            if self._reading is not None:
                self._reading.hand_over(private.dataset(self), self._start)
                self._reading = None

    def _start(self, dataset: tf.data.Dataset, fetches: int) -> None:
        private.create_iterator(self, dataset)
        for _ in range(fetches):
            self._fetch()


_by_proxy = weakref.WeakValueDictionary[int, DirectIterator]()


def is_dense(dataset: tf.data.Dataset) -> bool:
    return all(type(spec) is tf.TensorSpec for spec in tf.nest.flatten(dataset.element_spec))


def without_tuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Tuning costs a little for each element, reads ahead, and delays an iterator's end."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def free_after(owner: object, held: list[Any]) -> None:
    """Empties `held`, the resource of an iterator, on another thread once `owner` is gone.

    Freeing an iterator waits for its autotuning thread, which sleeps for twice as long each time
    and is not woken. So a fast epoch could be followed by a wait as long as itself.
    """
    weakref.finalize(owner, _free_later, held).atexit = False


def _free_later(held: list[Any]) -> None:
    # Python refuses new threads as it shuts down. The iterator is then freed here.
    with contextlib.suppress(RuntimeError):
        threading.Timer(_DELAY_SECONDS, held.clear).start()


def fetch(resource: tf.Tensor, dtypes: Sequence[Any], shapes: Sequence[Any]) -> list[Any] | None:
    """The next element of one of tf.data's own iterators, or None at its end."""
    try:
        return private.gen_dataset_ops.iterator_get_next(resource, dtypes, shapes)
    except tf.errors.OutOfRangeError:
        return None


def take_from(iterator: tf.data.Iterator) -> list[Any] | None:
    """The same for any eager iterator of dense elements."""
    if type(iterator) is DirectIterator:
        return iterator.take()
    return fetch(*(getattr(iterator, name) for name in _OF_STOCK))


def behind(tensor: tf.Tensor) -> DirectIterator | None:
    """If this is the resource of a proxy, its iterator."""
    return _by_proxy.get(id(tensor))


def has_proxy(inputs: Sequence[tf.Tensor]) -> bool:
    return bool(_by_proxy) and any(map(behind, inputs))


def with_real_iterators(inputs: Sequence[tf.Tensor]) -> Sequence[Any]:
    if not has_proxy(inputs):
        return inputs
    return [private.iterator_resource(real) if (real := behind(one)) else one for one in inputs]
