"""Random ops run eagerly just before the native call, so their streams are TensorFlow's own."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stepfuse.native.program import NativeFailure
from stepfuse.private import context, gen_random_ops, tensor_operation

# Each op, and the function through which eager code runs it.
FUNCTIONS = {
    "RandomUniform": "random_uniform",
    "RandomUniformInt": "random_uniform_int",
    "RandomStandardNormal": "random_standard_normal",
    "TruncatedNormal": "truncated_normal",
}

# What failed runs drew, by op and seeds. The kernel for those seeds has moved on and cannot be
# rewound, so whoever asks for them next is given these.
_unclaimed: dict[tuple[Any, ...], Any] = {}


@dataclass
class Draw:
    op_type: str
    inputs: list[Any]
    attributes: tuple[Any, ...]
    seed: int | None
    placeholder: Any

    def make(self) -> tuple[tuple[Any, ...], Any]:
        first, second = tf.compat.v1.random.get_seed(self.seed)
        key = self.op_type, first, second
        if _unclaimed and (tensor := _claim(key, self.inputs[0])) is not None:
            return key, tensor
        attributes = ("seed", first or 0, "seed2", second or 0, *self.attributes)
        return key, tensor_operation(self.op_type, 1, self.inputs, attributes, context.context())[0]


@contextlib.contextmanager
def drawn(draws: Sequence[Draw]) -> Iterator[list[Any]]:
    """Make the draws, and take them back if the block's native call fails."""
    seeds = context.context()._rng if context.global_seed() is not None else None
    state = seeds and seeds.getstate()
    made = [draw.make() for draw in draws]
    try:
        yield [tensor for _, tensor in made]
    except NativeFailure:
        if seeds:
            seeds.setstate(state)
            _unclaimed.update(made)
            _serve_unclaimed()
        raise


def _claim(key: tuple[Any, ...], shape: Any) -> Any:
    tensor = _unclaimed.pop(key, None)
    return tensor if tensor is not None and tensor.shape == tf.TensorShape(shape) else None


@functools.cache
def _serve_unclaimed() -> None:
    for op_type, name in FUNCTIONS.items():
        setattr(gen_random_ops, name, _serving(op_type, getattr(gen_random_ops, name)))


def _serving(op_type: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def draw(shape: Any, *args: Any, **kwargs: Any) -> Any:
        key = op_type, kwargs.get("seed"), kwargs.get("seed2")
        tensor = _claim(key, shape) if _unclaimed and tf.executing_eagerly() else None
        return stock(shape, *args, **kwargs) if tensor is None else tensor

    return draw
