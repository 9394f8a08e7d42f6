"""Takes rows from a tensor, as new tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Tensor, adopt
from stepfuse.compat import private

_MOST_LISTED = 1 << 20  # Strings, of which Python may hold a copy.
_LONGEST_LISTED = 64  # In bytes, on average.


class Rows:
    """NumPy is quicker at this than an op. It shares the memory of numbers, but not of strings."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._array = tensor, None
        if tensor.dtype != tf.string:
            self._array = np.asarray(memoryview(tensor))
        elif _are_few_and_short(tensor):
            self._array = tensor.numpy()

    def take(self, numbers: Any) -> Tensor:
        """`numbers` is one, or an array of them."""
        if self._array is not None:
            rows = self._array.take(numbers, axis=0)
            return adopt(np.array(rows, object) if isinstance(rows, bytes) else rows)
        operands = [self._tensor, adopt(numbers)]
        types = [private.datatype_enum(each) for each in operands]
        return ops.run(
            ops.host(), "Gather", operands, 1, "Tparams", types[0], "Tindices", types[1]
        )[0]

    def share(self, first: int, count: int) -> Tensor:
        """Adjacent rows, which may not be copies."""
        if self._array is None:
            return self.take(np.arange(first, first + count))
        return adopt(self._array[first : first + count])


def _are_few_and_short(strings: Tensor) -> bool:
    if (count := private.num_elements(strings)) > _MOST_LISTED:
        return False
    [lengths] = ops.run(ops.host(), "StringLength", [strings], 1)
    return bool(np.asarray(memoryview(lengths)).sum() <= count * _LONGEST_LISTED)
