"""A random op with a `seed` of its own has one long stream, whose position only its kernel knows.

So TensorFlow makes such a draw, just before the native call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stepfuse.compat import patches, private
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.random.kernel_streams import Seeds

OPS = ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")

# What failed traces drew, by op and seeds. The kernel for those seeds has moved on and cannot be
# rewound, so whoever asks for them next is given these.
_unclaimed: dict[tuple[Any, ...], Any] = {}


def run_kernel(op_type: str, inputs: list[tf.Tensor], types: dict[str, int], seeds: Seeds) -> Any:
    attributes = ("seed", seeds[0], "seed2", seeds[1], *sum(types.items(), ()))
    return private.eager_execute(op_type, 1, inputs, attributes, private.eager_context())[0]


@dataclass
class SeededDraw:
    op_type: str
    inputs: list[Any]
    types: dict[str, int]
    seed: int
    placeholder: Any

    def make(self) -> tuple[tuple[Any, ...], Any]:
        seeds = private.random_seed.get_seed(self.seed)
        key = self.op_type, *seeds
        if _unclaimed and (tensor := _claim(key, self.inputs[0])) is not None:
            return key, tensor
        return key, run_kernel(self.op_type, self.inputs, self.types, seeds)


def take_back(made: Sequence[tuple[tuple[Any, ...], Any]]) -> None:
    if made:
        _unclaimed.update(made)
        patches.install("unclaimed draws")


def _claim(key: tuple[Any, ...], shape: Any) -> Any:
    tensor = _unclaimed.pop(key, None)
    return tensor if tensor is not None and tensor.shape == tf.TensorShape(shape) else None


def serving(stock: Method, op_type: str) -> Method:
    def draw(shape: Any, *args: Any, **kwargs: Any) -> Any:
        key = op_type, kwargs.get("seed"), kwargs.get("seed2")
        tensor = _claim(key, shape) if _unclaimed and tf.executing_eagerly() else None
        return stock(shape, *args, **kwargs) if tensor is None else tensor

    return draw
