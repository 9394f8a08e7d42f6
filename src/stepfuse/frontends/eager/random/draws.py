"""The random ops of one trace: what stands for each in its graph, and what each call feeds it."""

import functools
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Tensor, snapshot
from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.random import kernel_streams, seeded_draws, stateless
from stepfuse.frontends.eager.random.kernel_streams import CatchUp, Seeds
from stepfuse.frontends.eager.random.seeded_draws import SeededDraw


class _FreshDraw:
    """An op with no `seed`, which starts a new stream each time."""

    def __init__(self, op_type: str, inputs: list[Any], types: dict[str, int], stream: Any) -> None:
        self.stream, self.words = stream, stateless.stream_words(op_type)
        self.result = stateless.form(op_type, inputs, types, stream)
        self.catch_up = functools.lru_cache(functools.partial(_catch_up, op_type, types))


def _catch_up(op_type: str, types: dict[str, int], shape: tuple[int, ...]) -> CatchUp:
    return lambda seeds: seeded_draws.run_kernel(
        op_type, stateless.inputs_for(op_type, types, shape), types, seeds
    )


class Draws:
    def __init__(self, placeholder: Callable[[Any, Any], Any]) -> None:
        self.seeded: list[SeededDraw] = []
        self._fresh: dict[int, _FreshDraw] = {}  # By the number of the request for its seeds.
        self._requests = 0  # Of those with no `seed`. A dropout of nothing asks, and never draws.
        self._last_seed: int | None = None
        self._is_requested = False
        self._placeholder = placeholder

    def __bool__(self) -> bool:
        return bool(self._requests or self.seeded)

    def note_request(self, seed: int | None) -> None:
        """Library code asks for the seeds of an op whose `seed` argument is this."""
        self._last_seed, self._is_requested = seed, True
        self._requests += seed is None

    def add(self, op_type: str, inputs: list[tf.Tensor], types: dict[str, int]) -> Any:
        """The result of the op that the last request was for."""
        seed, is_requested, self._is_requested = self._last_seed, self._is_requested, False
        if not is_requested:
            raise GraphBreak("a raw random op is given its seeds", Reason.EAGER_RANDOM, op_type)
        if op_type == "Multinomial" and ops.gpu():
            raise GraphBreak("a GPU picks other categories", Reason.EAGER_RANDOM, op_type)
        if seed is None:
            draw = _FreshDraw(op_type, inputs, types, self._placeholder(tf.uint64, [3]))
            self._fresh[self._requests - 1] = draw
            return draw.result
        values = [tf.get_static_value(tensor) for tensor in inputs]
        if op_type not in seeded_draws.OPS or any(value is None for value in values):
            raise GraphBreak("an op with a seed has computed inputs", Reason.EAGER_RANDOM, op_type)
        placeholder = self._placeholder(types.get("dtype") or types["Tout"], values[0].tolist())
        with tf.init_scope():
            constants = [tf.constant(value) for value in values]
        self.seeded.append(SeededDraw(op_type, constants, types, seed, placeholder))
        return placeholder

    def inputs(self) -> list[Any]:
        """The placeholders for streams and drawn values, which follow the trace's own inputs."""
        streams = [draw.stream for draw in self._fresh.values()]
        return streams + [draw.placeholder for draw in self.seeded]

    def outputs(self) -> list[Any]:
        """The shape of each fresh draw."""
        return [tf.shape(draw.result) for draw in self._fresh.values()]

    def run(self, call: Callable[[list[Tensor]], Any], first_output: int) -> list[Tensor] | None:
        """Call with the values of `inputs()`. If that gives None, nothing has been drawn."""
        source = None if private.global_seed() is None else private.rng(private.eager_context())
        state = source and source.getstate()
        seeds = self._next_seeds(is_seeded=source is not None)
        pairs = [*zip(self._fresh.values(), seeds, strict=True)]
        made, outputs = [], None
        if source is None or kernel_streams.are_fresh(seeds):
            streams = [snapshot(draw.words(own), np.uint64) for draw, own in pairs]
            made = [draw.make() for draw in self.seeded]
            outputs = call([*streams, *(tensor for _, tensor in made)])
        if outputs is None:
            seeded_draws.take_back(made)
            if source:
                source.setstate(state)
        elif source:
            for index, (draw, own) in enumerate(pairs, first_output):
                shape = tuple(private.numpy(outputs[index]).tolist())
                kernel_streams.note_native(own, draw.catch_up(shape))
        return outputs

    def _next_seeds(self, is_seeded: bool) -> list[Seeds]:
        requested = [kernel_streams.next_seeds(None) for _ in range(self._requests)]
        if not is_seeded:
            return [(secrets.randbits(64), secrets.randbits(64)) for _ in self._fresh]
        return [requested[number] for number in self._fresh]
