"""One trace of a model's step, run on one batch or on many batches of whole arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.fallback import Fallback
from stepfuse.backend.tensors import Tensor, adopt
from stepfuse.compat import private
from stepfuse.frontends.keras import gpu_steps
from stepfuse.frontends.keras.feeds import ArrayFeed
from stepfuse.frontends.keras.traced import Traced, trace
from stepfuse.graph.support import is_undoable
from stepfuse.jit import policy
from stepfuse.jit.streams import SeededStreams

# Operations and bytes in one native call, during which Ctrl-C has to wait.
WORK_PER_CALL = 2e9

_ErrorFor = Callable[[list[Tensor]], Exception | None]


class Step:
    """A function from one batch to its logs or predictions.

    Its other forms call the same trace, so the user's Python never runs again for them.
    """

    made = 0  # Counts traces, since each may have built metrics that a cache must notice.

    def __init__(self, direct: Traced) -> None:
        Step.made += 1
        self.direct, concrete = direct, direct.concrete
        self._original: tuple[Step, dict[int, Tensor]] | None = None  # If it is `rebound`.
        self._own_error: _ErrorFor = lambda _batch: None
        count = len(concrete.inputs) - len(concrete.captured_inputs)
        self.specs = [tf.TensorSpec(item.shape, item.dtype) for item in concrete.inputs[:count]]
        self._rows_streams: SeededStreams | None = None  # Those of `_on_rows`, once it is traced.
        # Some metrics, and a form that resets them first.
        self.with_reset: tuple[object, Traced | None] = None, None

    def rebound(self, handles: dict[int, Tensor], own_error: _ErrorFor) -> "Step":
        """For a model of the same structure. `handles` has its variables, by the `id` of ours."""
        other = Step(self.direct.rebound(handles))
        other._original, other._own_error = (self, handles), own_error
        return other

    @functools.cached_property
    def returns_rows(self) -> bool:
        """Whether the outputs of several calls can be joined along their first axis."""
        return all(
            isinstance(output, tf.Tensor)
            and output.shape.rank
            and output.shape[1:].is_fully_defined()
            for output in tf.nest.flatten(self.direct.concrete.structured_outputs)
        )

    def run(self, batch: list[Tensor]) -> list[Tensor]:
        try:
            return self._run(batch)
        except tf.errors.OpError:
            if (error := self._own_error(batch)) is None:
                raise
        raise error

    def _run(self, batch: list[Tensor]) -> list[Tensor]:
        """Seeded draws have to go on in the form that made the first of them."""
        if not (self._rows_streams and self._rows_streams.are_ours):
            return self.direct(batch)
        table = np.arange(len(batch[0]), dtype=np.int64)[None]
        return self._on_rows([adopt(np.int64(0)), adopt(table), *batch])

    def repeat(self, feed: ArrayFeed, limit: int, expected: int) -> tuple[int, list[Any]]:
        """Run up to `limit` full batches in one native call, if the step compiles whole.

        Returns how many ran, and the last one's outputs. `expected` more steps are coming.
        """
        streams = self.direct.native.streams
        if streams.are_ours or streams.are_tensorflows:
            return 0, []
        if choice := self.direct.native.clearly_on_gpu(self.direct.inputs(feed.tensors)):
            return self._on_gpu.run(feed, limit, choice) if self._on_gpu else (0, [])
        native = self._on_rows.native
        self._rows_streams = native.streams
        native.expect(expected + 1)  # One more, so that it is compiled before the direct form is.
        inputs = self._on_rows.inputs([adopt(np.int64(feed.position)), feed.table(), *feed.tensors])
        if (program := native.program_for(inputs)) is None:
            if not native.gpu_choice:
                return 0, []
            self.direct.native.leave_on_gpu(native.gpu_choice)
            return self.repeat(feed, limit, expected)
        affordable = max(int(WORK_PER_CALL / (program.binary.work + 1)), 1)
        count = min(limit, feed.full_batches_left, affordable, policy.MOST_STEPS_PER_CALL)
        fallback = Fallback()
        outputs = fallback.run(lambda given: program.repeat(given, 0, count), None, inputs)
        feed.position += fallback.completed if outputs is None else count
        if outputs is None:  # The step that failed is run again alone.
            return fallback.completed + 1, self.run(feed.take() or [])
        return count, outputs

    def after(self, prologue: Callable[[], None]) -> Traced | None:
        """A form that runs `prologue` first."""
        if self.direct.native.function.seeded:
            return None

        def prologue_and_step(*batch: Any) -> Any:
            prologue()
            return self.direct.inline(list(batch))

        return trace(prologue_and_step, self.specs)

    def run_past_the_end(self) -> None:
        """Raise OutOfRangeError as a graph that fetches its own batch does.

        TensorFlow first runs the ops that need no batch, such as the optimizer's count of steps.
        """
        ended = iter(tf.data.Dataset.range(0))
        form = self._on_iterator
        form.native.stock(form.inputs([private.iterator_resource(ended)]))

    @functools.cached_property
    def _on_gpu(self) -> gpu_steps.GpuSteps | None:
        if not is_undoable(self.direct.native.function):
            return None
        return gpu_steps.GpuSteps(self.direct, self.specs)

    @functools.cached_property
    def _on_iterator(self) -> Traced:
        def step_on_next(iterator: Any) -> Any:
            dtypes = [spec.dtype for spec in self.specs]
            shapes = [spec.shape for spec in self.specs]
            batch = private.gen_dataset_ops.iterator_get_next(iterator, dtypes, shapes)
            return self.direct.inline(batch)

        return trace(step_on_next, [tf.TensorSpec([], tf.resource)])

    @functools.cached_property
    def _on_rows(self) -> Traced:
        if self._original:
            step, handles = self._original
            return step._on_rows.rebound(handles)

        def step_on_rows(position: Any, table: Any, *arrays: Any) -> Any:
            with tf.device("CPU:0"):  # Were it run on a GPU, only the batch would go there.
                rows = tf.gather(table, position)
                batch = [tf.gather(array, rows) for array in arrays]
            return self.direct.inline(batch)

        indices = [tf.TensorSpec([], tf.int64), tf.TensorSpec([None, None], tf.int64)]
        any_count = tf.TensorShape([None])
        arrays = [tf.TensorSpec(any_count + spec.shape[1:], spec.dtype) for spec in self.specs]
        form = trace(step_on_rows, indices + arrays)
        form.native.any_length = range(1, len(indices + arrays))  # One program serves every fold.
        return form
