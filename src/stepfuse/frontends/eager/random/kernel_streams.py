"""Keeps TensorFlow's eager random kernels in step with draws that ran natively.

Under a global seed each eager draw takes a fresh second seed, for which TensorFlow builds a kernel
and keeps it. We draw that kernel's first numbers without building it. Second seeds have 31 bits, so
a long run meets one twice. The kernel is then built late, and moved on as far as we have drawn.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.compat.patches import Method

Seeds = tuple[int, int]
CatchUp = Callable[[Seeds], None]

# By second seed: what the kernel has to repeat, or None if TensorFlow has drawn all of its own.
_taken: dict[int, CatchUp | None] = {}
next_seeds = private.random_seed.get_seed  # As it is before our patch.


def are_fresh(seeds: list[Seeds]) -> bool:
    second = {pair[1] for pair in seeds}
    return len(second) == len(seeds) and not any(seed in _taken for seed in second)


def note_native(seeds: Seeds, catch_up: CatchUp) -> None:
    _taken[seeds[1]] = catch_up


def noting_seeds(stock: Method) -> Method:
    def get_seed(op_seed: Any) -> Any:
        seeds = stock(op_seed)
        if type(seeds[1]) is int and tf.executing_eagerly() and private.global_seed() is not None:
            catch_up, _taken[seeds[1]] = _taken.get(seeds[1]), None
            if catch_up:
                catch_up(seeds)
        return seeds

    return get_seed


def forgetting(drop_kernels: Method) -> Method:
    def method(*args: Any, **kwargs: Any) -> None:
        drop_kernels(*args, **kwargs)
        _taken.clear()

    return method
