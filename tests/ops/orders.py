"""Sorting, searching, selecting, running totals and segments."""

from functools import partial

import numpy as np
import tensorflow as tf
from differential import random

from ops.table import FLOATS, USUAL, Case, each, edges, gradient, ints, raw

ROWS = random(6, 9)
TIED = random(3, 70, dtype="int32")

SORTING = [
    *(
        Case(each(partial(tf.math.top_k, k=3), tf.sort), edges(dtype)[1:])
        for dtype in (*USUAL, "uint64")
    ),
    Case(
        each(
            partial(tf.math.top_k, k=20),
            tf.argsort,
            partial(tf.argsort, axis=0, direction="DESCENDING"),
        ),
        TIED,
    ),
    Case(gradient(tf.math.top_k), ROWS, np.int32(2), bad={1: [10, -1]}),
    Case(each(partial(tf.math.top_k, k=0), tf.math.top_k), random(0, 3)),
    Case(partial(tf.math.top_k, k=3), np.float32([-0.0, 0.0, -0.0])),
    Case(lambda x, n: raw.NthElement(input=x, n=n, reverse=True), ROWS, np.int32(4), bad={1: [9]}),
    Case(
        partial(tf.math.in_top_k, k=2),
        ints(0, 1, 2, -1, 3, 0, 1, 2, 0, 1, 2, 2),
        edges("float32")[:36].reshape(12, 3),
    ),
    *(
        Case(
            each(tf.searchsorted, partial(tf.searchsorted, side="right")),
            np.sort(TIED).astype(dtype),
            random(3, 7, dtype="int32").astype(dtype),
        )
        for dtype in ("float32", "int64")
    ),
    *(
        Case(lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.5, 6]), edges(dtype))
        for dtype in USUAL
    ),
]

SELECTING = [
    *(
        Case(tf.where, mask)
        for mask in (
            random(3, 4, 5, dtype="bool"),
            edges("float32"),
            np.zeros(7, bool),
            random(0, 2),
        )
    ),
    Case(gradient(tf.boolean_mask), ROWS, random(6, dtype="bool")),
    Case(lambda x: tf.reduce_mean(x[x > 0]), ROWS),
    *(
        Case(each(tf.unique, tf.unique_with_counts), x)
        for x in (TIED[0], TIED[1].astype("float32"), ints(), ints(3, dtype="int64"))
    ),
    Case(lambda x, y: raw.ListDiff(x=x, y=y), TIED[0], ints(1, 2, -3, 2)),
    Case(
        gradient(partial(tf.dynamic_partition, num_partitions=3)),
        ROWS,
        ints(0, 2, 2, 0, 0, 2),
        bad={1: [[3] * 6, [-1] * 6]},
    ),
    Case(partial(tf.repeat, axis=0), ROWS, ints(0, 2, 1, 0, 3, 1)),
]


def scans(function):
    return each(
        function,
        partial(function, axis=-1, exclusive=True),
        partial(function, axis=1, reverse=True, exclusive=True),
    )


RUNNING_TOTALS = [
    *(
        Case(each(scans(tf.cumsum), tf.math.cumprod), random(3, 7, 5, dtype=dtype))
        for dtype in (*USUAL, "uint8")
    ),
    *(
        Case(
            scans(tf.math.cumulative_logsumexp),
            np.array([[-np.inf, -np.inf, 1, 300], [2, -3, 0, 1]], dtype),
        )
        for dtype in FLOATS
    ),
    Case(gradient(partial(tf.math.cumprod, axis=1, exclusive=True)), ROWS),
    Case(scans(tf.cumsum), random(0, 2)),
]

_SORTED = (tf.math.segment_sum, tf.math.segment_max, tf.math.segment_min, tf.math.segment_prod)
_UNSORTED = (
    tf.math.unsorted_segment_sum,
    tf.math.unsorted_segment_max,
    tf.math.unsorted_segment_min,
    tf.math.unsorted_segment_prod,
)
_SPARSE = (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)

SEGMENTS = [
    Case(
        each(*_SORTED, gradient(tf.math.segment_mean)),
        ROWS,
        ints(1, 1, 1, 3, 4, 4),
        bad={1: [[0, 1, 0, 1, 1, 1], [-1, 0, 0, 0, 0, 0]]},
    ),
    Case(each(*_SORTED), ints(3, -4, 5), ints(0, 0, 2, dtype="int64")),
    Case(tf.math.segment_sum, random(0, 2), ints()),
    *(
        Case(
            each(*_UNSORTED),
            random(6, 9, dtype=dtype),
            ints(3, -1, 0, 3, 0, 0),
            np.int32(5),
            bad={2: [3, -1]},
        )
        for dtype in ("float32", "int32")
    ),
    Case(
        each(*map(gradient, _SPARSE)),
        ROWS,
        ints(5, 0, 5, 2),
        ints(0, 0, 0, 2),
        bad={1: [[6, 0, 0, 0]], 2: [[1, 0, 1, 1]]},
    ),
    Case(
        each(*(partial(f, num_segments=4) for f in _SPARSE)),
        ROWS,
        ints(5, 0, 1),
        ints(0, 2, 2),
        bad={2: [[0, 2, 4]]},
    ),
    Case(
        each(tf.math.bincount, partial(tf.math.bincount, maxlength=4)),
        np.abs(TIED[0]),
        bad={0: [TIED[0]]},
    ),
    Case(
        each(
            partial(tf.math.bincount, axis=-1, maxlength=7),
            lambda x, _: tf.math.bincount(x, axis=-1, binary_output=True),
        ),
        np.abs(TIED),
        random(3, 70),
    ),
    Case(lambda x, w: raw.Bincount(arr=x, size=3, weights=w), ints(2, 5, 2), random(3)),
]
