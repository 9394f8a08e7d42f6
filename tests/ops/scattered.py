"""Sparse and ragged tensors."""

from functools import partial

import numpy as np
import tensorflow as tf
from differential import random

from ops.table import Case, each, gradient, ints, positive, raw

PLACES = ints([0, 1], [0, 4], [2, 0], [2, 2], [2, 5], [5, 3], [5, 4], dtype="int64")
OTHERS = ints([0, 0], [0, 4], [3, 3], [5, 4], dtype="int64")
OUTSIDE = (PLACES + 1, PLACES - 1)
SPLITS = ints(0, 2, 2, 5, 6, 9, dtype="int64")
OUTER = ints(0, 3, 3, 5, dtype="int64")
BAD_SPLITS = ([0, 2, 1, 5, 6, 9], [0, 2, 2, 5, 6, 10])


def plain(result):
    return tf.nest.flatten(result, expand_composites=True)


def sparse(function):
    def on_parts(indices, values, *rest):
        found = plain(function(tf.SparseTensor(indices, values, [7, 6]), *rest))
        return sorted(found, key=lambda each: not each.dtype.is_floating)

    return on_parts


def ragged(function):
    def on_parts(values, splits, *rest):
        return plain(
            function(tf.RaggedTensor.from_row_splits(values, splits, validate=False), *rest)
        )

    return on_parts


def nested(function):
    return ragged(
        lambda x, outer, *rest: function(
            tf.RaggedTensor.from_row_splits(x, outer, validate=False), *rest
        )
    )


def from_ids(values, ids, outer):
    inner = tf.RaggedTensor.from_value_rowids(values, ids, 5, validate=False)
    whole = tf.RaggedTensor.from_value_rowids(inner, outer, 4, validate=False)
    mixed = tf.RaggedTensor.from_row_splits(inner, OUTER, validate=False)
    return [each.to_tensor() for each in (inner, whole, mixed)]


SPARSE = [
    Case(sparse(tf.sparse.to_dense), PLACES, random(7), bad={0: [PLACES[::-1], *OUTSIDE]}),
    Case(
        gradient(sparse(tf.sparse.sparse_dense_matmul)),
        PLACES,
        random(7),
        random(6, 3),
        bad={0: OUTSIDE},
    ),
    *(
        Case(
            gradient(partial(combine, sparse_gradient=True)),
            random(6, 2),
            ints(4, 1, 4, 0),
            ints(0, 0, 0, 2),
        )
        for combine in (tf.sparse.segment_sum, tf.sparse.segment_sqrt_n)
    ),
    *(
        Case(gradient(sparse(function)), PLACES, random(7, dtype=dtype))
        for dtype in ("float32", "float64")
        for function in (
            tf.sparse.softmax,
            tf.sparse.transpose,
            partial(tf.sparse.reduce_sum, axis=0),
        )
    ),
    Case(
        sparse(
            each(
                tf.sparse.reduce_sum,
                partial(tf.sparse.reduce_sum, axis=-1, keepdims=True),
                partial(tf.sparse.reshape, shape=[2, -1, 3]),
                tf.sparse.reorder,
            )
        ),
        PLACES[::-1],
        random(7, dtype="int32"),
    ),
    Case(
        lambda indices, shape: raw.SparseReshape(
            input_indices=indices, input_shape=[7, 6], new_shape=shape
        ),
        PLACES,
        ints(-1, 14, dtype="int64"),
        bad={1: [[-1, -1], [-1, 5], [3, 13], [-2, 21], [0, -1]]},
        fixed=True,
    ),
    Case(
        gradient(sparse(tf.sparse.fill_empty_rows)),
        PLACES,
        random(7),
        np.float32(2),
        bad={0: [PLACES + 2]},
    ),
    Case(
        gradient(sparse(lambda x, y: (x * y, x / y))),
        PLACES,
        random(7),
        positive(6),
        bad={0: OUTSIDE},
    ),
    Case(gradient(sparse(lambda x, y: x * y)), PLACES, random(7), random(7, 1)),
    Case(gradient(sparse(tf.sparse.add)), PLACES, random(7), random(7, 6), bad={0: OUTSIDE}),
    Case(
        gradient(sparse(lambda x, *y: tf.sparse.add(x, tf.SparseTensor(*y, [7, 6])))),
        PLACES,
        random(7),
        OTHERS,
        random(4),
    ),
    Case(
        gradient(sparse(lambda x, table: tf.nn.safe_embedding_lookup_sparse(table, x))),
        PLACES,
        ints(3, -1, 0, 7, 3, 1, 2, dtype="int64"),
        random(8, 3),
    ),
    Case(tf.unravel_index, ints(0, 23, 7), ints(2, 3, 4), bad={0: [[0, 24, 1]]}, fixed=True),
    Case(tf.unravel_index, np.int64(5), ints(2, 3, dtype="int64"), fixed=True),
]

RAGGED = [
    Case(
        lambda *bounds: plain(tf.ragged.range(*bounds)),
        ints(0, 5, 9, -3, 2),
        ints(4, 5, 1, 7, 0),
        ints(1, 2, -3, 4, 1),
        bad={2: [[1, 0, 1, 1, 1]]},
    ),
    Case(
        lambda x: plain(tf.ragged.range(x, row_splits_dtype=tf.int32)), ints(3, 0, 2, dtype="int64")
    ),
    Case(
        gradient(ragged(tf.gather)),
        random(9, 2),
        SPLITS,
        ints(4, 1, 0, 4),
        bad={1: BAD_SPLITS, 2: [[0, 1, 2, 5]]},
    ),
    Case(nested(tf.gather), random(9), SPLITS, OUTER, ints([2, 0], [1, 2], [0, 0])),
    Case(
        gradient(ragged(lambda x, default: x.to_tensor(default))),
        random(9, 2),
        SPLITS,
        random(2),
        fixed=True,
    ),
    Case(
        ragged(lambda x: [x.to_tensor(7, shape=shape) for shape in ([3, 2], [7, None], [None, 5])]),
        random(9, dtype="int32"),
        SPLITS,
    ),
    Case(
        nested(lambda x: [x.to_tensor(), x.to_tensor(shape=[4, 2, 2]), x.to_sparse()]),
        random(9),
        SPLITS,
        OUTER,
    ),
    Case(
        from_ids,
        random(6),
        ints(0, 0, 2, 2, 2, 4, dtype="int64"),
        ints(0, 0, 1, 3, 3, dtype="int64"),
        # Row numbers out of order corrupt stock's heap.
        avoids=lambda _, *rows: any((each[1:] < each[:-1]).any() for each in rows),
    ),
    Case(
        gradient(ragged(lambda x: tf.concat([x[:, 1:], x - tf.reduce_mean(x, 1, True)], 1))),
        random(9),
        SPLITS,
    ),
]
