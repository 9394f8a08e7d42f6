"""`tf.ragged.constant` for lists of lists of scalars, without a look at each scalar's rank."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import adopt
from stepfuse.compat.patches import Method
from stepfuse.frontends.activity import is_active

_SEQUENCES, _SCALARS = {list, tuple}, {bool, int, float, str, bytes}


def making_constants(stock: Method) -> Method:
    def constant(*args: Any, **kwargs: Any) -> Any:
        is_simple = 0 < len(args) <= 2 - len(kwargs) and kwargs.keys() <= {"dtype"}
        if not (is_simple and is_active() and (values := _scalars_in(args[0]))):
            return stock(*args, **kwargs)
        flat = tf.constant(values, *args[1:], **kwargs)
        splits = np.fromiter(itertools.accumulate(map(len, args[0]), initial=0), np.int64)
        return tf.RaggedTensor.from_row_splits(flat, adopt(splits), validate=False)

    return constant


def _scalars_in(rows: Any) -> list[Any]:
    """Empty unless these are rows of Python's own scalars."""
    if type(rows) not in _SEQUENCES or not _SEQUENCES.issuperset(map(type, rows)):
        return []
    values = list(itertools.chain.from_iterable(rows))
    return values if _SCALARS.issuperset(map(type, values)) else []
