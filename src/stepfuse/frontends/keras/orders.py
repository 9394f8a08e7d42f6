"""The order in which Keras's array pipeline visits the rows, computed without that pipeline."""

import secrets
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private

_PHILOX = 1
_WORDS_IN_A_BLOCK = 4


class Shuffler:
    """The stream of `tf.random.shuffle(tf.range(count))` in a map function traced just now."""

    def __init__(self, count: int) -> None:
        self._rows = np.arange(count, dtype=np.int64)
        self.is_seeded = private.global_seed() is not None
        if self.is_seeded:
            self._seeds = tf.compat.v1.random.get_seed(0)  # As for the first op of Keras's graph.
        else:
            self._seeds = secrets.randbits(64), secrets.randbits(64)

    def order(self, number: int) -> Any:
        """The result of that op's call number `number`."""
        if len(self._rows) == 1:
            return self._rows
        blocks_per_call = -(-(len(self._rows) - 1) // _WORDS_IN_A_BLOCK)
        return tf.raw_ops.StatelessShuffle(
            value=self._rows,
            key=np.array([self._seeds[0]], np.uint64),
            counter=np.array([number * blocks_per_call, self._seeds[1]], np.uint64),
            alg=_PHILOX,
        ).numpy()
