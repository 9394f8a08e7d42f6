"""Runs many steps of a model that belongs on the GPU in one call, as a loop in a graph."""

import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops, variables
from stepfuse.backend.tensors import Tensor, adopt
from stepfuse.devices.choice import Choice
from stepfuse.devices.transfers import byte_count
from stepfuse.diagnostics import report
from stepfuse.frontends.keras.feeds import ArrayFeed
from stepfuse.frontends.keras.traced import Traced, trace
from stepfuse.jit import policy

MICROSECONDS_PER_CALL = 1e6  # Ctrl-C and the progress bar have to wait for a call to end.
MOST_HELD_BYTES = 1 << 30  # Larger data is streamed, and leaves the GPU's memory to the script.


class GpuSteps:
    """Each form calls the one trace of `step`, so XLA compiles that once.

    The data is held on the GPU while there is room. Otherwise each batch is gathered on the host,
    and copied while the step before it runs.
    """

    def __init__(self, step: Traced, specs: list[Any]) -> None:
        self._step, self._specs = step, specs
        self._may_hold, self._is_over = True, False
        self._forms: dict[bool, Traced] = {}  # By whether the data is held.
        self._held: dict[int, Tensor] = {}  # By the `id` of the tensor on the host.

    def run(self, feed: ArrayFeed, limit: int, choice: Choice) -> tuple[int, list[Tensor]]:
        """Returns how many steps ran, and the last one's outputs.

        A call that fails is undone. With none done, the caller is to run each step by itself.
        """
        affordable = max(int(MICROSECONDS_PER_CALL / choice.gpu_time), 1)
        count = min(limit, feed.full_batches_left, affordable, policy.MOST_STEPS_PER_CALL)
        inputs = self._step.inputs(feed.tensors)
        written = [inputs[at] for at in self._step.native.function.written_indices]
        handles = [*variables.handles_among(written).values()]
        absent = (tensor for tensor in feed.tensors if tensor.device != ops.gpu())
        self._may_hold &= sum(map(byte_count, absent)) <= MOST_HELD_BYTES
        while form := self._form(choice):
            try:
                with variables.undone_on_error(handles):
                    outputs = form(self._inputs(feed, count))
            except tf.errors.OpError:  # A lack of memory comes as more than one kind of error.
                self._is_over, self._may_hold = not self._may_hold, False
                self._held.clear()
            else:
                feed.position += count
                return count, outputs
        return 0, []

    def _form(self, choice: Choice) -> Traced | None:
        if not (self._is_over or self._may_hold in self._forms):
            self._is_over = True
            with report.catching_faults():
                form = self._traced(ops.gpu() if self._may_hold else ops.host())
                form.native.leave_on_gpu(choice)
                self._forms[self._may_hold], self._is_over = form, False
        return None if self._is_over else self._forms[self._may_hold]

    def _inputs(self, feed: ArrayFeed, count: int) -> list[Tensor]:
        rows = np.asarray(memoryview(feed.table()))[feed.position : feed.position + count]
        if self._may_hold:
            return [ops.on_gpu(rows), *map(self._on_gpu, feed.tensors)]
        return [adopt(rows.copy()), *feed.tensors]

    def _on_gpu(self, tensor: Tensor) -> Tensor:
        if tensor.device == ops.gpu():
            return tensor
        if id(tensor) not in self._held:
            self._held[id(tensor)] = ops.on_gpu(np.asarray(memoryview(tensor)))
            weakref.finalize(tensor, self._held.pop, id(tensor), None)
        return self._held[id(tensor)]

    def _traced(self, device: str | None) -> Traced:
        def steps(table: Any, *arrays: Any) -> Any:
            def step(at: Any, _: Any) -> Any:
                with tf.device(device):
                    batch = [tf.gather(array, table[at]) for array in arrays]
                batch = [*map(tf.ensure_shape, batch, (spec.shape for spec in self._specs))]
                return at + 1, tf.nest.flatten(self._step.inline(batch))

            outputs = self._step.concrete.outputs
            first = 0, [tf.zeros([], output.dtype) for output in outputs]
            shapes = tf.TensorShape([]), [tf.TensorShape(None)] * len(outputs)
            count = tf.shape(table)[0]
            return tf.while_loop(lambda at, _: at < count, step, first, shapes, 2)[1]

        arrays = [tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in self._specs]
        return trace(steps, [tf.TensorSpec([None, None], tf.int64), *arrays])
